"""`pf.from_dataloader(loader).as_dataloader()` beside the very loader that it was given."""

import functools
import itertools
import statistics

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import pipeflow as pf
from bench.measure import batches_per_second
from bench.peers import Rows

SECONDS, REPEATS = 0.4, 7


class Stream(IterableDataset):
    def __init__(self, count, make):
        self.count, self.make = count, make

    def __iter__(self):
        worker = get_worker_info()
        return map(self.make, range(worker.id, self.count, worker.num_workers) if worker else range(self.count))


def pair(index):
    return torch.full((16,), float(index)), index % 10


def record(index):
    return {"x": np.full(16, index, np.float32), "weight": index / 7, "name": "abc"}


def tokens(index):
    return {"ids": list(range(5 + index * 7 % 60))}


def image(index):
    return torch.full((3, 224, 224), float(index)), index % 10


def volume(index):
    return {"x": np.full((64, 96, 96), index, np.float32)}


def detection(index):
    return torch.full((3, 300 + index % 50, 400), float(index)), {"boxes": torch.zeros(index % 9, 4)}


def padded(rows):
    return torch.nn.utils.rnn.pad_sequence([torch.tensor(row["ids"]) for row in rows], batch_first=True)


def stacked(rows):
    return torch.stack([x for x, _ in rows]), torch.tensor([y for _, y in rows])


def zipped(rows):
    return tuple(zip(*rows, strict=True))


CASES = {
    "small pairs": (20_000, pair, 32, None),
    "small dicts": (20_000, record, 32, None),
    "small, padded by collate_fn": (20_000, tokens, 32, padded),
    "small, zipped by collate_fn": (20_000, pair, 32, zipped),
    "small, one at a time": (5_000, pair, None, None),
    "small, 40 rows": (40, pair, 8, None),
    "large images": (1_024, image, 32, None),
    "large volumes": (256, volume, 4, None),
    "large, stacked by collate_fn": (1_024, image, 32, stacked),
    "large, zipped by collate_fn": (512, detection, 4, zipped),
}


def ratio(loader):
    """The two take turns, after an epoch each that starts their workers."""
    sides = loader, pf.from_dataloader(loader).as_dataloader()
    for side in sides:
        sum(1 for _ in side)
    rates = [[batches_per_second(side, SECONDS) for side in sides] for _ in range(REPEATS)]
    theirs, ours = map(statistics.median, zip(*rates, strict=True))
    return theirs, ours / theirs


def main(words):
    print(f"{'case':32}{'style':10}{'workers':>8}{'DataLoader, batches/s':>24}{'pipeflow':>10}")
    for (name, case), style, workers in itertools.product(CASES.items(), ("map", "iterable"), (0, 2)):
        if all(word in f"{name} {style} {workers}" for word in words):
            count, make, size, collate_fn = case
            build = functools.partial(DataLoader, batch_size=size, collate_fn=collate_fn, num_workers=workers)
            source = (
                {"dataset": Rows(count, make), "shuffle": True} if style == "map" else {"dataset": Stream(count, make)}
            )
            theirs, gain = ratio(build(**source, persistent_workers=workers > 0))
            print(f"{name:32}{style:10}{workers:8}{theirs:24,.0f}{gain:9.2f}×", flush=True)
