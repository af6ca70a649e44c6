"""Random chains of operators: against plain Python, and across workers, chunk sizes, resuming and ranks."""

import functools
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from chains import BATCHINGS, DRAW_ANEW, NEED_FIXED_ROWS, RANDOM, ROW_OPERATORS, Same, row, table
from helpers import PROCESSES, flat, plain, rows, through_json, tuned
from hypothesis import given, settings
from hypothesis import strategies as st

import pipeflow as pf

pytestmark = pytest.mark.filterwarnings("ignore::pipeflow.PipeflowWarning")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chains")

    @functools.cache
    def files(suffix, count):
        paths = [folder / f"{count}-{part}.{suffix}" for part in range(2)]
        for path, part in zip(paths, (range(count // 3), range(count // 3, count)), strict=True):
            made = [row(x) for x in part]
            if suffix == "jsonl":
                path.write_text("".join(json.dumps(r) + "\n" for r in made))
            else:
                schema = pa.schema({"x": pa.int64(), "seq": pa.list_(pa.int64())})
                pq.write_table(pa.Table.from_pylist(made, schema), path, row_group_size=7)
        return paths

    return {
        "arrays": lambda count: pf.NumpySlicesDataset(table(count)),
        "getitem": lambda count: pf.GeneratorDataset([row(x) for x in range(count)]),
        "generator": lambda count: pf.GeneratorDataset(lambda: map(row, range(count))),
        "parquet": lambda count: pf.ParquetDataset(files("parquet", count), streaming=True),
        "json": lambda count: pf.JSONDataset(files("jsonl", count), streaming=True),
    }


def steps_of(operators):
    return st.tuples(st.sampled_from(sorted(operators)), st.integers(1, 5))


def allowed(steps):
    names = [name for name, _ in steps]
    return [step for at, step in enumerate(steps) if not (step[0] in NEED_FIXED_ROWS and RANDOM & set(names[:at]))]


sources = st.tuples(st.sampled_from(["arrays", "getitem", "generator", "parquet", "json"]), st.integers(0, 45))
row_steps = st.lists(steps_of(ROW_OPERATORS), max_size=5).map(allowed)
chains = st.tuples(row_steps, st.lists(steps_of(BATCHINGS), max_size=1)).map(lambda parts: parts[0] + parts[1])
batched_chains = st.tuples(row_steps, steps_of(BATCHINGS)).map(lambda parts: [*parts[0], parts[1]])
tunings = st.fixed_dictionaries(
    {
        "planned_rows": st.sampled_from([1, 3, 16, 4096]),
        "task_bytes": st.sampled_from([1, 100, 2**20]),
        "caller_rows": st.sampled_from([1, 5, 512]),
        "worker_rows": st.sampled_from([1, 4, 64]),
        "fuse": st.booleans(),
    }
)
threads = st.sampled_from([{}, {"num_parallel_workers": 1}, {"num_parallel_workers": 3}])


def build(source, start, steps, workers):
    data = source[start[0]](start[1])
    for name, n in steps:
        data = (ROW_OPERATORS | BATCHINGS)[name](n, workers)[0](data)
    return data


def two_epochs(data):
    with data.create_dict_iterator(seed=5) as iterator:
        return rows(iterator), rows(iterator)


@settings(max_examples=2 * settings().max_examples)
@given(start=sources, steps=chains, tuning=tunings, workers=threads)
def test_each_operator_equals_its_plain_python(source, start, steps, tuning, workers):
    before = [row(x) for x in range(start[1])]
    with tuned(**tuning):
        assert rows(build(source, start, [], workers)) == before
        for done, (name, n) in enumerate(steps, 1):
            data, expected = build(source, start, steps[:done], workers), (ROW_OPERATORS | BATCHINGS)[name](n, {})[1]
            after = rows(data, seed=5)
            if name in DRAW_ANEW and RANDOM & {name for name, _ in steps[:done]}:
                pass
            elif name == "mix" or not isinstance(expected, Same):
                assert expected.check(before, after) or (name == "mix" and RANDOM & {s[0] for s in steps[: done - 1]})
            else:
                assert after == expected.model(before), name
            assert data._passes.length(data._node) in (None, len(after))
            before = after


@given(start=sources, steps=chains, tuning=tunings, workers=threads)
def test_threads_chunk_sizes_and_fusion_change_nothing(source, start, steps, tuning, workers):
    expected = two_epochs(build(source, start, steps, {}))
    with tuned(**tuning):
        assert two_epochs(build(source, start, steps, workers)) == expected


@settings(max_examples=settings().max_examples // 4)
@given(start=sources, steps=chains, tuning=tunings)
def test_processes_change_nothing(source, start, steps, tuning):
    steps = [("map at random", 1), *allowed([("map at random", 1), *steps])[1:]]
    expected = two_epochs(build(source, start, steps, {}))
    with tuned(**tuning):
        assert two_epochs(build(source, start, steps, PROCESSES)) == expected


@settings(max_examples=2 * settings().max_examples)
@given(
    start=sources, steps=chains, legs=st.lists(st.tuples(st.integers(0, 12), tunings, threads), min_size=2, max_size=4)
)
def test_a_run_that_is_stopped_and_resumed_again_and_again_equals_the_unbroken_one(source, start, steps, legs):
    first, second = two_epochs(build(source, start, steps, {}))
    delivered, state = [], None
    for leg, (count, tuning, workers) in enumerate(legs, 1):
        with tuned(**tuning), build(source, start, steps, workers).create_dict_iterator(seed=5) as iterator:
            if state:
                iterator.load_state_dict(state)
            delivered += [plain(next(iterator)) for _ in range(min(count, len(first) - len(delivered)))]
            state = through_json(iterator)
            if leg == len(legs):
                assert (delivered + rows(iterator), rows(iterator)) == (first, second)


@given(
    start=sources,
    steps=batched_chains,
    tuning=tunings,
    sizes=st.lists(st.integers(1, 5), min_size=2, max_size=2),
    rounds=st.integers(0, 6),
)
def test_ranks_share_every_row_once_in_equal_steps_also_when_their_number_changes(
    source, start, steps, tuning, sizes, rounds
):
    steps = [step for step in steps if step[0] != "shard" and step != ("padded_batch", 3)]
    if not steps or steps[-1][0] not in BATCHINGS:
        steps.append(("batch", 3))
    whole = rows(build(source, start, steps, {}), seed=5)
    left, batches_left, state = flat(batch["x"] for batch in whole), len(whole), None
    for size, limit in zip(sizes, (rounds, None), strict=True):
        ranks = [build(source, start, steps, {}).shard(size, rank).create_dict_iterator(seed=5) for rank in range(size)]
        for rank in ranks if state else ():
            rank.load_state_dict(state)
        steps_each = -(-batches_left // size)
        with tuned(**tuning):
            if steps_each * size > len(left):
                with pytest.raises(ValueError, match="too few rows"):
                    rows(ranks[0])
                return
            count = steps_each if limit is None else min(limit, steps_each)
            got = [[plain(next(rank))["x"] for _ in range(count)] for rank in ranks]
            assert limit is not None or not any(map(rows, ranks))
        assert all(flat(got))
        for x in flat(flat(got)):
            left.remove(x)
        batches_left, state = (steps_each - count) * size, through_json(ranks[-1])
        if limit is not None:  # the batches that the first ranks split stay split only once they began on them
            alone = build(source, start, steps, {}).shard(1, 0).create_dict_iterator()
            alone.load_state_dict(state)
            batches_left = len(rows(alone))
    assert left == []
