"""Users' own subclasses of `Transform`, and their callables inside containers."""

import dataclasses
import os
import threading

import numpy as np
import pytest
import torch
from helpers import PROCESSES, flat, numbers, of_cells, raises, rows, through_json, tuned, values

import pipeflow as pf
from pipeflow import transforms


def transform(function, **traits):
    return type("Custom", (pf.Transform,), {"cell": staticmethod(function), **traits})()


def noise(**traits):
    return transform(lambda x, rng: x + rng.random(), random=True, **traits)


def test_draws_follow_seed_epoch_and_row_and_nothing_else():
    iterator = numbers(50).map(noise()).create_dict_iterator(seed=1)
    first, second = values(iterator), values(iterator)
    assert len({value % 1 for value in first + second}) == 100
    assert values(numbers(50).map(noise()), seed=2) != first
    with tuned(caller_rows=7):
        assert values(numbers(50).map(noise()), seed=1) == first
    assert values(numbers(50).map(noise(heavy=True)), seed=1) == first
    assert values(numbers(50).map(noise(), **PROCESSES), seed=1) == first


def test_a_saved_state_resumes_the_draws():
    iterator, resumed = (numbers(9).map(noise()).create_dict_iterator(seed=seed) for seed in (1, 2))
    next(iterator)
    resumed.load_state_dict(through_json(iterator))
    assert values(resumed) == values(iterator)


def test_after_batch_each_row_is_treated_alone():
    data = pf.NumpySlicesDataset({"x": np.arange(6).reshape(3, 2)}).batch(2)
    assert values(data.map(transform(lambda x, rng: x.sum()))) == [[1, 5], [9]]
    assert len({value % 1 for value in flat(values(numbers(8).batch(4).map(noise())))}) == 8


def test_it_runs_in_the_calling_thread_unless_heavy_or_given_workers():
    def where(heavy, **options):
        place = transform(lambda x, rng: f"{os.getpid()} {threading.current_thread().name}", heavy=heavy)
        return set(values(numbers(5000).map(place, **options)))

    assert where(False) == {f"{os.getpid()} {threading.current_thread().name}"}
    assert f"{os.getpid()} pipeflow" in where(True)
    assert not any(place.startswith(f"{os.getpid()} ") for place in where(True, **PROCESSES))


@pytest.mark.parametrize("make", [np.ones, torch.ones, lambda n: np.ones(n)[: n - 1]])
def test_editing_the_input_changes_neither_the_source_nor_a_repeated_row(make):
    def double(x, rng):
        x *= 2
        return x

    cells = [make(2), make(3)]
    data = pf.NumpySlicesDataset({"x": cells}, sampler=[0, 0, 1]).map(transform(double))
    assert set(flat(values(data) + values(data))) == {2}
    assert set(transform(double)(cells[0]).tolist()) == {2}
    assert all((cell == 1).all() for cell in cells)


def test_editing_a_list_of_dicts_leaves_the_source_alone():
    cell = [{"a": 1}, {"b": 2}]
    assert values(of_cells(cell).map(transform(lambda x, rng: x[0].pop("a")))) == [1]
    assert cell == [{"a": 1}, {"b": 2}]


@pytest.mark.parametrize(
    "wrap",
    [
        transform,
        lambda function: transforms.RandomApply([function], 1.0),
        lambda function: transforms.RandomChoice([transforms.Compose([function])]),
        lambda function: transforms.RandomApply([transform(function)], 1.0),
    ],
)
def test_a_reused_buffer_changes_no_other_row(wrap):
    buffer = np.zeros(2)

    def fill(x, rng=None):
        buffer[:] = x
        return buffer

    assert values(numbers(100).map(wrap(fill))) == [[x, x] for x in range(100)]


def test_several_columns_a_frozen_dataclass_and_a_direct_call():
    @dataclasses.dataclass(frozen=True)
    class Swap(pf.Transform):
        offset: int

        def cell(self, a, b, rng):
            assert rng is None
            return b + self.offset, a

    assert rows(pf.NumpySlicesDataset({"a": [1], "b": [2]}).map(Swap(10), ["a", "b"])) == [{"a": 12, "b": 1}]
    assert Swap(0)(1, 2) == transforms.Compose([Swap(0)])(1, 2) == (2, 1)
    assert noise()(0) != noise()(0)


def test_cache_cannot_freeze_draws():
    for random in (noise(), transforms.Compose([noise()])):
        with raises(ValueError, "random transform", "cache"):
            numbers(3).map(random).cache()
    with raises(RuntimeError, "random = True"):
        rows(numbers(3).map(transform(lambda x, rng: pf.rng().random())).cache())


def test_errors_name_the_row_or_the_missing_method():
    with raises(ZeroDivisionError, "Custom", "row 3"):
        rows(numbers(9).map(transform(lambda x, rng: 1 / (int(x) - 3))))
    with raises(TypeError, "Empty", "cell(self, value, rng)"):
        type("Empty", (transforms.Transform,), {})()
