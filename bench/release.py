"""The workloads on this checkout and on the release, in short turns, so that a drifting machine slows both alike."""

import importlib
import io
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time

from bench import compare, workloads
from bench.peers import WORK

RELEASE, TURNS, TURN_SECONDS = "9a0dc10", 15, 0.5
ROOT = WORK.parents[1]


def turn(epoch):
    """Rows a second, over whole epochs unless one takes several times a turn."""
    rows, started = 0, time.perf_counter()
    while time.perf_counter() - started < TURN_SECONDS:
        for batch in epoch():
            rows += len(batch[0])
            if time.perf_counter() - started > 2 * TURN_SECONDS:
                break
    return rows / (time.perf_counter() - started)


def serve(name):
    epoch = importlib.import_module(f"bench.workloads.{name}").pipeflow(WORK / "inputs" / name)
    for _ in sys.stdin:
        rate = turn(epoch)
        time.sleep(0.1)  # for the tasks that were still under way
        print(rate, flush=True)


def rate_of(server):
    print(file=server.stdin, flush=True)
    return float(server.stdout.readline())


def server(package, name):
    """With -P, `pipeflow` comes from the first folder of PYTHONPATH that has one."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(package), str(ROOT)])}
    command = [sys.executable, "-P", "-m", "bench.release", name]
    return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def main(words):
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE, "pipeflow"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        for name in words or [name for name in workloads.names() if name != "gpu_feed"]:
            compare.prepared(name)
            with server(folder, name) as old, server(ROOT, name) as new:
                ratios = [rate_of(new) / rate_of(old) for _ in range(TURNS + 1)][1:]
            low, median, high = statistics.quantiles(ratios, n=4)
            print(f"{name}: {median:.2f} of the release's speed (quartiles {low:.2f} to {high:.2f})", flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
