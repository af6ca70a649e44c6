"""A result follows from the chain alone. Short, direct cases; `test_random_chains.py` searches for others."""

import concurrent.futures
import contextlib
import functools
import io
import itertools
import json
import os
import pickle
import signal
import sys
import tracemalloc

import cloudpickle
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from helpers import PROCESSES, flat, numbers, plain, raises, rows, stream, through_json, tuned, values
from PIL import Image

import pipeflow as pf
from pipeflow import text, vision

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # a worker process cannot import a test module

THREADS = {"num_parallel_workers": 2}
everywhere = pytest.mark.parametrize("workers", [{}, THREADS, PROCESSES], ids=["caller", "threads", "processes"])


def unchanged(cell):
    return cell


def json_lines(folder, records, **options):
    path = folder / "records.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return pf.JSONDataset(path, **options)


# Physical choices never show


@pytest.fixture
def small_buffer(monkeypatch):
    monkeypatch.setattr("pipeflow.ops.order.shuffle.DEFAULT_BYTES", 8000)
    monkeypatch.setattr("pipeflow.ops.sources.streamed_files.TURN_BYTES", 1000, raising=False)


def farthest_move(data):
    return max(abs(place - x) for place, x in enumerate(values(data, seed=1)))


@pytest.mark.parametrize("between", [unchanged, pf.Dataset.prefetch])
def test_a_buffer_weighs_rows_as_the_steps_before_it_leave_them(small_buffer, between):
    def resized(before, after):
        data = pf.GeneratorDataset(lambda: ({"x": x, "cell": np.zeros(before)} for x in range(120)))
        return between(data.map(lambda _: np.zeros(after), "cell")).shuffle()

    assert farthest_move(resized(100, 1)) > 60  # all rows fit at once
    assert 0 < farthest_move(resized(1, 100)) < 12  # ten rows fit


def test_projecting_after_a_shuffle_keeps_its_order(small_buffer, tmp_path):
    for part in range(3):
        table = pa.table({"x": range(40 * part, 40 * part + 40), "blob": [bytes(500)] * 40})
        pq.write_table(table, tmp_path / f"{part}.parquet", row_group_size=10)
    shuffled = pf.ParquetDataset(tmp_path, streaming=True).shuffle(seed=4)
    assert values(shuffled.project("x")) == values(shuffled.take(120))


@pytest.mark.parametrize("workers", [{}, THREADS])
def test_pixels_depend_on_neither_prefetch_nor_workers_nor_fusion(workers):
    noise = np.random.default_rng(3).integers(0, 256, (640, 800, 3), np.uint8)
    Image.fromarray(noise).save(file := io.BytesIO(), "JPEG")
    decoded, resize = pf.NumpySlicesDataset({"x": [file.getvalue()]}).map(vision.Decode()), vision.Resize((16, 20))
    expected = values(decoded.map(resize))
    assert np.array_equal(values(decoded.prefetch().map(resize, **workers)), expected)
    with tuned(fuse=False):
        assert np.array_equal(values(decoded.map(resize, **workers)), expected)


@pytest.mark.parametrize("form", ["list", "nested"])
def test_a_map_after_batching_keeps_the_container_of_a_ragged_column(form):
    data = pf.NumpySlicesDataset({"x": [[1], [2], [3], [4, 5]]}).batch(2, ragged={"x": form})

    def kinds(batches):
        return [(type(batch["x"]), getattr(batch["x"], "is_nested", None)) for batch in batches]

    assert kinds(data.map_rows(unchanged)) == kinds(data)


@pytest.mark.parametrize("stop", range(1, 6))
def test_an_empty_list_has_the_dtype_of_earlier_rows_also_after_resuming(stop):
    data = numbers(6).map(lambda x: [1, 2] if x == 2 else [])
    expected = [torch.float64] * 2 + [torch.int64] * 4
    first, second = data.create_dict_iterator(), data.create_dict_iterator()
    dtypes = [row["x"].dtype for row in itertools.islice(first, stop)]
    second.load_state_dict(through_json(first))
    assert dtypes + [row["x"].dtype for row in second] == expected


def test_an_empty_list_has_the_dtype_of_its_own_batch():
    data = numbers(6).map(lambda x: [1] if x == 3 else []).padded_batch(2)
    assert [batch["x"].dtype for batch in data] == [torch.float64, torch.int64, torch.int64]


# None


def half_or_none(x):
    return None if x % 3 == 0 else x / 2


GIVING_NONE = {
    "map": lambda workers: numbers(30).map(half_or_none, **workers),
    "map_rows": lambda workers: numbers(30).map_rows(lambda row: {"x": half_or_none(row["x"])}, **workers),
    "getitem": lambda workers: pf.GeneratorDataset([{"x": half_or_none(x)} for x in range(30)], **workers),
    "generator": lambda _: pf.GeneratorDataset(lambda: ({"x": half_or_none(x)} for x in range(30))),
}


@pytest.mark.parametrize("between", [unchanged, pf.Dataset.prefetch, pf.Dataset.cache])
@pytest.mark.parametrize("origin", GIVING_NONE)
def test_none_stays_none_until_it_is_in_a_batch_of_floats(origin, between):
    data, expected = between(GIVING_NONE[origin]({})), [half_or_none(x) for x in range(30)]
    assert values(data.map(lambda cell: cell is None)) == [cell is None for cell in expected]
    assert values(data) == expected
    np.testing.assert_array_equal(flat(values(data.batch(5))), np.array(expected, float))


@everywhere
def test_none_and_nan_stay_apart_between_workers(workers):
    data = numbers(30).map(lambda x: [None, np.nan, 0.5][x % 3], **workers).map(str, **workers)
    assert values(data) == ["None", "nan", "0.5"] * 10


@pytest.mark.parametrize("batching", [pf.Dataset.batch, pf.Dataset.padded_batch])
def test_a_batch_of_only_none_may_come_before_any_text(batching):
    data = numbers(4).flat_map(lambda x: pf.NumpySlicesDataset({"x": [None if x < 2 else "a"]}))
    with tuned(planned_rows=1, caller_rows=1):
        assert values(batching(data, 2)) == [[None, None], ["a", "a"]]


def test_a_stored_null_among_floats_is_nan(tmp_path):
    for data in pf.NumpySlicesDataset({"x": [None, 0.5]}), json_lines(tmp_path, [{"x": None}, {"x": 0.5}]):
        assert values(data.map(str)) == ["nan", "0.5"]


@pytest.mark.parametrize(
    "cells", [[1] * 39 + [None], [True] * 39 + [None], [[1, 2]] * 39 + [[3]]], ids=["int", "bool", "list"]
)
def test_a_batched_function_gets_one_kind_of_container(cells):
    seen = set()

    def note(column):
        seen.add(type(column))
        return np.zeros(len(column))

    with tuned(planned_rows=8, caller_rows=8, task_bytes=64):
        rows(pf.ArrowDataset(pa.table({"x": cells})).map(note, batched=True))
    assert len(seen) == 1


# Buffers that user code reuses


class Refilled:
    """One buffer, which each call fills with its number."""

    def __init__(self, buffer):
        self.buffer = buffer

    def __call__(self, x):
        self.buffer[...] = int(x)
        return self.buffer


class Items:
    def __init__(self, fill):
        self.fill = fill

    def __len__(self):
        return 12

    def __getitem__(self, number):
        return {"x": self.fill(number)}


class ItemsAtOnce(Items):
    def __init__(self, block):
        self.block = block

    def __getitem__(self, number):
        return self.__getitems__([number])[0]

    def __getitems__(self, numbers):
        return [{"x": row} for row in refill_rows(self.block, numbers)]


def refill_rows(block, numbers):
    for place, number in enumerate(numbers):
        block[place] = int(number)
    return block[: len(numbers)]


REUSERS = {  # `block` has room for 12 rows, and `fill` reuses its first
    "generator": lambda fill, block: pf.GeneratorDataset(lambda: ({"x": fill(x)} for x in range(12))),
    "__getitem__": lambda fill, block: pf.GeneratorDataset(Items(fill)),
    "__getitems__": lambda fill, block: pf.GeneratorDataset(ItemsAtOnce(block)),
    "map": lambda fill, block: numbers(12).map(fill),
    "map to a view": lambda fill, block: numbers(12).map(lambda x: fill(x)[1:]),
    "map to a dict": lambda fill, block: numbers(12).map(lambda x: {"in": fill(x)}).map(lambda cell: cell["in"]),
    "map_rows": lambda fill, block: numbers(12).map_rows(lambda row: {"x": fill(row["x"])}),
    "batched": lambda fill, block: numbers(12).map(functools.partial(refill_rows, block), batched=True),
    "collate_fn": lambda fill, block: (
        numbers(12).batch(3, collate_fn=lambda some: {"x": refill_rows(block, [row["x"] for row in some])}).unbatch()
    ),
    "per_batch_map": lambda fill, block: (
        numbers(12).batch(3, per_batch_map=lambda xs, _: (refill_rows(block, xs),), input_columns="x").unbatch()
    ),
    "map after batch": lambda fill, block: numbers(12).batch(3).map(functools.partial(refill_rows, block)).unbatch(),
    "flat_map": lambda fill, block: numbers(12).flat_map(lambda x: pf.NumpySlicesDataset({"x": fill(x)[None]})),
}


def extremes(data):
    """Of each row, read only once all rows are delivered."""
    return [(int(row["x"].min()), int(row["x"].max())) for row in list(data)]


@pytest.mark.parametrize("width", [4, 2**17], ids=["small", "large"])
@pytest.mark.parametrize("zeros", [np.zeros, torch.zeros], ids=["array", "tensor"])
@pytest.mark.parametrize("reuser", REUSERS)
def test_user_code_may_reuse_the_buffer_that_it_returned(reuser, zeros, width):
    block = zeros((12, width))
    data = REUSERS[reuser](Refilled(block[0]), block)
    assert extremes(data) == [(x, x) for x in range(12)]
    with tuned(planned_rows=5, caller_rows=2):
        assert extremes(data.batch(4).unbatch()) == [(x, x) for x in range(12)]


@pytest.mark.parametrize("workers", [{"num_parallel_workers": 1}, PROCESSES], ids=["thread", "processes"])
def test_a_worker_may_reuse_its_buffer(workers):
    assert extremes(numbers(40).map(Refilled(np.zeros(4)), **workers)) == [(x, x) for x in range(40)]


# Edits in place


def bump(cell):
    """Adds 1 to the first number inside the cell, in place."""
    holder, key = None, None
    while isinstance(cell, dict | list) or getattr(cell, "ndim", 0):
        holder, key = cell, "n" if isinstance(cell, dict) else 0
        cell = holder[key]
    holder[key] += 1
    return int(holder[key])


EDITABLE = {
    "array": lambda folder: pf.NumpySlicesDataset({"x": np.ones((3, 2), int)}),
    "tensor": lambda folder: pf.NumpySlicesDataset({"x": torch.ones(3, 2)}),
    "ragged arrays": lambda folder: pf.NumpySlicesDataset({"x": [np.ones(size) for size in (1, 2, 3)]}),
    "getitem": lambda folder: pf.GeneratorDataset([{"x": np.ones(2)} for _ in range(3)]),
    "dict of arrays": lambda folder: pf.GeneratorDataset([{"x": {"n": np.ones(2)}} for _ in range(3)]),
    "arrow lists": lambda folder: pf.ArrowDataset(pa.table({"x": [[1], [1, 2], [1]]})),
    "arrow dicts": lambda folder: pf.ArrowDataset(pa.table({"x": [[{"n": 1}]] * 3})),
    "file lists": lambda folder: json_lines(folder, [{"x": [1, 2]}] * 3),
    "file dicts": lambda folder: json_lines(folder, [{"x": [{"n": 1}, {"n": 5}]}] * 3),
    "made dicts": lambda folder: numbers(3).map(lambda _: [{"n": 1}]),
}


@pytest.mark.parametrize("cached", [False, True], ids=["source", "cache"])
@pytest.mark.parametrize("kind", EDITABLE)
def test_editing_a_cell_changes_neither_source_nor_cache(kind, cached, tmp_path):
    data = EDITABLE[kind](tmp_path)
    data = data.cache() if cached else data
    assert values(data.repeat(2).map(bump)) == [2] * 6
    assert values(data.map(bump, as_python=True)) == [2] * 3
    assert [bump(row["x"]) for row in data] == [2] * 3
    assert bump(data[0]["x"]) == 2
    assert values(data.map(bump)) == [2] * 3


# Adding lists to cells

ID_LISTS = {
    "list": lambda folder: pf.NumpySlicesDataset({"x": [[4, 5], [6]]}),
    "getitem": lambda folder: pf.GeneratorDataset([{"x": [4, 5]}, {"x": [6]}]),
    "function": lambda folder: numbers(2).map(lambda x: [6] if x else [4, 5]),
    "file": lambda folder: json_lines(folder, [{"x": [4, 5]}, {"x": [6]}]),
    "tokeniser": lambda folder: pf.NumpySlicesDataset({"x": ["e f", "g"]}).map(
        [text.WhitespaceTokenizer(), text.Lookup(text.Vocab.from_list(list("abcdefg")))]
    ),
}


@pytest.mark.parametrize("origin", ID_LISTS)
def test_adding_a_list_to_ids_raises_unless_they_are_python(origin, tmp_path):
    data = ID_LISTS[origin](tmp_path)
    assert values(data.map(lambda ids: [1] + ids + [2], as_python=True)) == [[1, 4, 5, 2], [1, 6, 2]]
    assert values(data.map(lambda ids: ids + 1)) == [[5, 6], [7]]
    for join in lambda ids: ids + [2], lambda ids: [1] + ids:
        with raises(TypeError, "as_python"):
            rows(data.map(join))


def test_adding_a_list_to_other_arrays_is_still_arithmetic():
    for cells in np.array([[4, 5]]), [[4.0, 5.0]]:
        assert values(pf.NumpySlicesDataset({"x": cells}).map(lambda cell: cell + [1, 2])) == [[5, 7]]


# Shuffles, ranks and joins


@pytest.mark.parametrize("buffer_size", [None, 10])
@pytest.mark.parametrize("thin", [lambda data: data.filter(lambda y: y > 0, "y"), pf.Dataset.drop_null])
def test_a_shuffle_of_thinned_indexed_rows_reaches_all_of_them(small_buffer, thin, buffer_size):
    data = pf.NumpySlicesDataset({"x": np.arange(4000), "y": np.tile([1.0, np.nan], 2000)})
    order = values(thin(data).shuffle(buffer_size), seed=0)
    assert sorted(order) == list(range(0, 4000, 2))
    assert {x // 1000 for x in order[:100]} == {0, 1, 2, 3}


@pytest.mark.parametrize("later", [lambda d: d.split([0.5, 0.5])[0], lambda d: d.skip(3), pf.Dataset.cache])
def test_only_a_reshuffle_inside_flat_map_is_refused(later):
    with raises(ValueError, "shuffl"):
        rows(later(numbers(4).flat_map(lambda _: numbers(9).shuffle())))
    assert rows(later(numbers(4).flat_map(lambda _: numbers(9).shuffle(reshuffle=False))))


STEPS = {
    "rows in a loader": lambda *rank: numbers(7).shard(*rank).as_dataloader(),
    "a source's batches in a loader": lambda *rank: (
        pf.NumpySlicesDataset({"x": np.arange(21).reshape(7, 3)}).shard(*rank).as_dataloader()
    ),
    "batch_sampler": lambda *rank: pf.GeneratorDataset(
        [{"x": x} for x in range(21)], batch_sampler=np.arange(21).reshape(7, 3).tolist()
    ).shard(*rank),
    "flat_map": lambda *rank: numbers(7).flat_map(lambda _: numbers(3).batch(3)).shard(*rank),
}


@pytest.mark.parametrize("kind", STEPS)
def test_ranks_take_equal_steps_or_all_raise(kind):
    def steps(rank):
        try:
            return sum(1 for _ in STEPS[kind](3, rank))
        except ValueError:
            return "refused"

    assert steps(0) == steps(1) == steps(2)


@pytest.mark.parametrize("join", [pf.mix, lambda parts: parts[0] + parts[1]], ids=["mix", "concat"])
def test_only_projected_columns_must_agree(join):
    parts = [pf.NumpySlicesDataset({"x": [0, 1], "a": [0, 0]}), pf.NumpySlicesDataset({"b": ["b"], "x": [2]})]
    assert sorted(values(join(parts).project("x"))) == [0, 1, 2]
    with raises(ValueError, "columns"):
        rows(join(parts))


def test_the_length_of_a_cache_fills_it():
    calls = []
    data = stream(9).filter(lambda x: calls.append(x) or x > 2).cache()
    assert len(data) == 6
    assert values(data) == list(range(3, 9))
    assert len(calls) == 9


# Size


@pytest.mark.parametrize("workers", [{}, THREADS], ids=["caller", "threads"])
def test_large_rows_after_small_ones_do_not_pile_up(workers):
    data = numbers(3300).map(lambda x: np.ones(2 if x < 3000 else 2**17), **workers).map(np.copy)
    tracemalloc.start()
    try:
        with tuned(window_bytes=2**24, task_limit_bytes=2**22):
            assert sum(1 for _ in data) == 3300
        assert tracemalloc.get_traced_memory()[1] < 100 * 2**20  # of 300 MiB
    finally:
        tracemalloc.stop()


def one_more(x):
    return x + 1


def row_with_one_more(row):
    return {"x": row["x"] + 1}


def is_natural(x):
    return x >= 0


def alone(x):
    return pf.NumpySlicesDataset({"x": [x]})


SIX = list(range(6))
LONG = {  # a step, and what 500 of them make of SIX; None stands for any order
    "map": (lambda d: d.map(one_more), [x + 500 for x in SIX]),
    "map_rows": (lambda d: d.map_rows(row_with_one_more), [x + 500 for x in SIX]),
    "filter": (lambda d: d.filter(is_natural), SIX),
    "map and filter": (lambda d: d.map(one_more).filter(is_natural), [x + 500 for x in SIX]),
    "project": (lambda d: d.project("x"), SIX),
    "rename": (lambda d: d.rename("x", "y").rename("y", "x"), SIX),
    "fill_null": (lambda d: d.fill_null({"x": 0}), SIX),
    "take": (lambda d: d.take(6), SIX),
    "skip": (lambda d: d.skip(0), SIX),
    "repeat": (lambda d: d.repeat(1), SIX),
    "shuffle": (lambda d: d.shuffle(4), None),
    "concat": (lambda d: d + numbers(1), SIX + [0] * 500),
    "flat_map": (lambda d: d.flat_map(alone), SIX),
    "batch and unbatch": (lambda d: d.batch(4).unbatch(), SIX),
    "prefetch": (lambda d: d.prefetch(), SIX),
}


def six_rows():
    return ({"x": x} for x in SIX)


@pytest.mark.parametrize(
    "source", [lambda: numbers(6), lambda: pf.GeneratorDataset(six_rows)], ids=["indexed", "stream"]
)
@pytest.mark.parametrize("kind", LONG)
def test_a_chain_of_500_steps_runs_pickles_and_resumes(kind, source):
    step, expected = LONG[kind]
    try:
        data = functools.reduce(lambda d, _: step(d), range(500), source())
        with data.create_dict_iterator(seed=1) as first:
            start, state, rest = plain(next(first))["x"], through_json(first), values(first)
        with pickle.loads(pickle.dumps(data)).create_dict_iterator() as second:
            second.load_state_dict(state)
            assert values(second) == rest
    except RecursionError as error:
        raise AssertionError(f"RecursionError: {error}") from None  # its traceback takes pytest long to print
    assert [start, *rest] == expected if expected else sorted([start, *rest]) == SIX


@pytest.mark.parametrize("part", [numbers, stream])
@pytest.mark.parametrize("mixed", [False, True], ids=["concat", "mix"])
def test_a_thousand_inputs_give_all_their_rows_and_resume(mixed, part):
    parts = [part(2).map(lambda x, first=first: first + x) for first in range(0, 2000, 2)]
    data = (pf.mix(parts) if mixed else parts[0].concat(parts[1:])).batch(100)
    first, second = data.create_dict_iterator(seed=2), data.create_dict_iterator()
    got = flat(plain(batch["x"]) for batch in itertools.islice(first, 15))
    second.load_state_dict(through_json(first))
    first.close()
    got += flat(values(second))
    assert sorted(got) == list(range(2000))
    assert (got != sorted(got)) == mixed


# Other threads and processes

BUSY = {
    "caller": lambda: numbers(3000).map(one_more).batch(10),
    "prefetch": lambda: numbers(3000).map(one_more).batch(10).prefetch(),
    "threads": lambda: numbers(3000).map(one_more, **THREADS).batch(10),
    "processes": lambda: numbers(3000).map(one_more, **PROCESSES).batch(10),
}


@pytest.mark.parametrize("kind", BUSY)
def test_an_iterator_may_be_handed_to_another_thread(kind):
    with BUSY[kind]().create_dict_iterator() as batches, concurrent.futures.ThreadPoolExecutor(1) as other:
        got = [next(batches), other.submit(next, batches).result(), next(batches)]
        got += other.submit(list, batches).result()
    assert flat(plain(batch["x"]) for batch in got) == list(range(1, 3001))


@pytest.mark.parametrize("kind", ["caller", "prefetch", "threads"])
def test_two_threads_at_once_share_the_batches_or_are_told_not_to(kind):
    def drain():
        got = []
        try:
            for batch in batches:
                got.append(plain(batch["x"]))
        except RuntimeError as error:
            assert "thread" in str(error)
        return got

    with BUSY[kind]().create_dict_iterator(num_epochs=1) as batches, concurrent.futures.ThreadPoolExecutor(2) as pool:
        shares = [future.result() for future in [pool.submit(drain), pool.submit(drain)]]
        assert sorted(flat(flat([*shares, drain()]))) == list(range(1, 3001))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("kind", BUSY)
def test_after_a_fork_the_child_goes_on_or_is_told_why_not_and_the_parent_is_unharmed(kind):
    expected = list(range(11, 3001))
    with tuned(planned_rows=20), BUSY[kind]().create_dict_iterator() as batches:
        next(batches)
        if (child := os.fork()) == 0:
            fine = False
            with contextlib.suppress(BaseException):  # the child must never return into pytest
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(10)
                try:
                    fine = flat(values(batches)) == expected
                except RuntimeError as error:
                    fine = "fork" in str(error)
            os._exit(0 if fine else 1)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
        assert flat(values(batches)) == expected
