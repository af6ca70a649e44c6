"""Worker processes see what a forked worker would."""

import importlib
import multiprocessing
import os
import random
import sys
import textwrap

import numpy as np
import pytest
import torch
from helpers import PROCESSES, flat, raises, through_json, values
from PIL import Image, ImageFile

import pipeflow as pf

SETTINGS = """
import threading, types
import numpy as np

SIZE, NAMES, LOCK, LOG = 224, ["a"], threading.Lock(), open(__file__)
OPTIONS = types.SimpleNamespace(scale=1, writer=None)
RANDOM, CACHE, MISSING = np.random.default_rng(0), {}, object()

class Defaults:
    crop = 1
"""
READER = """
import job_settings
from job_settings import MISSING, OPTIONS, Defaults

def lazily():
    import job_settings as settings
    return len(getattr(settings, "names".upper()))

def read(_, marker=MISSING):
    with job_settings.LOCK:
        return [job_settings.SIZE, OPTIONS.scale, Defaults.crop, lazily(), int(marker is MISSING)]

def write(_):
    return OPTIONS.writer.name

def remember(worker_id):
    job_settings.CACHE["ready"] = 1

def recall(_):
    return job_settings.CACHE["ready"] * job_settings.SIZE

def draw(_):
    return job_settings.RANDOM.random()
"""


@pytest.fixture
def modules(tmp_path, monkeypatch):
    for name, code in {"job_settings": SETTINGS, "job_reader": READER}.items():
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(code))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    settings = importlib.import_module("job_settings")
    yield settings, importlib.import_module("job_reader")
    settings.LOG.close()
    del sys.modules["job_settings"], sys.modules["job_reader"]


def in_workers(function, count=2):
    return pf.RangeDataset(count).map(function, "index", "x", **PROCESSES)


def test_globals_have_their_present_values_in_each_pass(modules):
    settings, reader = modules
    data = in_workers(reader.read)
    settings.SIZE, settings.OPTIONS.scale, settings.Defaults.crop = 96, 2, 3
    settings.NAMES.append("b")
    assert values(data) == [[96, 2, 3, 2, 1]] * 2
    settings.SIZE, settings.OPTIONS.writer = 224, settings.LOG
    assert values(data) == [[224, 2, 3, 2, 1]] * 2
    with raises(TypeError, "TextIOWrapper", "per_worker"):
        values(in_workers(reader.write))


def test_what_a_worker_has_stored_outlasts_a_change_of_other_globals(modules):
    settings, reader = modules
    data = in_workers(reader.recall, 50)
    for settings.SIZE in (1, 2):
        assert set(values(data, worker_init_fn=reader.remember)) == {settings.SIZE}


def test_a_module_that_was_reloaded_is_reloaded_in_workers(modules, tmp_path):
    reader = modules[1]
    data = in_workers(lambda n: reader.lazily())
    assert values(data) == [1, 1]
    (tmp_path / "job_reader.py").write_text("def lazily():\n    return 700\n")
    importlib.reload(reader)
    assert values(data) == [700, 700]


def test_environment_folder_and_switches_follow_the_main_process(tmp_path, monkeypatch):
    def look(_):
        switches = (
            ImageFile.LOAD_TRUNCATED_IMAGES,
            Image.MAX_IMAGE_PIXELS,
            torch.zeros(1).dtype,
            torch.is_grad_enabled(),
        )
        return repr([os.environ.get("JOB_STAGE"), os.getcwd(), *switches])

    data = in_workers(look)
    assert values(data) == [look(0)] * 2
    with monkeypatch.context() as changed, torch.no_grad():
        changed.setenv("JOB_STAGE", "two")
        changed.chdir(tmp_path)
        changed.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
        changed.setattr(Image, "MAX_IMAGE_PIXELS", None)
        torch.set_default_dtype(torch.float64)
        try:
            assert values(data) == [look(0)] * 2
        finally:
            torch.set_default_dtype(torch.float32)
    assert values(data) == [look(0)] * 2


def test_held_generators_never_repeat_stay_paired_and_resume(modules):
    def build(workers):
        held = np.random.default_rng(), np.random.RandomState(1), random.Random(2), torch.Generator()
        twins, draw, choose = (random.Random(5), random.Random(5)), modules[1].draw, random.random

        def draws(n):
            assert twins[0].random() == twins[1].random()
            return [
                *(own.random() for own in held[:3]),
                torch.rand((), generator=held[3], dtype=torch.float64).item(),
                draw(n),
                choose(),
            ]

        data = pf.RangeDataset(200).map(draws, "index", "x", workers, python_multiprocessing=True)
        return data.batch(4).create_dict_iterator(seed=1)

    batches, resumed = build(2), build(1)
    resumed.load_state_dict(through_json(batches))
    epochs = values(batches) + values(batches)
    assert len(set(flat(flat(epochs)))) == 2 * 200 * 6
    assert values(resumed) == epochs[:50]


def test_shared_memory_is_shared_both_ways():
    counter, array, raw = (
        multiprocessing.Value("i", 0),
        multiprocessing.Array("d", 400),
        multiprocessing.RawArray("i", 3),
    )
    view, tensor = np.frombuffer(raw, np.int32)[1:], torch.zeros(400).share_memory_()
    with multiprocessing.get_context("spawn").Manager() as manager:
        notes = manager.dict(offset=5)

        def count(n):
            with counter.get_lock():
                counter.value += 1
            array[n], tensor[n] = n, -n
            return view[0] + notes["offset"]

        raw[1] = 10
        assert set(values(in_workers(count, 400))) == {15}
    assert counter.value == 400 and array[:] == list(range(400)) == (-tensor).tolist()


def test_a_memmap_is_the_file_that_the_main_process_has(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(5000))
    mapped, written = (
        np.load(tmp_path / "x.npy", mmap_mode="r")[::-2],
        np.memmap(tmp_path / "out", np.int64, "w+", shape=2),
    )
    np.save(tmp_path / "new.npy", np.zeros(5000, np.int64))
    os.replace(tmp_path / "new.npy", tmp_path / "x.npy")

    def copy(n):
        written[n] = mapped[n]
        return n

    list(in_workers(copy))
    assert written.tolist() == [4999, 4997]


def test_an_open_file_is_refused(tmp_path):
    (tmp_path / "lines.txt").write_text("é\n")
    with open(tmp_path / "lines.txt") as file, raises(TypeError, "lines.txt", "per_worker"):
        list(in_workers(lambda _: file.readline()))


def test_objects_that_delegate_their_attributes_arrive():
    class Options(dict):
        __getattr__ = dict.__getitem__

    class Wrapper:
        def __init__(self, inner):
            self.inner = inner

        def __getattr__(self, name):
            return getattr(self.inner, name)

    wrapped = Wrapper(Options(size=3))
    assert values(in_workers(lambda _: wrapped.size)) == [3, 3]


def test_strings_hash_alike_in_all_workers_of_all_pools(monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    assert len({value for _ in range(2) for value in values(in_workers(lambda _: hash("a"), 500))}) == 1


def test_dask_starts_its_first_worker_for_us():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 0, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        cluster.adapt(minimum=0, maximum=1, interval="100ms")
        assert values(in_workers(lambda n: n * 2, 20), executor=client) == list(range(0, 40, 2))
