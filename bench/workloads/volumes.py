"""Rows of (50, 128, T) float32, 5 to 14 MB, from 2 processes; unpadded batch 4.

It times the trip between processes, so tf.data and datasets, which have no worker processes, take no part.
"""

import numpy as np

from bench import peers
from bench.peers import Rows

GOAL, COUNT, BATCH = 2, 400, 4


def prepare(folder):
    """The workers make the rows."""


def row(index):
    return index, np.full((50, 128, 200 + index * 37 % 350), index, np.float32)


def pipeflow(folder):
    import pipeflow as pf

    data = pf.GeneratorDataset(Rows(COUNT, row), ["id", "volume"], num_parallel_workers=2).shuffle()
    return peers.from_pipeflow(data.batch(BATCH, ragged={"volume": "list"}))


def dataloader(folder):
    import torch

    def collate(rows):
        return torch.tensor([number for number, _ in rows]), [torch.from_numpy(volume) for _, volume in rows]

    return peers.from_torch(Rows(COUNT, row), 2, batch_size=BATCH, shuffle=True, collate_fn=collate)


def grain(folder):
    return peers.from_grain(Rows(COUNT, row), BATCH, 2, peers.list_rows)


def mindspore(folder):
    import mindspore.dataset as ds

    data = ds.GeneratorDataset(Rows(COUNT, row), ["id", "volume"], shuffle=True, num_parallel_workers=2)
    return peers.in_lists(peers.from_mindspore(data), BATCH)
