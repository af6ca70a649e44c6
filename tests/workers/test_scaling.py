"""Usable cores, "auto", late tasks and the template process."""

import os
import random
import sys
import threading
import time

import numpy as np
import psutil
import pytest
from helpers import PROCESSES, numbers, raises, run_script, values

from pipeflow import resources
from pipeflow.runtime.autotune import Autotuner, Sample

linux = pytest.mark.skipif(sys.platform != "linux", reason="other systems have no template and no control groups")


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Writes the files of control groups on a machine with 64 cores."""

    def write(own, files):
        for name, text in {"own": own, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        resources._quota.cache_clear()

    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("LOCAL_WORLD_SIZE", raising=False)
    yield write
    resources._quota.cache_clear()


@pytest.mark.parametrize(
    ("own", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/pod/job", {"pod/cpu.max": "800000 100000", "pod/job/cpu.max": "max 100000"}, 8),
        ("3:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 1),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_usable_cores_follow_the_quota_and_are_shared_by_ranks(container, monkeypatch, own, files, cores):
    container(own, files)
    assert resources.usable_cores() == cores
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert resources.usable_cores() == max(1, cores // 4)


def test_available_memory_follows_the_limit_and_leaves_out_cached_files(container):
    container("0::/", {"memory.max": "10000", "memory.stat": "anon 3000\nfile 6000\nshmem 1000"})
    assert resources.available_bytes() == 6000


def simulated(cores, row_at, seconds=30, most=256, step=0.0):
    """The widths over time. `row_at` gives a row's waiting and computing, and `step` is the loop's time for one."""
    tuner, now, widths, noise = Autotuner(min(cores, 4), cores, lambda: most), 0.0, [], random.Random(0)
    while now < seconds:
        waiting, computing = row_at(now, tuner.width)
        row = max(waiting + computing, computing * tuner.width / cores) * noise.uniform(0.85, 1.15)
        now += max(step, row / tuner.width)
        tuner.waited(max(0.0, row / tuner.width - step))
        tuner.record(Sample(1, row, computing), tuner.width, now)
        widths.append((now, tuner.width))
    return lambda start, stop=seconds: {width for when, width in widths if start < when < stop}


@pytest.mark.parametrize("cores", [2, 16, 200])
def test_auto_settles_on_the_cores_for_work_that_computes(cores):
    assert simulated(cores, lambda *_: (0, 0.02), 10)(3) == {cores}


def test_auto_goes_far_beyond_the_cores_for_work_that_waits_but_keeps_within_its_limit():
    assert simulated(2, lambda *_: (0.05, 1e-4), most=100)(3) == {100}


def test_auto_stops_where_a_server_is_full():
    (width,) = simulated(2, lambda _, width: (0.02 * max(1, width / 30), 1e-5))(3)
    assert 30 <= width <= 60


def test_auto_adds_no_workers_that_the_loop_does_not_need():
    assert simulated(64, lambda *_: (0, 0.02), step=0.01)(0) == {4}


def test_auto_is_not_misled_by_a_moment_of_slow_rows():
    assert simulated(2, lambda now, _: (0.1 if 5 < now < 5.14 else 0.002, 1e-5), 8, most=32)(3) == {32}


def test_auto_follows_a_change_of_the_work():
    widths = simulated(4, lambda now, _: (0.02, 1e-4) if now < 5 else (0, 0.01))
    assert min(widths(3, 5)) > 64 and widths(20) == {4}


@pytest.mark.parametrize("processes", [False, True])
def test_auto_changes_no_result(processes):
    def draw(x):
        import pipeflow as pf

        time.sleep(0.002)
        return [x, pf.rng().integers(2**62)]

    def result(count):
        data = numbers(1500).shuffle().map(draw, num_parallel_workers=count, python_multiprocessing=processes)
        return values(data.batch(7), seed=3)

    assert result("auto") == result(8)


def test_other_words_than_auto_are_refused():
    with raises((TypeError, ValueError), "num_parallel_workers", "auto"):
        numbers(1).map(abs, num_parallel_workers="many")


def test_other_workers_go_on_past_a_late_task():
    far_ahead = threading.Event()

    def wait_at_first(x):
        time.sleep(0.03)  # so that each task has one row
        if x == 40:
            far_ahead.set()
        return far_ahead.wait(20) if x == 12 else True

    assert all(values(numbers(60).map(wait_at_first, num_parallel_workers=2)))


@linux
def test_workers_are_forked_from_one_template_and_share_what_it_unpickled():
    table = {str(number): np.full(100, number) for number in range(30_000)}

    def look_up(x):
        time.sleep(0.02)
        return [table[str(x)][0], os.getpid(), os.getppid()]

    data = numbers(64).map(look_up, num_parallel_workers=4, python_multiprocessing=True)
    found, pids, parents = zip(*values(data), strict=True)
    (template,) = set(parents)
    assert found == tuple(range(64)) and len(set(pids)) > 1 and psutil.Process(template).ppid() == os.getpid()
    assert max(map(resources.private_bytes, set(pids))) < 20e6 < psutil.Process(template).memory_info().rss


@linux
def test_a_module_whose_import_starts_a_thread_is_imported_by_each_worker(tmp_path):
    (tmp_path / "service.py").write_text(
        "from concurrent.futures import ThreadPoolExecutor\n"
        "pool = ThreadPoolExecutor(1)\n"
        "pool.submit(int).result()\n"
        "def negate(x): return pool.submit(lambda: -x).result(10)\n"
    )
    code = f"""
        import pipeflow as pf, service
        data = pf.RangeDataset(6).map(service.negate, **{PROCESSES}).batch(6)
        print(next(data.create_tuple_iterator(output_numpy=True))[0].tolist())
    """
    assert "[0, -1, -2, -3, -4, -5]" in str(run_script(tmp_path, code))


@linux
def test_workers_do_not_share_the_position_in_a_file_that_a_module_opened(tmp_path):
    (tmp_path / "bytes").write_bytes(bytes(range(100)))
    (tmp_path / "reader.py").write_text(
        f"import time\nfile = open({str(tmp_path / 'bytes')!r}, 'rb', buffering=0)\n"
        "def read(x):\n    file.seek(x)\n    time.sleep(0.005)\n    return file.read(1)[0]\n"
    )
    code = f"""
        import pipeflow as pf, reader
        data = pf.RangeDataset(100).map(reader.read, **{PROCESSES}).batch(100)
        print(next(data.create_tuple_iterator(output_numpy=True))[0].tolist())
    """
    assert str(list(range(100))) in str(run_script(tmp_path, code))
