"""1M × 32 float32 and labels; shuffle; batch 256."""

import numpy as np

from bench import peers
from bench.peers import Rows, tried_with

GOAL, COUNT, BATCH = 15, 1_000_000, 256


def prepare(folder):
    np.save(folder / "x.npy", np.random.default_rng(0).random((COUNT, 32), np.float32))


def load(folder):
    return np.arange(COUNT), np.load(folder / "x.npy")


def as_rows(folder):
    ids, x = load(folder)
    return Rows(COUNT, lambda index: (ids[index], x[index]))


def pipeflow(folder):
    import pipeflow as pf

    return peers.from_pipeflow(pf.NumpySlicesDataset(load(folder)).shuffle().batch(BATCH))


@tried_with(workers=[0, 2])
def dataloader(folder, workers):
    import torch

    dataset = torch.utils.data.TensorDataset(*map(torch.from_numpy, load(folder)))
    return peers.from_torch(dataset, workers, batch_size=BATCH, shuffle=True)


def tfdata(folder):
    import tensorflow as tf

    ids, x = map(tf.constant, load(folder))
    indices = tf.data.Dataset.range(COUNT).shuffle(COUNT).batch(BATCH)
    return peers.from_tfdata(indices.map(lambda rows: (tf.gather(ids, rows), tf.gather(x, rows)), tf.data.AUTOTUNE))


def datasets(folder):
    data = peers.on_disk(lambda: dict(zip(("id", "x"), load(folder), strict=True)), folder).with_format("numpy")
    return peers.from_datasets(data, BATCH, lambda batch: (batch["id"], batch["x"]))


def mindspore(folder):
    import mindspore.dataset as ds

    return peers.from_mindspore(ds.NumpySlicesDataset(load(folder), shuffle=True).batch(BATCH))


@tried_with(workers=[0, 2])
def grain(folder, workers):
    return peers.from_grain(as_rows(folder), BATCH, workers)
