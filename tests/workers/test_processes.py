import concurrent.futures
import dataclasses
import multiprocessing
import os
import random
import sys
import threading
import traceback

import numpy as np
import psutil
import pytest
import torch
from helpers import PROCESSES, flat, numbers, raises, rows, stream, through_json, values

import pipeflow as pf


def on(count):
    return {"num_parallel_workers": count, "python_multiprocessing": True}


@pytest.mark.parametrize("batched", [False, True])
def test_global_generators_never_repeat_ignore_the_number_of_processes_and_resume(batched):
    def draw(_):
        import torch  # after the worker has seeded what it had imported

        return [random.getrandbits(62), np.random.randint(2**62), torch.randint(2**62, ()).item()]

    def iterator(count):
        data = numbers(24).map(draw, **on(count))
        return (data.batch(3) if batched else data).create_dict_iterator(seed=1)

    whole, broken = iterator(1), iterator(2)
    first, second = values(whole), values(whole)
    assert len(set(np.ravel(first + second))) == 144
    for _ in range(5):
        next(broken)
    broken.load_state_dict(through_json(broken))
    assert (values(broken), values(broken)) == (first[5:], second)


def test_a_changed_source_is_sent_again_and_a_worker_cannot_change_it():
    class Table:
        def __init__(self):
            self.data = np.zeros((4, 10_000))

        def __len__(self):
            return 4

        def __getitem__(self, row):
            self.data[row, 1] = 5
            return self.data[row, 0], os.getpid()

    table, pids = Table(), set()
    data = pf.GeneratorDataset(table, ["x", "pid"], num_parallel_workers=2)
    for value in (1, 1, 2):
        table.data[:, 0] = value
        got = rows(data)
        assert [row["x"] for row in got] == [value] * 4
        pids |= {row["pid"] for row in got}
    assert len(pids) == 2 and os.getpid() not in pids and not table.data[:, 1].any()


@pytest.mark.parametrize("mapped", [False, True])
def test_workers_hold_no_copy_of_a_large_source(mapped, tmp_path):
    array = np.ones((512, 2**15))
    if mapped:
        np.save(tmp_path / "large.npy", array)
        array = np.load(tmp_path / "large.npy", "r")[:, 1:]

    def own_memory(row):
        with open("/proc/self/status") as status:
            return array[row].sum(), next(int(line.split()[1]) for line in status if "RssAnon" in line) * 1024

    got = rows(numbers(512).map(own_memory, "x", ["x", "bytes"], **PROCESSES))
    assert {row["x"] for row in got} == {array.shape[1]} and max(row["bytes"] for row in got) < array.nbytes / 2


def test_local_classes_come_back_as_themselves_and_keep_their_methods():
    seen = []

    @dataclasses.dataclass
    class Box:
        value: int

        def note(self):
            seen.append(self.value.tolist())

    class RefusedError(Exception):
        def __init__(self, row, why):
            super().__init__(f"row {row} is {why}")
            self.row = row

    def box(x):
        if x == 2:
            raise RefusedError(int(x), "bad")
        return Box(x)

    with raises(RefusedError, "row 2 is bad", "map(box), at row 2") as caught:
        for batch in numbers(4).map(box, **PROCESSES).batch(2):
            batch["x"].note()
    assert seen == [[0, 1]] and caught.value.row == 2
    assert "raise RefusedError" in "".join(traceback.format_exception(caught.value))


def test_what_cannot_be_pickled_is_named_with_the_way_out():
    lock = threading.Lock()
    with raises(TypeError, "lock", "map(<lambda>)", "per_worker"):
        rows(numbers(2).map(lambda x: lock.locked(), **PROCESSES))
    with raises(TypeError, "lock", "row 0"):
        rows(numbers(2).map(lambda x: threading.Lock(), **PROCESSES))


@pytest.mark.parametrize("processes", [False, True])
def test_setup_runs_once_in_each_worker_however_many_passes_there_are(processes, tmp_path):
    def log(word):
        with open(tmp_path / f"{os.getpid()}-{threading.get_ident()}", "a") as file:
            file.write(f"{word} ")

    def init(worker_id):
        log(worker_id)

    data = numbers(200).map(pf.per_worker(lambda: log("built") or abs), None, None, 2, python_multiprocessing=processes)
    for _ in range(3):
        assert values(data, worker_init_fn=init) == list(range(200))
    logs = sorted(path.read_text() for path in tmp_path.iterdir())
    assert logs and logs == sorted(set(logs) & {"0 built ", "1 built "})


def test_workers_import_torch_only_for_code_that_needs_it():
    data = numbers(4).map(lambda x: "torch" in sys.modules, **PROCESSES).batch(2)
    assert flat(values(data)) == [False] * 4
    halves = numbers(2).map(lambda x: torch.full((5000,), int(x), dtype=torch.bfloat16), **PROCESSES).batch(2)
    assert [(batch["x"].dtype, batch["x"][:, -1].tolist()) for batch in halves] == [(torch.bfloat16, [0, 1])]


def test_one_array_returned_for_many_rows_is_delivered_as_many():
    constant = np.zeros(20_000)
    kept = list(numbers(40).map(lambda x: constant, **PROCESSES))
    assert [row["x"].add_(1)[0].item() for row in kept] == [1] * 40


def test_two_iterators_share_the_workers_of_one_dataset():
    data, earlier = (
        numbers(300).map(lambda x: x * 2, **PROCESSES).batch(7),
        set(psutil.Process().children(recursive=True)),
    )
    assert all(torch.equal(one["x"], other["x"]) for one, other in zip(data, data, strict=True))
    assert len(set(psutil.Process().children(recursive=True)) - earlier) == 3  # with the template


def noisy():
    return stream(60).shuffle(20).map(lambda x: x + pf.rng().random() + np.random.rand(), **PROCESSES).batch(4)


def test_any_executor_gives_the_same_batches_and_is_left_running():
    with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        assert rows(noisy(), seed=1, executor=executor) == rows(noisy(), seed=1)
        assert executor.submit(abs, -1).result() == 1
    state = np.random.get_state()[1].copy()
    with concurrent.futures.ThreadPoolExecutor(2) as executor:
        assert values(numbers(9).map(lambda x: os.getpid(), **PROCESSES), executor=executor) == [os.getpid()] * 9
    assert (np.random.get_state()[1] == state).all()


def test_dask_gives_the_same_batches_gets_a_source_once_and_survives_a_lost_worker(tmp_path):
    from distributed import Client, LocalCluster

    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(host="127.0.0.1", processes=True, **options) as cluster, Client(cluster) as client:
        assert rows(noisy(), seed=1, executor=client) == rows(noisy(), seed=1)
        table, in_flight, got = np.arange(2**21), [], []

        def look_up(x):
            if x == 700 and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os._exit(1)
            return table[x]

        sent = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        for batch in numbers(2000).map(look_up, **PROCESSES).map(abs).batch(10).create_dict_iterator(executor=client):
            got += batch["x"].tolist()
            in_flight.append(len(client.futures))
        sent = psutil.net_io_counters(pernic=True)["lo"].bytes_sent - sent
        assert got == list(range(2000)) and (tmp_path / "died").exists()
        assert max(in_flight) < 16 and sent < 12 * table.nbytes  # over 30 tasks
        with raises(ZeroDivisionError, "row 3"):
            rows(numbers(9).map(lambda x: 1 // int(x - 3), **PROCESSES), executor=client)
