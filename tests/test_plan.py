"""The plan that `explain()` and `stats()` show is the one that runs."""

import threading

import numpy as np
import pytest
from helpers import flat, numbers, rows, tuned, values

import pipeflow as pf


class ThreadName(pf.Transform):
    heavy = True

    def cell(self, value, rng):
        return threading.current_thread().name


def line_of(text, step):
    return next(line for line in text.splitlines() if line.startswith(step))


def test_a_heavy_transform_keeps_the_pool_after_prefetch_and_shuffle(monkeypatch):
    monkeypatch.setattr(pf.config, "_threads", 3)
    data = numbers(40).map(abs).map(ThreadName()).prefetch().shuffle().batch(4)
    batches = data.create_dict_iterator()
    assert set(flat(values(batches))) == {"pipeflow"}
    steps = {step.name: step for step in batches.stats().steps}
    assert (steps["map(ThreadName)"].workers, steps["map(abs)"].workers) == (3, 1)
    for name, place in (("map(ThreadName)", "the thread pool"), ("map(abs)", "a background thread")):
        assert steps[name].runs_on == place and line_of(data.explain(), name).endswith(place)


@pytest.mark.parametrize(("defer", "calls"), [(True, 5), (False, 10)])
def test_a_map_waits_for_a_filter_on_other_columns(defer, calls):
    seen = []
    data = pf.NumpySlicesDataset({"x": np.arange(10), "y": np.arange(10) % 2})
    data = data.map(lambda x: seen.append(x) or x, "x").filter(bool, "y").batch(5)
    with tuned(defer=defer):
        assert values(data) == [[1, 3, 5, 7, 9]] and len(seen) == calls
        assert ("batch" in line_of(data.explain(), "map")) == defer


def test_a_project_is_not_moved_past_a_step_that_adds_a_column():
    data = pf.NumpySlicesDataset({"x": [1, 0], "y": [5, 6]}).project("x")
    with pytest.warns(pf.PipeflowWarning):
        assert rows(data.map(lambda x: 4 // int(x), "x", "z", on_error="skip")) == [{"z": 4}]


def test_a_shuffle_reaches_the_filtered_inputs_of_a_concat():
    data = numbers(300).filter(lambda x: x % 2) + numbers(300).map(lambda x: x + 1000).drop_null()
    order = values(data.shuffle(2), seed=0)
    assert sorted(order) == values(data) and max(order[:20]) >= 1000 > min(order[:20])
