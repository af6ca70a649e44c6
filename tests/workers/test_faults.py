"""What goes wrong with workers. Each scenario runs in a program of its own, which then counts what it still holds."""

import os
import signal
import textwrap

import psutil
import pytest
from helpers import eventually, run_script, start_script

PRELUDE = """
import gc, os, pathlib, signal, sys, threading, time, warnings
import numpy as np, psutil, pipeflow as pf

def on_processes(function, count=64):
    return pf.RangeDataset(count).map(function, num_parallel_workers=2, python_multiprocessing=True)

def iterate(data, **options):
    return data.create_dict_iterator(output_numpy=True, **options)

def held():
    gc.collect()
    me = psutil.Process()
    shared = sum("memfd" in region.path for region in me.memory_maps())
    return len(me.children(recursive=True)), threading.active_count(), me.num_fds(), shared

def soon(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()

before = held()
"""

SCENARIOS = {
    "a worker is killed mid-task": """
        def fragile(x):
            if x == 21 and not os.path.exists("died"):
                open("died", "w").close()
                os.kill(os.getpid(), signal.SIGKILL)
            return np.full(10_000, x)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert [row["index"][0] for row in iterate(on_processes(fragile))] == list(range(64))
        assert len(caught) == 1 and "SIGKILL" in str(caught[0].message), caught
    """,
    "a worker crashes every time": """
        warnings.simplefilter("ignore")
        try:
            list(iterate(on_processes(lambda x: os._exit(3) if x == 0 else x)))
            assert False
        except pf.WorkerError as error:
            assert "code 3" in str(error) and "row 0" in str(error), error
    """,
    "an idle worker is killed": """
        warnings.simplefilter("ignore")
        data = on_processes(lambda x: x)
        assert len(list(iterate(data))) == 64
        for child in psutil.Process().children()[0].children():
            child.kill()
        assert len(list(iterate(data))) == 64
    """,
    "the template is killed, idle and mid-task": """
        warnings.simplefilter("ignore")
        def fragile(x):
            if x == 21 and not os.path.exists("died"):
                open("died", "w").close()
                os.kill(os.getppid(), signal.SIGKILL)
                time.sleep(60)
            return x
        data = on_processes(fragile)
        for _ in range(2):
            assert [row["index"] for row in iterate(data)] == list(range(64))
            psutil.Process().children()[0].kill()
    """,
    "the template dies of an import": """
        class Fatal:
            def __call__(self, x):
                return x
            def __reduce__(self):
                return os._exit, (7,)
        try:
            list(iterate(on_processes(Fatal())))
            assert False
        except pf.WorkerError as error:
            assert "code 7" in str(error), error
    """,
    "large batches are kept": """
        kept = list(iterate(on_processes(lambda x: np.full(2**18, x), 40).batch(1)))
        assert all((batch["index"] == number).all() for number, batch in enumerate(kept))
        assert soon(lambda: held()[:3] == before[:3])
    """,
    "a function is stuck, and the dataset is used again": """
        def stuck(x):
            while x == 5 and not os.path.exists("free"):
                sum(range(10**12))  # never lets another thread run
            return x
        data = on_processes(stuck)
        list(iterate(data.take(4)))
        try:
            list(iterate(data, timeout=0.5))
            assert False
        except TimeoutError as error:
            assert "stuck" in str(error)
        open("free", "w").close()
        assert len(list(iterate(data, timeout=60))) == 64
    """,
    "an iterator is abandoned": """
        data = on_processes(lambda x: time.sleep(0.01) or x, 10**6).batch(4).prefetch()
        for batch in iterate(data):
            break
    """,
    "a function prints and reads standard input": """
        def chatty(x):
            print("row", x)
            return len(sys.stdin.read())
        assert [row["index"] for row in iterate(on_processes(chatty, 4))] == [0] * 4
        assert sys.stdin.read() == "for the main process"
    """,
    "200 iterators are made and dropped": """
        table = np.ones(100_000)
        data = on_processes(lambda x: table[:5000] * x).map(np.sum, num_parallel_workers=2).batch(2).prefetch()
        for _ in range(200):
            assert next(iterate(data))["index"].tolist() == [0, 5000]
        assert len(psutil.Process().children(recursive=True)) == 3  # with the template
    """,
    "5,000 batches are kept with 256 descriptors": """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        kept = list(iterate(on_processes(lambda x: np.full(2000, x), 5000).batch(1)))
        assert all((batch["index"] == number).all() for number, batch in enumerate(kept)) and len(kept) == 5000
        assert soon(lambda: held()[:3] == before[:3])
    """,
    "shared memory has no room": """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        table = np.arange(2**18)
        sums = [row["index"].sum() for row in iterate(on_processes(lambda x: table + x, 8))]
        assert sums == [table.sum() + x * 2**18 for x in range(8)]
    """,
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_nothing_is_left_over_after(name, tmp_path):
    body = textwrap.indent(textwrap.dedent(SCENARIOS[name]), "    ")
    code = f"{PRELUDE}\ndef scenario():{body}\nscenario()\nassert soon(lambda: held() == before), (before, held())\n"
    out, errors = run_script(tmp_path, code, stdin="for the main process")
    assert errors == ""
    assert out.count("row") == (4 if "prints" in name else 0)


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL, signal.SIGTERM], ids=lambda how: how.name)
@pytest.mark.parametrize("work", ["time.sleep(0.01)", "sum(range(10**12))"], ids=["running", "stuck"])
def test_workers_end_with_the_main_process(how, work, tmp_path):
    code = f"""
signal.signal(signal.SIGINT, signal.default_int_handler)
def work(x):
    pathlib.Path(f"started-{{os.getpid()}}").touch()
    {work}
    return x
for batch in iterate(on_processes(work).repeat().batch(4).prefetch()):
    pass
"""
    with start_script(tmp_path, PRELUDE + code) as main:
        try:
            assert eventually(lambda: len(list(tmp_path.glob("started-*"))) == 2, 60)
            workers = psutil.Process(main.pid).children(recursive=True)
            os.killpg(main.pid, how) if how == signal.SIGINT else main.send_signal(how)
            errors = main.communicate(timeout=30)[1]
        finally:
            main.kill()
    assert len(workers) == 3 and eventually(lambda: not any(map(alive, workers)))
    assert errors.count("Traceback") == (how == signal.SIGINT), errors


def test_a_stuck_thread_times_out_and_does_not_hold_up_the_exit(tmp_path):
    code = """
try:
    list(iterate(pf.RangeDataset(4).map(lambda x: time.sleep(600), num_parallel_workers=2), timeout=0.2))
except TimeoutError:
    print("timed out", "torch" in sys.modules)
"""
    assert run_script(tmp_path, PRELUDE + code) == ("timed out False\n", "")
