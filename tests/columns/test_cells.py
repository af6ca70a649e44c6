import collections
import dataclasses
import datetime
import pickle

import numpy as np
import pytest
import torch
from helpers import PROCESSES, numbers, of_cells, plain, raises, rows, tuned, values
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import pipeflow as pf
from pipeflow.columns import padding
from pipeflow.columns.arrays import Dense, Ragged
from pipeflow.columns.base import OutputFormat
from pipeflow.columns.build import from_cells
from pipeflow.columns.joining import concat

Pair = collections.namedtuple("Pair", ["left", "right"])


@dataclasses.dataclass(frozen=True, slots=True)
class Box:
    size: object


small = st.integers(-5, 5)
leaves = st.one_of(
    small,
    st.booleans(),
    st.text(max_size=2),
    st.binary(max_size=2),
    st.lists(small, min_size=1, max_size=3),
    st.lists(st.text("ab\0", max_size=2), min_size=1, max_size=3),
    arrays.arrays(st.sampled_from([np.int8, np.float32]), arrays.array_shapes(min_side=0, max_side=2), elements=small),
)
cells = st.one_of(leaves, st.fixed_dictionaries({"a": leaves}), st.tuples(leaves, small))


def described(cell):
    if isinstance(cell, dict | tuple):
        return type(cell), [described(item) for item in (cell.values() if isinstance(cell, dict) else cell)]
    return getattr(cell, "dtype", None), getattr(cell, "shape", None), plain(cell)


@given(parts=st.lists(st.lists(cells, min_size=1, max_size=4), min_size=1, max_size=3), data=st.data())
def test_a_cell_never_depends_on_its_neighbours(parts, data):
    alone = [described(from_cells([cell]).cells(OutputFormat.FUNCTION)[0]) for part in parts for cell in part]
    picks = data.draw(st.lists(st.integers(0, len(alone) - 1), min_size=1))
    column = pickle.loads(pickle.dumps(concat([from_cells(part) for part in parts]).take(np.array(picks))))
    assert list(map(described, column.cells(OutputFormat.FUNCTION))) == [alone[pick] for pick in picks]


@given(
    lengths=st.lists(st.integers(0, 9), min_size=1, max_size=90),
    size=st.sampled_from([1, 30]),
    left=st.booleans(),
    dtype=st.sampled_from([np.uint8, np.int64, np.float32, np.bool_]),
    fill=st.sampled_from([0, 1]),
    order=st.randoms(),
)
def test_every_way_to_pad_equals_numpys(lengths, size, left, dtype, fill, order):
    ragged = Ragged.of(Dense(np.arange(2, sum(lengths) + 2).astype(dtype)), np.array(lengths))
    ragged = ragged.take(np.array(order.sample(range(len(lengths)), len(lengths))))
    groups = [ragged.cells(OutputFormat.NUMPY)[start : start + size] for start in range(0, len(lengths), size)]
    widths = np.array([[max(map(len, group))] for group in groups])
    batches = padding.pad(ragged, np.array(list(map(len, groups))), widths, fill, left)
    for batch, group, (width,) in zip(batches, groups, widths, strict=True):
        expected = [np.pad(row, (width - len(row), 0)[:: 1 if left else -1], constant_values=fill) for row in group]
        assert batch.dtype == dtype and np.array_equal(batch, expected)


def test_structures_dates_and_objects():
    thing, noon = object(), datetime.datetime(2024, 1, 1, 13, tzinfo=datetime.timezone(datetime.timedelta(hours=1)))
    (batch,) = of_cells(*[Pair(Box([n, n]), {"when": noon, "thing": thing}) for n in (1, 2)]).batch(2)
    assert type(batch["x"].left) is Box and batch["x"].left.size.tolist() == [[1, 1], [2, 2]]
    assert (
        batch["x"].right["thing"] == [thing] * 2 and (batch["x"].right["when"] == np.datetime64("2024-01-01T12")).all()
    )


def test_tensors_reach_functions_as_tensors_and_pad_in_their_own_dtype():
    data = of_cells(*(torch.ones(n, dtype=torch.bfloat16) for n in (1, 2))).map(lambda x: x.neg())
    (batch,) = data.padded_batch(2, pad_info={"x": (None, 0.5)})
    assert batch["x"].dtype == torch.bfloat16 and batch["x"].tolist() == [[-1, 0.5], [-1, -1]]


@pytest.mark.parametrize(
    ("pair", "words"),
    [
        ((2**53 + 1, 0.5), "would change"),
        ((np.uint64(2**63), -1), "would change"),
        ((2**70, 1), "64 bits"),
        (("a", 1), "mixes"),
        (({"a": 1}, {"b": 1}), "mixes"),
        (([1], [[1]]), "axes"),
        ((1, None), "fill_null"),
        ((True, None), "drop_null"),
    ],
)
def test_cells_that_cannot_share_a_batch_raise_only_when_they_do(pair, words):
    assert len(rows(of_cells(*pair))) == 2
    with raises(ValueError, "'x'", words):
        rows(of_cells(*pair).padded_batch(2))


@pytest.mark.parametrize("workers", [{}, {"num_parallel_workers": 2}, PROCESSES])
def test_empty_lists_and_nulls_take_the_type_of_earlier_rows(workers):
    with tuned(caller_rows=1, worker_rows=0):
        boxes = numbers(9).map(lambda x: [] if x else np.ones((1, 4), np.int16), **workers).padded_batch(1)
        assert {(batch["x"].dtype, batch["x"].shape[2:]) for batch in boxes} == {(torch.int16, (4,))}
        floats = numbers(9).map(lambda x: None if x else 0.5, **workers).batch(1)
        assert [batch["x"].isnan().item() for batch in floats] == [False] + [True] * 8
        with raises(ValueError, "fill_null", "row 1"):
            rows(numbers(9).map(lambda x: None if x else 1, **workers).batch(1))


SOURCES = {
    "array": lambda: np.ones((6, 2)),
    "strided": lambda: np.ones((2, 6)).T,
    "tensor": lambda: torch.ones(6, 2),
    "ragged": lambda: [np.ones(n + 1) for n in range(6)],
    "large": lambda: [np.ones(10_000) for _ in range(6)],
    "unlike": lambda: [np.ones(2, np.float32 if n % 2 else np.float64) for n in range(6)],
}
STEPS = {
    "rows": lambda d: d.repeat(2),
    "list": lambda d: d.repeat(2).batch(2, ragged={"x": "list"}).unbatch(),
    "padded": lambda d: d.repeat(2).padded_batch(1),
    "cache": lambda d: d.cache().repeat(2),
    "flat_map": lambda d: pf.RangeDataset(2).flat_map(lambda _: d),
    "slice": lambda d: d.map(pf.transforms.Slice(slice(0, 1))).repeat(2),
    "changed": lambda d: (
        d.map(lambda x: x.__imul__(2)).filter(lambda x: x.__imul__(0) is x).map(lambda x: x / 2).repeat(2)
    ),
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("getitem", [False, True])
@pytest.mark.parametrize("source", SOURCES)
def test_changing_a_cell_changes_no_source_and_no_other_cell(source, getitem, step):
    held = SOURCES[source]()
    data = STEPS[step](pf.GeneratorDataset(held, ["x"]) if getitem else pf.NumpySlicesDataset({"x": held}))
    for row in [*data, *data]:
        assert (row["x"] == 1).all()
        row["x"].zero_()
    assert all((cell == 1).all() for cell in held)


def test_a_generator_may_reuse_whatever_it_yields():
    def generate():
        row = {"x": [0], "nest": {"tensor": torch.zeros(1), "box": Box(np.zeros(1))}}
        for n in range(20):
            row["x"][0] = row["nest"]["tensor"][0] = row["nest"]["box"].size[0] = n
            yield row

    (batch,) = pf.GeneratorDataset(generate).batch(20)
    assert plain([batch["x"], batch["nest"]["tensor"], batch["nest"]["box"].size]) == [[[n] for n in range(20)]] * 3


def test_odd_arrays_as_sources():
    assert values(pf.NumpySlicesDataset({"x": np.array([1, 2], ">i4")}).batch(2)) == [[1, 2]]
    assert values(pf.NumpySlicesDataset({"x": np.ma.array([1, 2], mask=[0, 1])})) == [1, None]
    assert values(pf.NumpySlicesDataset(np.array([(1, "a")], [("x", "i2"), ("y", "U1")])), "y") == ["a"]
    assert values(pf.NumpySlicesDataset({"x": np.array([["a", "b"]])}).batch(1)) == [[["a", "b"]]]


@pytest.mark.parametrize("odd", [[{"a": 1}], [[1], [2, 3]]])
def test_an_odd_cell_changes_no_other_batch(odd):
    data = pf.RangeDataset(260).map(lambda i: odd if i == 230 else [1, 2]).batch(50)
    assert [torch.is_tensor(batch["index"]) for batch in data] == [True] * 4 + [False, True]


def test_a_generator_s_empty_lists_take_the_type_of_earlier_rows_without_any_step():
    data = pf.GeneratorDataset(lambda: ([1] if number == 3 else [] for number in range(2000)), "x")
    assert {row["x"].dtype for row in list(data)[3:]} == {torch.int64}


def test_the_tensors_of_a_list_are_independent_for_autograd():
    (batch,) = pf.NumpySlicesDataset({"x": [[1.0], [1.0, 1.0]]}).batch(2, ragged={"x": "list"})
    weight = torch.ones(1, requires_grad=True)
    sum((weight * row.mul_(2)).sum() for row in batch["x"]).backward()
    assert weight.grad == 6
