"""One measurement, in a process of its own: python -m bench.measure WORKLOAD SYSTEM SETTINGS [check]."""

import importlib
import importlib.metadata
import json
import os
import signal
import sys
import time

import numpy as np
import psutil

from bench.peers import DISTRIBUTIONS, WORK

SECONDS = 3
LONGEST_EPOCH = 4


def rows_per_second(epoch, seconds=SECONDS, count=lambda batch: len(batch[0]), finish=lambda: None):
    """Skips the first batch, then runs epochs back to back, their start-up included."""
    rows, started = 0, None
    while True:
        for batch in epoch():
            if started is None:
                started = time.perf_counter()
                continue
            rows += count(batch)
            if time.perf_counter() - started > seconds:
                finish()
                return rows / (time.perf_counter() - started)


def batches_per_second(batches, seconds):
    """Of whole epochs, start-up included, where one takes less than `LONGEST_EPOCH`.

    A short run that stops in the middle of an epoch pays for batches that were made ahead and never counted.
    """
    count, started = 0, time.perf_counter()
    while time.perf_counter() - started < seconds:
        for _ in batches:
            count += 1
            if time.perf_counter() - started > LONGEST_EPOCH:
                break
    return count / (time.perf_counter() - started)


def peak_megabytes():
    """The most that this process has held, and what its workers now hold of their own."""
    with open("/proc/self/status") as status:
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024
    return (peak + sum(child.memory_full_info().uss for child in psutil.Process().children(recursive=True))) / 1e6


def summary(epoch):
    """Of one epoch: what must be the same for all systems, whatever the order and the padding."""
    rows = ids = total = 0
    for numbers, values in epoch():
        rows, ids = rows + len(numbers), ids + _sum(numbers)
        total += sum(map(_sum, values)) if isinstance(values, list) else _sum(values)
    return [rows, ids, total]


def _sum(values):
    return float(np.asarray(values.cpu() if hasattr(values, "is_cuda") else values).sum(dtype=np.float64))


def main(name, system, settings, check=None):
    workload = importlib.import_module(f"bench.workloads.{name}")
    epoch = getattr(workload, system)(WORK / "inputs" / name, **json.loads(settings))
    if check:
        result = {"summary": summary(epoch)}
    else:
        result = {"rate": rows_per_second(epoch, finish=getattr(workload, "finish", lambda: None))}
        result["megabytes"] = peak_megabytes()
    try:
        result["version"] = importlib.metadata.version(DISTRIBUTIONS[system])
    except importlib.metadata.PackageNotFoundError:
        result["version"] = "this checkout"
    print("\n" + json.dumps(result), flush=True)
    if os.getpgid(0) == os.getpid():
        os.killpg(0, signal.SIGKILL)  # some peers take long to stop in the middle of an epoch


if __name__ == "__main__":
    main(*sys.argv[1:])
