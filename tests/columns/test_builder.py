import collections
import copy

import numpy as np
import pytest
import torch
from helpers import flat, plain, raises, rows, values
from hypothesis import given
from hypothesis import strategies as st

import pipeflow as pf
from pipeflow.columns.base import OutputFormat
from pipeflow.columns.build import from_cells
from pipeflow.columns.builder import ColumnBuilder
from pipeflow.columns.compiled import Expected
from pipeflow.plan.protocol.task import CancelToken

Pair = collections.namedtuple("Pair", ["left", "right"])
LEAVES = [
    lambda n: n,
    lambda n: n / 2,
    lambda n: None,
    lambda n: "ab"[:n],
    lambda n: list(range(n)),
    lambda n: [n, "a"],
    lambda n: [[n], [n]],
    lambda n: ["a"] * n,
    lambda n: np.arange(n),
    lambda n: np.arange(6, dtype=np.float32)[n::2],
    lambda n: np.full((2, n + 1), n, np.uint8).T,
    lambda n: np.arange(n, dtype=">i4"),
    lambda n: np.array(n),
    lambda n: np.full((2, 2100 + n // 3), n).T,
    lambda n: torch.full((2, 8200 + n // 3), n, dtype=torch.bfloat16).T,
    lambda n: torch.ones(8200, requires_grad=True) * n,
    lambda n: torch.tensor(n),
    lambda n: torch.arange(n),
    lambda n: torch.arange(6)[n::2],
    lambda n: torch.arange(6.0).reshape(2, 3).T + n,
    lambda n: torch.full((2, 2), n, dtype=torch.bfloat16),
    lambda n: torch.tensor(n + 1j).conj().imag,
    lambda n: torch.ones(2, requires_grad=True) * n,
]
WRAPPERS = [
    lambda leaf: leaf,
    lambda leaf: (leaf, 1),
    lambda leaf: (leaf,),
    lambda leaf: Pair(0, leaf),
    lambda leaf: {"a": leaf, "it's\n": 0},
    lambda leaf: {"it's\n": 0, "a": leaf},
    lambda leaf: {"b": leaf, "c": 0},
    lambda leaf: {"a": {"b": (leaf,)}},
    lambda leaf: {1: leaf},
]
kinds = st.tuples(st.sampled_from(WRAPPERS), st.sampled_from(LEAVES))


def described(cells):
    def describe(cell):
        if isinstance(cell, dict):
            return {name: describe(item) for name, item in cell.items()}
        if isinstance(cell, tuple):
            return type(cell), list(map(describe, cell))
        return (
            type(cell),
            getattr(cell, "dtype", None),
            getattr(cell, "shape", None),
            repr(plain(cell[-3:] if np.ndim(getattr(cell, "shape", 0)) and cell.shape else cell)),
        )

    return list(map(describe, from_cells(cells).cells(OutputFormat.FUNCTION)))


@given(runs=st.lists(st.tuples(kinds, st.lists(st.integers(0, 3), min_size=1)), min_size=1, max_size=3), data=st.data())
def test_rows_that_are_taken_apart_give_the_same_column(runs, data):
    cells = [wrap(leaf(number)) for (wrap, leaf), numbers in runs for number in numbers]
    collector = ColumnBuilder(Expected(max(40, len(cells)), stack=data.draw(st.booleans())))
    collector.extend(None, iter(cells), False, CancelToken())
    assert len(collector) == len(cells)
    assert described(collector.rows) == described(list(collector.rows)) == described(cells)
    start = data.draw(st.integers(0, len(cells) - 1))
    assert plain(from_cells(collector.rows[start:]).cells(OutputFormat.FUNCTION)) == plain(
        from_cells(cells[start:]).cells(OutputFormat.FUNCTION)
    )


@pytest.mark.parametrize(
    "buffer",
    [
        np.zeros(3),
        np.zeros((2, 2)),
        np.zeros(2000),
        torch.zeros(3),
        torch.zeros(6)[::2],
        torch.zeros(2000),
        [0, 0],
        [[0]],
    ],
)
@pytest.mark.parametrize("since", [0, 100])
def test_a_generator_may_reuse_its_row_and_buffer_from_any_row_on(buffer, since):
    def reusing():
        row = {"meta": {}}
        for number in range(300):
            (buffer[0] if isinstance(buffer[0], list) else buffer)[0] = number
            row["meta"]["x"] = buffer if number >= since else number
            yield row

    expected = [plain(copy.deepcopy(row)) for row in reusing()]
    assert rows(pf.GeneratorDataset(reusing)) == expected


@pytest.mark.parametrize("buffer", [np.zeros(5000), torch.zeros(2, 5000)])
@pytest.mark.parametrize("size", [2, 7])
def test_large_rows_go_straight_into_batches_that_stay_as_they_are(buffer, size):
    def fill(number):
        buffer[...] = int(number)
        return buffer

    for data in (pf.GeneratorDataset(lambda: map(fill, range(300)), "index"), pf.RangeDataset(300).map(fill)):
        batches = [batch["index"].flatten(1) for batch in data.batch(size)]
        assert torch.cat(batches).amin(1).tolist() == torch.cat(batches).amax(1).tolist() == list(range(300))


def test_a_reused_tensor_can_still_be_resized():
    def growing():
        buffer = torch.zeros(1)
        for size in range(1, 200):
            yield buffer.resize_(size).fill_(size)

    assert values(pf.GeneratorDataset(growing, "x")) == [[size] * size for size in range(1, 200)]


@pytest.mark.parametrize("kind", [tuple, list])
def test_a_late_row_with_a_cell_too_many_is_refused(kind):
    source = [kind([number] * (3 if number == 500 else 2)) for number in range(600)]
    for data in (source, lambda: iter(source)):
        with raises(ValueError, "3 cells", "row 500"):
            rows(pf.GeneratorDataset(data, ["a", "b"]))


def test_draws_and_skipped_rows_stay_with_their_rows():
    def draw(index):
        return {"index": index, "draw": pf.rng().random(2)}

    def fussy(index):
        return draw(index) if index % 50 else 1 // 0

    data = pf.RangeDataset(1000)
    with pytest.warns(pf.PipeflowWarning):
        kept = values(data.map(fussy, on_error="skip"), "index", seed=1)
    assert kept == [row for row in values(data.map(draw), "index", seed=1) if row["index"] % 50]
    assert len(set(flat(row["draw"] for row in kept))) == 2 * len(kept)


@pytest.mark.parametrize("step", [lambda data: data.filter(lambda _: True), lambda data: data.prefetch(1)])
def test_large_rows_are_reduced_before_a_batch_of_them_is_held(step):
    made, reduced, most = [], [], 0

    def large():
        nonlocal most
        for _ in range(64):
            made.append(None)
            most = max(most, len(made) - len(reduced))
            yield np.ones(2**17)

    data = pf.GeneratorDataset(large, "x").map(lambda x: reduced.append(None) or x.sum())
    assert values(step(data).batch(64)) == [[2**17] * 64]
    assert most <= 2
