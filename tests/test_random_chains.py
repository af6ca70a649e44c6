"""Chains of operators: against plain Python, and across workers, prefetching, tuning, resuming and ranks.

Each law is a function of a `Chain`. Random chains go through all of them, and so do a few written by hand.
"""

import collections
import contextlib
import csv
import functools
import itertools
import json
from typing import NamedTuple
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from chains import (
    AFTER_BATCHING,
    BATCHINGS,
    COLUMNS,
    DRAW_ANEW,
    NEED_FIXED_ROWS,
    OPERATORS,
    PAYLOADS,
    RANDOM,
    RESHUFFLING,
    ROW_OPERATORS,
    Same,
    bag,
    distinct,
    model_rows,
    row,
    table,
    unpadded,
    value_of,
)
from helpers import PROCESSES, flat, plain, through_json, tuned
from hypothesis import given, settings
from hypothesis import strategies as st

import pipeflow as pf

pytestmark = pytest.mark.filterwarnings("ignore::pipeflow.PipeflowWarning")

SEED = 5
THREADS = {"num_parallel_workers": 3}
SOURCES = ["arrays", "getitem", "generator", "parquet", "jsonl", "csv"]
REWRITES = ["push_down_columns", "defer", "fuse", "place"]
SIZES = {  # the usual end first, since failing examples shrink towards it
    "planned_rows": [2**15, 16, 3, 1],
    "task_bytes": [2**20, 2**30, 100, 1],
    "caller_rows": [512, 5, 1],
    "worker_rows": [64, 4096, 4, 1],
    "window_bytes": [2**31, 1000, 1],
    "task_limit_bytes": [2**25, 200, 1],
    "slow_step_seconds": [1e-3, 0],
}
TINY = {field: min(sizes) for field, sizes in SIZES.items()}
HUGE = {field: max(sizes) for field, sizes in SIZES.items()}


# Sources


def write_parquet(path, numbers, p):
    schema = pa.Table.from_pylist([row(5, p)]).schema  # no cell of this row is empty or null
    pq.write_table(pa.Table.from_pylist([row(x, p) for x in numbers], schema), path, row_group_size=7)


def write_jsonl(path, numbers, p):
    path.write_text("".join(json.dumps(plain(row(x, p)), ensure_ascii=False) + "\n" for x in numbers), "utf-8")


def fits_csv(p):
    return isinstance(p.cell(5), str | float)


def write_csv(path, numbers, p):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        for x, seq, load in (plain(row(x, p)).values() for x in numbers):
            writer.writerow([x, json.dumps(seq), load if fits_csv(p) else json.dumps(load)])


def read_csv(paths, p):
    data = pf.CSVDataset(paths, streaming=True).map(lambda cell: np.array(json.loads(cell), np.int64), "seq")
    return data if fits_csv(p) else data.map(json.loads, "load")


FORMATS = {
    "parquet": (write_parquet, lambda paths, p: pf.ParquetDataset(paths, streaming=True)),
    "jsonl": (write_jsonl, lambda paths, p: pf.JSONDataset(paths, streaming=True)),
    "csv": (write_csv, read_csv),
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    @functools.cache
    def files(kind, payload, count):
        folder, cuts = tmp_path_factory.mktemp(kind), [0, count // 5, count // 2, count]
        for number, (start, stop) in enumerate(itertools.pairwise(cuts)):
            FORMATS[kind][0](folder / f"{number}.{kind}", range(start, stop), PAYLOADS[payload])
        return sorted(folder.iterdir())

    def make(kind, payload, count):
        p = PAYLOADS[payload]
        if kind == "arrays":
            return pf.NumpySlicesDataset(table(range(count), p))
        if kind == "getitem":
            return pf.GeneratorDataset([row(x, p) for x in range(count)])
        if kind == "generator":
            return pf.GeneratorDataset(lambda: (row(x, p) for x in range(count)))
        return FORMATS[kind][1](files(kind, payload, count), p)

    return make


# Chains


class Chain(NamedTuple):
    source: str
    payload: str
    rows: int
    steps: list[tuple[str, int]]

    def build(self, source, workers=None, prefetch_at=()):
        """`prefetch_at` holds places between steps; 0 is right after the source."""
        data = source(self.source, self.payload, self.rows)
        for place, (name, n) in enumerate(self.steps):
            data = data.prefetch() if place in prefetch_at else data
            data = OPERATORS[name](n, workers or {}, PAYLOADS[self.payload])[0](data)
        return data.prefetch() if len(self.steps) in prefetch_at else data

    def names(self):
        return {name for name, _ in self.steps}

    def then(self, *steps):
        return self._replace(steps=[*self.steps, *steps])

    @contextlib.contextmanager
    def scaled(self):
        """Two byte limits are part of what a default shuffle means. Scaled down, they bite on these few rows."""
        limit = PAYLOADS[self.payload].buffer_bytes
        with (
            mock.patch("pipeflow.ops.order.shuffle.DEFAULT_BYTES", limit),
            mock.patch("pipeflow.ops.sources.streamed_files.TURN_BYTES", limit // 8, create=True),
        ):
            yield


def allowed(steps):
    """Without the steps that would be refused."""
    kept = []
    for name, n in steps:
        before = {earlier for earlier, _ in kept}
        if not (name in NEED_FIXED_ROWS and RANDOM & before) and "back to rows" not in before:
            kept.append((name, n))
    return kept


def step_of(names):
    return st.tuples(st.sampled_from(list(names)), st.integers(1, 5))


def chains_of(*parts, rows=None):
    steps = st.tuples(*parts).map(flat).map(allowed)
    rows = st.sampled_from([60, 33, 90, 17]) | st.integers(0, 45) if rows is None else rows
    return st.builds(Chain, st.sampled_from(SOURCES), st.sampled_from(list(PAYLOADS)), rows, steps)


def batch_steps(batchings=BATCHINGS, later=AFTER_BATCHING):
    return st.tuples(step_of(batchings), st.lists(step_of(later), max_size=2)).map(lambda two: [two[0], *two[1]])


row_steps = st.lists(step_of(ROW_OPERATORS), min_size=1, max_size=5)
chains = chains_of(row_steps, st.just([]) | batch_steps())
tunings = st.sampled_from([{}, TINY, HUGE]) | st.fixed_dictionaries(
    {field: st.sampled_from(sizes) for field, sizes in SIZES.items()} | dict.fromkeys(REWRITES, st.booleans())
)
threads = st.sampled_from([{}, {"num_parallel_workers": 1}, THREADS])


def examples(share):
    return settings(max_examples=int(share * settings().max_examples))


# Results


def exactly(cell):
    """All that a user can tell about a cell: its values, dtype, shape and containers, and the order of its keys."""
    kind = type(cell).__name__
    if isinstance(cell, dict):
        return kind, [(name, exactly(part)) for name, part in cell.items()]
    if isinstance(cell, list | tuple):
        return kind, [exactly(part) for part in cell]
    if isinstance(cell, torch.Tensor | np.ndarray | np.generic):
        return kind, str(cell.dtype), tuple(cell.shape), value_of(cell.tolist())
    return kind, repr(cell)


def iterator_of(data):
    return data.create_dict_iterator(seed=SEED)


def one_pass(data):
    with iterator_of(data) as iterator:
        return [value_of(element) for element in iterator]


def two_epochs(data):
    with iterator_of(data) as iterator:
        return [[exactly(element) for element in iterator] for _ in range(2)]


def assert_same(got, expected, where):
    """Shows the first element that differs, since a diff of whole epochs takes pytest minutes."""
    for number, (element, wanted) in enumerate(itertools.zip_longest(got, expected)):
        if element != wanted:
            pytest.fail(f"{where}: element {number} is\n{element!r:.1500}\nand should be\n{wanted!r:.1500}")


def assert_same_epochs(got, expected, where):
    for epoch, pair in enumerate(zip(got, expected, strict=True)):
        assert_same(*pair, f"{where}, epoch {epoch}")


# Laws


def check_plain_python(source, chain, tuning=None, workers=None):
    """Step by step: the rows after it are what its model makes of the rows before it."""
    p, so_far = PAYLOADS[chain.payload], chain._replace(steps=[])
    before = model_rows(range(chain.rows), p)
    with chain.scaled(), tuned(**tuning or {}):
        assert_same(one_pass(so_far.build(source)), before, "the source")
        for name, n in chain.steps:
            predictable = not (name in DRAW_ANEW and RANDOM & so_far.names())
            so_far = so_far.then((name, n))
            data, expected = so_far.build(source, workers), OPERATORS[name](n, {}, p)[1]
            after = one_pass(data)
            if predictable and isinstance(expected, Same):
                assert_same(after, expected.model(before), name)
            elif predictable and not expected.check(before, after):
                pytest.fail(f"{name} made x = {[r['x'] for r in after]} of x = {[r['x'] for r in before]}")
            with contextlib.suppress(TypeError):
                assert len(data) == len(after), name
            before = after


def check_one_result(source, chain, *ways):
    """Each way is a dict with any of `tuning`, `workers` and `prefetch_at`."""
    with chain.scaled():
        expected = two_epochs(chain.build(source))
        for way in ways:
            with tuned(**way.get("tuning", {})):
                got = two_epochs(chain.build(source, way.get("workers"), way.get("prefetch_at", ())))
            assert_same_epochs(got, expected, way)


def check_resuming(source, chain, legs):
    """Each leg, (elements, tuning, workers), goes on from the state of the one before. The last runs to the end."""
    with chain.scaled():
        expected = two_epochs(chain.build(source))
        delivered, state = [], None
        for leg, (count, tuning, workers) in enumerate(legs, 1):
            with tuned(**tuning), iterator_of(chain.build(source, workers)) as iterator:
                if state:
                    iterator.load_state_dict(state)
                delivered += map(exactly, itertools.islice(iterator, min(count, len(expected[0]) - len(delivered))))
                state = through_json(iterator)
                if leg == len(legs):
                    delivered += map(exactly, iterator)
                    assert_same_epochs([delivered, list(map(exactly, iterator))], expected, "resumed")


# Random chains


@examples(1.5)
@given(chain=chains, tuning=tunings, workers=threads)
def test_each_operator_equals_its_plain_python(source, chain, tuning, workers):
    check_plain_python(source, chain, tuning, workers)


@examples(0.8)
@given(chain=chains, tuning=tunings, workers=threads)
def test_threads_and_task_sizes_change_nothing(source, chain, tuning, workers):
    check_one_result(source, chain, {"tuning": tuning, "workers": workers})


@examples(0.4)
@given(chain=chains)
def test_no_rewrite_changes_anything(source, chain):
    choices = [*([name] for name in REWRITES), REWRITES]
    check_one_result(source, chain, *({"tuning": dict.fromkeys(off, False)} for off in choices))


@examples(0.8)
@given(chain=chains, places=st.sets(st.integers(0, 8), min_size=1, max_size=3), workers=threads)
def test_a_prefetch_anywhere_changes_nothing(source, chain, places, workers):
    places = {place % (len(chain.steps) + 1) for place in places}
    check_one_result(source, chain, {"prefetch_at": places, "workers": workers})


@examples(0.15)
@given(chain=chains, first=st.sampled_from(["map at random", "map the payload"]), tuning=tunings)
def test_processes_change_nothing(source, chain, first, tuning):
    chain = chain._replace(steps=allowed([(first, 1), *chain.steps]))
    check_one_result(source, chain, {"tuning": tuning, "workers": PROCESSES})


@examples(1.2)
@given(chain=chains, legs=st.lists(st.tuples(st.integers(0, 25), tunings, threads), min_size=2, max_size=4))
def test_a_run_that_is_stopped_and_resumed_again_and_again_equals_the_unbroken_one(source, chain, legs):
    check_resuming(source, chain, legs)


@examples(0.3)
@given(
    chain=chains_of(st.lists(step_of(sorted(ROW_OPERATORS.keys() - RANDOM)), max_size=2), rows=st.just(90)),
    seed=st.integers(0, 9),
    tuning=tunings,
)
def test_the_parts_of_a_split_share_out_all_rows_alike_in_every_epoch(source, chain, seed, tuning):
    whole = one_pass(chain.build(source))
    parts = [one_pass(part) for part in chain.build(source).split([0.4, 0.3, 0.3], seed=seed)]
    assert bag(flat(parts)) == bag(whole)  # so a row that occurs once is in exactly one part
    assert all(parts) or distinct(whole) < 50
    with tuned(**tuning):
        for part, expected in zip(chain.build(source).split([0.4, 0.3, 0.3], seed=seed), parts, strict=True):
            with part.create_dict_iterator(seed=SEED + 1) as iterator:
                iterator.set_epoch(3)
                assert_same(map(value_of, iterator), expected, "another seed and epoch")


rank_steps = st.lists(step_of(name for name in ROW_OPERATORS if name != "shard"), max_size=4)


def ranks_of(source, chain, size, state=None):
    ranks = [iterator_of(chain.build(source).shard(size, rank)) for rank in range(size)]
    for rank in ranks if state else ():
        rank.load_state_dict(state)
    return ranks


@examples(0.7)
@given(
    chain=chains_of(
        rank_steps,
        batch_steps(
            [name for name in BATCHINGS if name != "ready batches"],
            ["shuffle batches", "take batches", "prefetch batches"],
        ),
    ),
    tuning=tunings,
    sizes=st.lists(st.integers(1, 5), min_size=2, max_size=2),
    rounds=st.integers(0, 6),
)
def test_ranks_share_every_row_once_in_equal_steps_also_when_their_number_changes(source, chain, tuning, sizes, rounds):
    # padded_batch(3) drops its remainder, and then the ranks drop theirs.
    chain = chain._replace(steps=[("padded_batch", 4) if step == ("padded_batch", 3) else step for step in chain.steps])
    with chain.scaled():
        whole = one_pass(chain.build(source))
        left, batches_left, state = bag(unpadded(whole)), len(whole), None
        for size, limit in zip(sizes, (rounds, None), strict=True):
            ranks, steps_each = ranks_of(source, chain, size, state), -(-batches_left // size)
            with tuned(**tuning):
                if steps_each * size > len(left):
                    with pytest.raises(ValueError, match="too few rows"):
                        list(ranks[0])
                    return
                count = steps_each if limit is None else min(limit, steps_each)
                got = [value_of(next(rank)) for rank in ranks for _ in range(count)]
                assert limit is not None or not any(map(list, ranks))
            assert all(batch["x"] for batch in got)
            for delivered in bag(unpadded(got)):
                left.remove(delivered)
            state = through_json(ranks[-1])
            if limit is not None:  # the batches that the first ranks split stay split only once they began on them
                batches_left = len(list(ranks_of(source, chain, 1, state)[0]))
        assert left == []


@examples(0.2)
@given(chain=chains_of(rank_steps, step_of(["ready batches"]).map(lambda step: [step])), size=st.integers(2, 4))
def test_ranks_take_equal_steps_through_ready_batches_or_all_refuse(source, chain, size):
    with chain.scaled():
        whole, shares = one_pass(chain.build(source)), []
        for rank in range(size):
            with contextlib.suppress(ValueError):
                shares.append(one_pass(chain.build(source).shard(size, rank)))
    if shares or len(whole) % size == 0:
        assert list(collections.Counter(map(len, shares)).values()) == [size]
        assert bag(unpadded(flat(shares))) == bag(unpadded(whole))


# Chains that chance should not be trusted to find


@pytest.mark.parametrize("name", OPERATORS)
def test_every_operator_carries_every_payload(source, name):
    steps = [("batch", 2), (name, 3)] if name in AFTER_BATCHING else [(name, 3)]
    for turn, payload in enumerate(PAYLOADS, list(OPERATORS).index(name)):
        check_plain_python(source, Chain(SOURCES[turn % len(SOURCES)], payload, 60 if name == "split" else 36, steps))


@pytest.mark.parametrize("payload", PAYLOADS)
@pytest.mark.parametrize("kind", SOURCES)
def test_every_source_gives_every_payload_in_one_way(source, kind, payload):
    for steps in [], [("map the payload", 1), ("padded_batch", 2)]:
        chain = Chain(kind, payload, 25, steps)
        check_one_result(source, chain, {"tuning": TINY, "workers": THREADS})
        check_resuming(source, chain, [(1, {}, {}), (9, HUGE, {}), (0, {}, {})])


def written(kind, payload, *names):
    return pytest.param(Chain(kind, payload, 60, [(name, 3) for name in names]), id=", ".join([kind, payload, *names]))


WRITTEN = [
    written("generator", "text", "shuffle by default"),
    written("generator", "lists", "shuffle by default", "padded_batch"),
    written("generator", "floats or None", "shuffle by default", "batch"),
    written("generator", "large text after small", "map to another payload", "shuffle by default"),
    written("generator", "dicts", "batch", "shuffle batches by default", "back to rows"),
    written("parquet", "large arrays", "shuffle by default", "project the payload away"),
    written("jsonl", "large text after small", "shuffle by default", "zip its own columns"),
    written("csv", "text or None", "drop_null", "shuffle by default", "pools"),
    written("parquet", "text", "map", "shuffle", "take"),
    written("arrays", "text", "filter and shuffle", "token budget"),
    written("arrays", "text", "shuffle", "concat with itself", "concat with itself"),
    written("generator", "text", "map at random", "concat", "concat"),
    written("getitem", "floats or None", "concat", "shuffle", "map the payload"),
    written("getitem", "lists", "filter", "mix", "batch"),
    written("arrays", "dicts", "flat_map of shuffles", "shuffle by default"),
    written("getitem", "text", "ready batches", "shuffle batches", "back to rows"),
]


@pytest.mark.parametrize("chain", WRITTEN)
def test_a_written_chain_obeys_every_law(source, chain):
    check_plain_python(source, chain)
    check_one_result(
        source,
        chain,
        {"tuning": TINY},
        {"tuning": HUGE, "workers": THREADS},
        *({"tuning": {name: False}} for name in REWRITES),
        *({"prefetch_at": [place]} for place in range(len(chain.steps) + 1)),
    )
    check_resuming(source, chain, [(2, {}, {}), (7, TINY, {}), (11, HUGE, THREADS), (0, {}, {})])


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("name", sorted(RESHUFFLING))
def test_what_reshuffles_gives_another_order_in_each_epoch(source, kind, name):
    chain = Chain(kind, "text", 60, [(name, 5)])
    with chain.scaled():
        first, second = two_epochs(chain.build(source))
    assert first != second
    assert sorted(map(repr, first)) == sorted(map(repr, second))


@pytest.mark.parametrize("kind", ["arrays", "generator"])
@pytest.mark.parametrize("later", ["skip", "split", "cache"])
@pytest.mark.parametrize("name", sorted(RESHUFFLING))
def test_what_needs_fixed_rows_refuses_reshuffled_ones(source, kind, name, later):
    with pytest.raises(ValueError, match="shuffl"):
        one_pass(Chain(kind, "text", 20, [(name, 2), ("map", 1), (later, 2)]).build(source))
