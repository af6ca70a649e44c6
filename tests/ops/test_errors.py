"""Bad arguments raise where they stand, and bad rows say which they are."""

import numpy as np
import pytest
from helpers import PROCESSES, flat, numbers, of_cells, plain, raises, rows, stream, values

import pipeflow as pf

DATA = pf.NumpySlicesDataset({"x": [1, 2, 3], "ids": [[1], [2, 2], [3, 3, 3]]})

BAD_ARGUMENTS = [
    ("batch_size", lambda: DATA.batch(2.5)),
    ("did you mean 'ids'", lambda: DATA.map(abs, "idz")),
    ("two columns named 'ids'", lambda: DATA.map(abs, "x", "ids")),
    ("operations", lambda: DATA.map("abs")),
    ("on_error", lambda: DATA.map(abs, on_error="ignore")),
    ("num_parallel_workers", lambda: DATA.filter(bool, num_parallel_workers=0)),
    ("keyword argument 'mask'", lambda: DATA.padded_batch(2, mask=True)),
    ("truncate needs", lambda: DATA.padded_batch(2, truncate="right")),
    ("pad_info['ids']", lambda: DATA.padded_batch(2, pad_info={"ids": 0})),
    ("pad_info['ids']", lambda: DATA.padded_batch(2, pad_info={"ids": (8, 0)})),
    ("two columns named 'x'", lambda: DATA.padded_batch(2, lengths={"ids": "x"})),
    ("batch_size or max_tokens", lambda: DATA.bucket_by_length("ids")),
    ("bucket_batch_sizes needs 2", lambda: DATA.bucket_by_length("ids", [2], [1])),
    ("collate_fn", lambda: DATA.batch(2, collate_fn=list, ragged={"ids": "list"})),
    ("add up to 1", lambda: DATA.split([0.5, 0.4])),
    ("add up to 2", lambda: DATA.split([1, 1])),
    ("cache()", lambda: stream(3).split([2, 1])),
    ("split first", lambda: DATA.shuffle().split([2, 1])),
    ("same columns", lambda: DATA + pf.RangeDataset(1)),
    ("project", lambda: DATA.pack("ids", 4)),
    ("frozen", lambda: DATA.map(pf.vision.RandomCrop(1)).cache()),
    ("after batch", lambda: DATA.map(pf.vision.MixUpBatch(), ["x", "ids"])),
    ("buffer_size", lambda: DATA.repeat().shuffle()),
    ("weights", lambda: pf.mix([DATA, DATA], [1])),
    ("shard_id", lambda: DATA.shard(2)),
    ("keyword argument 'shuffel'", lambda: numbers(3, shuffel=True)),
    ("asks for row 3", lambda: numbers(3, sampler=[3])),
    ("weights has 2", lambda: numbers(3, sampler=pf.WeightedRandomSampler([1, 1]))),
    ("NumpySlicesDataset", lambda: pf.GeneratorDataset({"x": [1]})),
    ("num_epochs", lambda: DATA.create_dict_iterator(0)),
    ("'y'", lambda: DATA.create_tuple_iterator(["y"])),
]


@pytest.mark.parametrize(("words", "build"), BAD_ARGUMENTS)
def test_a_bad_argument_is_named_at_its_line(words, build):
    with raises((ValueError, TypeError, IndexError), words):
        build()


def fail_at_37(x):
    return x // (np.int64(1) if np.all(x != 37) else {}["boom"])


def source_failing_at_37():
    yield from ({"x": fail_at_37(x)} for x in range(99))


class Failing:
    def __len__(self):
        return 99

    def __getitem__(self, row):
        return {"x": fail_at_37(row)}


FAILING = {
    "map": lambda w: numbers(99).map(fail_at_37, **w),
    "batched": lambda w: numbers(99).map(fail_at_37, batched=True, **w),
    "map_rows": lambda w: stream(99).map_rows(lambda row: {"x": fail_at_37(row["x"])}, **w),
    "filter": lambda w: numbers(99).filter(lambda x: fail_at_37(x) + 1, **w),
    "getitem": lambda w: pf.GeneratorDataset(
        Failing(), num_parallel_workers=w.get("num_parallel_workers"), python_multiprocessing=False
    ),
    "generator": lambda w: pf.GeneratorDataset(source_failing_at_37).map(abs, **w),
    "flat_map": lambda w: numbers(99).flat_map(lambda x: pf.NumpySlicesDataset({"x": [fail_at_37(x)]})),
    "concat": lambda w: numbers(20) + numbers(99).map(fail_at_37, **w).skip(20),
    "zip": lambda w: pf.RangeDataset(99).zip(stream(99).map(fail_at_37, **w)),
    "prefetch": lambda w: numbers(99).map(fail_at_37, **w).prefetch(),
    "shard": lambda w: stream(99).filter(lambda x: fail_at_37(x) + 1, **w).shard(1, 0),
}


@pytest.mark.parametrize("workers", [{}, {"num_parallel_workers": 3}], ids=["inline", "threads"])
@pytest.mark.parametrize("step", FAILING)
def test_an_error_keeps_its_type_names_the_row_follows_the_earlier_batches_and_is_never_passed_over(step, workers):
    iterator, seen = FAILING[step](workers).batch(5).create_dict_iterator(), []
    for _ in range(2):
        with raises(KeyError, "boom", "row 37"):
            seen.extend(batch["x"].tolist() for batch in iterator)
        assert flat(seen) == list(range(35))


@pytest.mark.parametrize("options", [{}, {"batched": True}, {"as_python": True} | PROCESSES])
def test_skipped_rows_warn_and_are_counted(options):
    iterator = (
        numbers(99)
        .map(lambda x: x if np.all(np.mod(x, 37)) else 1 / 0, on_error="skip", **options)
        .batch(50)
        .create_dict_iterator()
    )
    with pytest.warns(pf.PipeflowWarning, match="row (0|37|74).*ZeroDivisionError"):
        assert flat(values(iterator)) == [x for x in range(99) if x % 37]
    assert iterator.stats().steps[1].skipped == 3


BAD_ROWS = [
    (["'x'", "(1,)", "(2,)", "padded_batch", "row 3"], of_cells([1], [1], [1], [1, 2]).batch(2)),
    (["'ids'", "length 3", "truncate", "row 2"], DATA.padded_batch(3, max_length=2)),
    (["max_tokens=2", "row 2"], DATA.bucket_by_length("ids", max_tokens=2)),
    (["pad_info", "0.5"], DATA.padded_batch(3, pad_info={"ids": (None, 0.5)})),
    (["'x'", "no axis"], DATA.bucket_by_length("x", batch_size=2)),
    (["2 cells", "output_columns"], DATA.map(lambda x: (x, x))),
    (["1 cell", "['a', 'b']"], DATA.map(abs, "x", ["a", "b"])),
    (["must return a dict"], DATA.map_rows(lambda row: row["x"])),
    (["['y']", "['x']", "row 2"], pf.GeneratorDataset([{"x": 1}, {"x": 1}, {"y": 1}])),
    (["['y']", "['x']", "row 1"], pf.GeneratorDataset(lambda: iter([{"x": 1}, {"y": 1}]))),
    (["'typo'", "['x']"], stream(2).map(abs, "typo")),
    (["'typo'"], stream(2).map(pf.transforms.Fill(1), "typo", on_error="skip")),
    (["['index']"], stream(2) + pf.RangeDataset(2)),
    (["fill_null", "1.5"], of_cells(1, None).fill_null({"x": 1.5})),
    (["asks for row 5"], numbers(3, sampler=iter([5]))),
]


@pytest.mark.parametrize(("words", "data"), BAD_ROWS)
def test_a_bad_row_is_named_with_the_way_out(words, data):
    with raises((ValueError, TypeError, IndexError), *words):
        rows(data)


def test_control_c_in_a_function_loses_no_row():
    interrupts = [KeyboardInterrupt]

    def interrupted_once(x):
        if x == 37 and interrupts:
            raise interrupts.pop()
        return x

    iterator, seen = numbers(99).shuffle().map(interrupted_once).batch(5).create_dict_iterator(), []
    with pytest.raises(KeyboardInterrupt):
        seen.extend(plain(batch["x"]) for batch in iterator)
    assert sorted(flat(seen + values(iterator))) == list(range(99))
