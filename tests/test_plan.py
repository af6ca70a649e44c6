"""The plan that `explain()` and `stats()` show is the one that runs."""

import io
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from helpers import flat, numbers, raises, rows, tuned, values
from PIL import Image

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


@pytest.mark.parametrize("held_in", [lambda array: array, lambda array: {"x": array}, lambda array: (array,)])
def test_a_large_array_is_copied_if_its_maker_still_holds_the_row(held_in):
    row = held_in(np.zeros(10_000))

    def refill(x):
        array = row if isinstance(row, np.ndarray) else row["x" if isinstance(row, dict) else 0]
        array[:] = x
        return row

    cells = [cell["x"] if isinstance(cell, dict) else cell for cell in values(numbers(20).map(refill))]
    assert [cell[-1] for cell in cells] == list(range(20))


def test_a_subset_of_a_dataset_that_reuses_its_buffer_gives_right_rows():
    class Refilled:
        buffer = np.zeros(2)

        def __getitem__(self, index):
            self.buffer[:] = index
            return {"x": self.buffer}

    assert values(pf.GeneratorDataset(torch.utils.data.Subset(Refilled(), [5, 3, 8])).batch(3)) == [
        [[5, 5], [3, 3], [8, 8]]
    ]


def test_a_cached_image_keeps_its_format_and_is_safe_from_edits():
    Image.new("L", (8, 8)).save(file := io.BytesIO(), "PNG")
    images = numbers(1).map(lambda _: Image.open(io.BytesIO(file.getvalue()))).cache()
    halved = images.map(lambda image: (image.thumbnail((image.width // 2,) * 2), f"{image.format} {image.width}")[1])
    assert values(halved) == values(halved) == ["PNG 4"]


def test_a_tokeniser_that_is_called_directly_guards_its_ids_too():
    with raises(TypeError, "as_python"):
        pf.text.ToNumber(np.int64)(["1", "2"]) + [3]


@pytest.mark.skipif(sys.platform != "linux", reason="it is about glibc")
def test_after_import_a_large_array_still_goes_back_to_the_system():
    program = """
import numpy as np, pipeflow, psutil
before = psutil.Process().memory_info().rss
np.ones(10 << 20, np.uint8)
print(psutil.Process().memory_info().rss - before)
"""
    assert int(subprocess.check_output([sys.executable, "-c", program])) < 2**21
