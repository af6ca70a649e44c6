"""A pure-Python function of about 45 µs a row, on 2 processes; batch 128."""

from bench import peers
from bench.peers import Rows

GOAL, COUNT, BATCH = 1.6, 100_000, 128


def prepare(folder):
    """The rows are their own numbers."""


def work(number):
    state = int(number)
    for _ in range(1000):
        state = (state * 31 + 7) % 1_000_003
    return state


def row(index):
    return index, work(index)


def pipeflow(folder):
    import pipeflow as pf

    data = pf.RangeDataset(COUNT).map(row, "index", ["id", "x"], 2, python_multiprocessing=True)
    return peers.from_pipeflow(data.batch(BATCH))


def dataloader(folder):
    return peers.from_torch(Rows(COUNT, row), 2, batch_size=BATCH)


def mindspore(folder):
    import mindspore.dataset as ds

    data = ds.GeneratorDataset(Rows(COUNT, row), ["id", "x"], shuffle=False, num_parallel_workers=2)
    return peers.from_mindspore(data.batch(BATCH))


def grain(folder):
    return peers.from_grain(Rows(COUNT, row), BATCH, 2, peers.stack_rows)


def tfdata(folder):
    """It has no worker processes, and neither has `datasets` for a transform on the fly."""
    return peers.tfdata_over(Rows(COUNT, row), BATCH, ["int64", "int64"])


def datasets(folder):
    return peers.datasets_over(Rows(COUNT, row), BATCH, peers.stack_rows)
