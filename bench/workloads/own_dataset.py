"""The photographs of `jpeg`, through a user's `__getitem__` that uses Pillow; "auto" workers; batch 64."""

from bench import peers
from bench.workloads.jpeg import BATCH, as_rows, dataloader, prepare  # noqa: F401

GOAL, RANDOM_VALUES = 1.7, True


def pipeflow(folder):
    import pipeflow as pf

    data = pf.GeneratorDataset(as_rows(folder), ["label", "image"], shuffle=True, num_parallel_workers="auto")
    return peers.from_pipeflow(data.batch(BATCH))
