"""Cost as the work grows. Every figure comes from a process of its own: python -m bench.growth CASE [ARGUMENT...]."""

import gc
import importlib
import itertools
import json
import statistics
import sys
import threading
import time

import psutil

from bench.compare import in_process, prepared, print_medians
from bench.measure import peak_megabytes, rows_per_second
from bench.peers import WORK, Rows


def timed(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def rate(data, seconds=3, **options):
    iterator = data.create_tuple_iterator(**options)
    return rows_per_second(lambda: iterator, seconds)


def first_batch(rows):
    import torch  # noqa: F401

    import pipeflow as pf

    before = peak_megabytes()
    seconds = timed(lambda: next(iter(pf.RangeDataset(int(float(rows))).shuffle().batch(256))))
    return {"ms": seconds * 1e3, "MB": peak_megabytes() - before}


def start_up():
    seconds = timed(lambda: __import__("pipeflow"))
    data = sys.modules["pipeflow"].RangeDataset(2).map(lambda x: x, None, None, 2, python_multiprocessing=True)
    workers = timed(lambda: list(data.create_dict_iterator(output_numpy=True)))
    return {"import s": seconds, "2 workers s": workers, "torch imported": "torch" in sys.modules}


def _files(name, scale):
    workload, folder = prepared(name), WORK / "inputs" / name
    if int(scale) > 1:
        folder = folder.with_name(f"{name}-x{scale}")
        if not folder.exists():
            folder.mkdir()
            workload.prepare(folder, {"parquet": 100_000, "csv": 500_000}[name] * int(scale))
    return workload.chain(folder)


def stream(name, scale):
    data, rows = _files(name, scale), []
    next(iter(data))
    seconds = timed(lambda: rows.append(sum(len(batch["id"]) for batch in data)))
    return {"ns a row": seconds / rows[0] * 1e9, "peak MB": peak_megabytes()}


def in_memory(name, scale):
    """The workload of this name, with more rows."""
    workload, folder = importlib.import_module(f"bench.workloads.{name}"), WORK / "inputs" / f"{name}-x{scale}"
    sys.modules[workload.prepare.__module__].COUNT *= int(scale)
    if not folder.exists():
        folder.mkdir(parents=True)
        workload.prepare(folder)
    return {"ns a row": 1e9 / rows_per_second(workload.pipeflow(folder))}


def resume(name):
    import pipeflow as pf

    def to_first_batch(state):
        iterator = data.create_dict_iterator()
        return timed(lambda: (state and iterator.load_state_dict(state), next(iterator), iterator.close()))

    data = pf.RangeDataset(10**7).shuffle().batch(256) if name == "indexed" else _files(name, 1)
    iterator = data.create_dict_iterator()
    for _ in itertools.islice(iterator, data.get_dataset_size() * 9 // 10):
        pass
    fresh, resumed = (statistics.median(to_first_batch(s) for _ in range(15)) for s in (None, iterator.state_dict()))
    return {"new epoch ms": fresh * 1e3, "at 90% ms": resumed * 1e3, "ratio": resumed / fresh}


def large_source(kind, processes):
    """Over all processes, with shared pages counted once, less what the same processes hold for a tiny source."""
    import numpy as np

    import pipeflow as pf

    def running(array):
        count = int(processes) or None
        if kind == "slices":
            data = pf.NumpySlicesDataset(array).map(np.sum, None, None, count, python_multiprocessing=True)
        else:
            data = pf.GeneratorDataset(Rows(len(array), lambda row: array[row].sum()), num_parallel_workers=count)
        list(data.shuffle().batch(64).create_dict_iterator(output_numpy=True))
        return data, sum(
            p.memory_full_info().pss for p in [psutil.Process(), *psutil.Process().children(recursive=True)]
        ) / 1e6

    small, interpreters = running(np.ones((1024, 8), np.float32))
    del small
    gc.collect()
    time.sleep(0.5)
    array = np.ones((50_000, 10_000), np.float32)
    if kind == "memmap":
        np.save(WORK / "large.npy", array)
        array = np.load(WORK / "large.npy", "r")
    _, total = running(array)
    (WORK / "large.npy").unlink(missing_ok=True)
    return {"MB": total - interpreters}


def rank(size, where):
    import pipeflow as pf

    calls, size = itertools.count(), int(size)
    rows = pf.RangeDataset(10**7).map(lambda x: (next(calls), x)[1]).shuffle()
    data = rows.batch(64).shard(size, 1) if where == "last" else rows.shard(size, 1).batch(64)
    with data._passes.looking(data._node, needs=frozenset()) as context:  # it needs no column, so no step runs
        planning = timed(lambda: sum(1 for _ in context.open()))
    delivered = sum(len(batch["index"]) for batch in data)
    return {"rows delivered": delivered, "rows mapped": next(calls), "planning s": planning}


def dask():
    from distributed import Client, LocalCluster

    import pipeflow as pf

    def five_milliseconds(number):
        end = time.thread_time() + 0.005
        while time.thread_time() < end:
            pass
        return number

    data = pf.RangeDataset(10**6).map(five_milliseconds, None, None, 2, python_multiprocessing=True).batch(32)
    local = rate(data.take(10**5), 15)
    time.sleep(1.5)
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(host="127.0.0.1", processes=True, **options) as cluster, Client(cluster) as client:
        list(data.take(4).create_dict_iterator(executor=client))
        on_dask = rate(data, 15, executor=client)
    return {"local rows/s": local, "Dask rows/s": on_dask, "share": on_dask / local}


def epochs():
    import numpy as np

    import pipeflow as pf

    data = pf.NumpySlicesDataset(np.ones((2000, 16, 16, 3), np.uint8)).shuffle().map(pf.vision.RandomResizedCrop(8))
    data, seen = data.map(np.sqrt, None, None, 2, python_multiprocessing=True).batch(64).prefetch(), {}
    for epoch in range(1, 201):
        for _ in data:
            pass
        if epoch in (20, 200):
            time.sleep(0.3)
            seen |= {
                f"MB at {epoch}": psutil.Process().memory_info().rss / 1e6,
                f"threads at {epoch}": threading.active_count(),
            }
            seen[f"descriptors at {epoch}"] = psutil.Process().num_fds()
    return seen


def pack_fill():
    import numpy as np

    import pipeflow as pf
    from bench import inputs
    from bench.workloads import bucketed

    sequences = [np.ones(size, np.int32) for size in inputs.lengths(bucketed.COUNT, bucketed.MEAN_LENGTH)]
    rows = pf.NumpySlicesDataset({"ids": sequences}).shuffle().pack("ids", 2048, split=False)
    return {"filled": float(np.mean([row["ids"].float().mean() for row in rows]))}


def stats_cost():
    """Counting is always on, so this takes it out of the engine for every other epoch of the fastest workload."""
    from unittest import mock

    import numpy as np

    import pipeflow as pf
    from pipeflow.plan.protocol import task
    from pipeflow.runtime import meter

    def nothing(*_):
        pass

    def epoch():
        return timed(lambda: sum(1 for _ in data))

    def epoch_uncounted():
        silent = {"add": nothing, "spent": nothing, "timed": lambda self, node_id, chunks, counter: chunks}
        with mock.patch.multiple(meter.Meter, **silent), mock.patch.object(task.Task, "count", nothing):
            return epoch()

    data = pf.NumpySlicesDataset(np.ones((10**6, 32), np.float32)).shuffle().batch(256)
    return {"share": statistics.median(epoch() / epoch_uncounted() for _ in range(60)) - 1}


IN_MEMORY = ["arrays", "getitem", "padded", "bucketed", "click_log", "small_images", "python_map"]
CASES = [
    *(("first_batch", rows) for rows in ("1e8", "1e12")),
    ("start_up",),
    *(("stream", name, scale) for name in ("parquet", "csv") for scale in (1, 10)),
    *(("in_memory", name, scale) for name in IN_MEMORY for scale in (1, 10)),
    *(("resume", name) for name in ("indexed", "parquet", "csv")),
    *(("large_source", kind, processes) for kind in ("slices", "memmap", "getitem") for processes in (0, 4)),
    *(("rank", size, where) for size in (8, 1024) for where in ("last", "early")),
    ("dask",),
    ("epochs",),
    ("pack_fill",),
    ("stats_cost",),
]


def main(words):
    for case in (case for case in CASES if not words or case[0] in words):
        if case[0] == "stream":
            _files(*case[1:])  # writing them must not count towards the peak
        repeats = 3 if case[0] in ("first_batch", "start_up", "stream", "in_memory") else 1
        print_medians(case, [in_process("bench.growth", *case) for _ in range(repeats)])


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
