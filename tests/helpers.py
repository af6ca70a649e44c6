import contextlib
import json
import os
import subprocess
import sys
import textwrap
import time

import numpy as np
import pytest

import pipeflow as pf
from pipeflow.plan.protocol import tuning

PROCESSES = {"num_parallel_workers": 2, "python_multiprocessing": True}


def plain(cell):
    if isinstance(cell, dict):
        return {name: plain(value) for name, value in cell.items()}
    if isinstance(cell, list | tuple):
        return [plain(value) for value in cell]
    return cell.tolist() if hasattr(cell, "tolist") else cell


def rows(data, **options):
    """One pass over a dataset or an iterator, as plain Python."""
    return [plain(row) for row in (data.create_dict_iterator(**options) if options else data)]


def values(data, name="x", **options):
    return [row[name] for row in rows(data, **options)]


def flat(batches):
    return [row for batch in batches for row in batch]


def numbers(count, **options):
    return pf.NumpySlicesDataset({"x": np.arange(count)}, **options)


def stream(count, **options):
    return pf.GeneratorDataset(lambda: ({"x": x} for x in range(count)), **options)


def of_cells(*cells):
    return pf.GeneratorDataset([{"x": cell} for cell in cells])


def through_json(iterator):
    return json.loads(json.dumps(iterator.state_dict()))


@contextlib.contextmanager
def raises(kind, *words):
    """The error's message and notes hold all the words."""
    with pytest.raises(kind) as caught:
        yield caught
    text = "\n".join([str(caught.value), *getattr(caught.value, "__notes__", [])])
    assert all(word in text for word in words), text


@contextlib.contextmanager
def tuned(**sizes):
    usual, tuning.current = tuning.current, tuning.Tuning(**sizes)
    try:
        yield
    finally:
        tuning.current = usual


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def start_script(folder, code, *arguments, launcher=(), **options):
    script = folder / "script.py"
    script.write_text(textwrap.dedent(code))
    command = [sys.executable, *launcher, str(script), *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.PIPE}
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    return subprocess.Popen(command, cwd=folder, text=True, start_new_session=True, env=environment, **pipes, **options)


def run_script(folder, code, *arguments, launcher=(), stdin=""):
    """Its standard output and error, once it has ended well."""
    with start_script(folder, code, *arguments, launcher=launcher) as process:
        try:
            out, errors = process.communicate(stdin, timeout=180)
        finally:
            process.terminate()
    assert process.returncode == 0, errors
    return out, errors
