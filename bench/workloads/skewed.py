"""Rows that wait 1 ms, and one in 200 that waits 300 ms; "auto" workers; batch 32. DataLoader has 8 workers."""

import time

from bench import peers
from bench.peers import Rows

GOAL, COUNT, BATCH = 4, 8000, 32


def prepare(folder):
    """The rows are their own numbers."""


def row(index):
    time.sleep(0.3 if index % 200 == 199 else 0.001)
    return index, 2 * index


def pipeflow(folder):
    import pipeflow as pf

    data = pf.GeneratorDataset(Rows(COUNT, row), ["id", "x"], shuffle=True, num_parallel_workers="auto")
    return peers.from_pipeflow(data.batch(BATCH))


def dataloader(folder):
    return peers.from_torch(Rows(COUNT, row), 8, batch_size=BATCH, shuffle=True)
