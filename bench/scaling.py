"""What two cores can show of many: python -m bench.scaling CASE [ARGUMENT...]."""

import json
import sys
import time

import psutil

from bench.compare import in_process, prepared, print_medians
from bench.peers import WORK, Rows

STEP_SECONDS, EPOCHS = 0.01, 4


def _waiting_row(index):
    import torch

    time.sleep(STEP_SECONDS)
    return torch.full((4,), index)


def processes(count):
    """The memory is that of the workers and their template."""
    import torch  # noqa: F401

    import pipeflow as pf

    count, started = int(count), time.perf_counter()
    data = pf.GeneratorDataset(Rows(10**6, _waiting_row), ["x"], num_parallel_workers=count)
    batches = iter(data.batch(32))
    next(batches)
    first = time.perf_counter() - started
    _batches_in(batches, 3)
    share = 32 * _batches_in(batches, 15) / 15 / (count / STEP_SECONDS)
    memory = sum(child.memory_full_info().pss for child in psutil.Process().children(recursive=True))
    return {"first batch s": first, "workers MB": memory / 1e6, "share of the ideal rate": share}


def _batches_in(batches, seconds):
    count, end = 0, time.perf_counter() + seconds
    while next(batches) and time.perf_counter() < end:
        count += 1
    return count


def _built_in_chain(name):
    import pyarrow.parquet as pq

    import pipeflow as pf

    workload = prepared(source := "parquet" if name == "json" else name)
    folder = WORK / "inputs" / source
    if name == "arrays":
        return pf.NumpySlicesDataset(workload.load(folder)).shuffle().batch(256)
    if name != "json":
        return workload.chain(folder)
    if not (path := folder / "rows.jsonl").exists():
        path.write_text("".join(json.dumps(row) + "\n" for row in pq.read_table(folder / "0.parquet").to_pylist()))
    return pf.JSONDataset(path, streaming=True).shuffle(20_000).padded_batch(128)


def waiting(name, epoch_batches):
    """The time outside a 10 ms step, after the first batch. Short epochs show the cost of starting one."""
    batches, steps, stepping, started = _built_in_chain(name).take(int(epoch_batches)).create_dict_iterator(), 0, 0, 0
    while steps < 1000:
        for _ in batches:
            before = time.perf_counter()
            started = started or before
            time.sleep(STEP_SECONDS)
            steps, stepping = steps + 1, stepping + time.perf_counter() - before
    return {"share": 1 - stepping / (time.perf_counter() - started)}


def main_process(name):
    """CPU time for each batch, and for an epoch's start. With threads as workers, only the calling thread counts.

    The main process becomes the limit once the workers' time for a batch, shared out among them, is as short.
    """
    epoch = prepared(name).pipeflow(WORK / "inputs" / name)
    clock = time.thread_time if name == "jpeg" else time.process_time
    sum(1 for _ in epoch())
    before, count, starting, own = _cpu_seconds(), 0, 0.0, 0.0
    for _ in range(EPOCHS):
        batches, started = epoch(), clock()
        next(batches)
        under_way = clock()
        count += sum(1 for _ in batches)
        starting, own = starting + under_way - started, own + clock() - under_way
    own, workers = own / count, (_cpu_seconds() - before - own - starting) / (count + EPOCHS)
    figures = {"main ms": own * 1e3, "workers ms": workers * 1e3, "limit in workers": workers / own}
    return figures | {"start ms": starting / EPOCHS * 1e3}


def _cpu_seconds():
    return sum(sum(own.cpu_times()[:2]) for own in [psutil.Process(), *psutil.Process().children(recursive=True)])


CASES = [
    ("processes", 32),
    *(("waiting", name, size) for name in ("arrays", "parquet", "json", "csv") for size in (1000, 100)),
    *(("main_process", name) for name in ("jpeg", "own_dataset")),
]


def main(words):
    for case in (case for case in CASES if not words or case[0] in words):
        print_medians(case, [in_process("bench.scaling", *case)])


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
