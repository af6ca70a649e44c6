"""What each unusual technique in pipeflow gains, against the plain code that would replace it."""

import contextlib
import statistics
import time
from unittest import mock

import numpy as np
import torch

import pipeflow as pf
from bench.peers import Rows
from pipeflow.columns.compiled import CompiledLoop

ARRAYS, TENSORS = np.ones((50_000, 32), np.float32), torch.ones(50_000, 32)


def whole_rows():
    return mock.patch.object(CompiledLoop, "_part", lambda self, cell, name, depth: self._any(cell, name))


def cloned_tensors():
    return mock.patch.object(CompiledLoop, "_tensor", CompiledLoop._any)


CASES = {
    "the generated loop": (whole_rows, lambda index: {"x": ARRAYS[index], "y": index}),
    "reading small tensors by address": (cloned_tensors, lambda index: (TENSORS[index], index)),
}


def seconds(plain, row):
    with plain():
        data = pf.GeneratorDataset(Rows(len(ARRAYS), row)).batch(64)
        list(data)
        started = time.perf_counter()
        list(data)
        return time.perf_counter() - started


def main(_):
    for name, (plain, row) in CASES.items():
        gain = statistics.median(seconds(plain, row) / seconds(contextlib.nullcontext, row) for _ in range(5))
        print(f"{name}: {gain:.1f}×", flush=True)
