"""Writes `states.json`. It must run under the release, commit 9a0dc10, and never under later code:

mkdir release && git archive 9a0dc10 | tar -x -C release
PYTHONPATH=release python tests/released/record.py
"""

import contextlib
import itertools
import json
import tempfile
from pathlib import Path
from unittest import mock

import cases
import pyarrow as pa
import pyarrow.parquet as pq


@contextlib.contextmanager
def byte_limit(limit):
    """Only the release has these modules, so this fails under any other code."""
    with (
        mock.patch("pipeflow.ops.shuffle.DEFAULT_BYTES", limit),
        mock.patch("pipeflow.ops.streamed_files.DEFAULT_BYTES", limit),
    ):
        yield


def iterator_of(data):
    return data.create_dict_iterator(seed=cases.SEED)


def state_after(data, count):
    with iterator_of(data) as iterator:
        list(itertools.islice(iterator, count))
        return iterator.state_dict()


def record(name, folder):
    """Each rank's first epoch, and states: the first rank's a third into it, and the last rank's before its end."""
    passes = [iterator_of(data) for data in cases.ranks_of(name, folder)]
    epochs = [[list(iterator) for iterator in passes] for _ in range(2)]
    first, second = (cases.contents(itertools.chain(*epoch)) for epoch in epochs)
    assert (first == second) != (name in cases.DRAWS_OTHER_ROWS), name
    batches, last = [cases.digests(share) for share in epochs[0]], len(passes) - 1
    stops = [(0, max(1, len(batches[0]) // 3)), (last, len(batches[last]) - (1 if last else 3))]
    states = [
        {"rank": rank, "after": count, "state": state_after(cases.ranks_of(name, folder)[rank], count)}
        for rank, count in stops
    ]
    return {"batches": [" ".join(share) for share in batches], "contents": second, "states": states}


def main():
    for number, part in enumerate(cases.PARTS):
        if not (path := cases.HERE / f"{number}.parquet").exists():
            pq.write_table(pa.Table.from_pylist([cases.record(x) for x in part]), path, row_group_size=25)
    recorded = {}
    with tempfile.TemporaryDirectory() as name:
        cases.write_files(folder := Path(name))
        for case in cases.CASES:
            with byte_limit(2**28):
                recorded[case] = unscaled = record(case, folder)
            if case in cases.BY_BYTES:
                with byte_limit(cases.BUFFER_BYTES):
                    recorded[case] = record(case, folder)
                assert recorded[case]["batches"] != unscaled["batches"], f"the byte limit does not bite in {case}"
    recorded["photos"] = {"state": state_after(cases.photos(), 1)}
    lines = [f"{json.dumps(case)}: {json.dumps(entry, separators=(',', ':'))}" for case, entry in recorded.items()]
    (cases.HERE / "states.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
