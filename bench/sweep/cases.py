"""What the cases share. Each gives a dataset, and the arguments of a DataLoader that gives the same batches.

A case that gives a function in place of the dataset times building it too, anew for every epoch.
"""

import functools

import numpy as np
import torch
from torch.utils.data import IterableDataset

from bench import inputs
from bench.peers import WORK

CASES = {}
FOLDER = WORK / "inputs" / "sweep"


def case(**variants):
    """Registers a function once, or once for each value of one argument."""

    def register(function):
        name = function.__name__.replace("_", " ")
        for value in next(iter(variants.values()), [None]):
            CASES[f"{name} {value}" if variants else name] = (
                functools.partial(function, value) if variants else function
            )
        return function

    return register


class Stream(IterableDataset):
    """DataLoader's workers would each repeat it, so the sweep reads it in the main process only."""

    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows())


def features(count=20_000, width=11):
    return np.random.default_rng(0).random((count, width), np.float32)


def sequences(count=20_000, mean=37):
    return [np.arange(size, dtype=np.int32) for size in inputs.lengths(count, mean)]


def padded(rows):
    return torch.nn.utils.rnn.pad_sequence([torch.from_numpy(row) for row in rows], batch_first=True)


def batches(rows, size=48, **options):
    return {"dataset": Stream(rows) if callable(rows) else rows, "batch_size": size, **options}


def shuffled(rows, size=48, **options):
    return batches(rows, size, shuffle=True, **options)


def written(name, write):
    if not (FOLDER / name).exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        write(FOLDER / name)
    return FOLDER / name


CELLS = {
    "strings": lambda row: f"row number {row}",
    "dicts": lambda row: {"id": row, "meta": {"weight": row / 3, "name": "abc"}},
    "tensors": lambda row: torch.full((11,), float(row)),
    "arrays": lambda row: np.full(11, row, np.float32),
    "lists": lambda row: [row, row + 1, row + 2],
}
