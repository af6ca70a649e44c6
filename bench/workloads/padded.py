"""500k integer sequences, mean length 20; shuffle; padded batch 256."""

import numpy as np

from bench import inputs, peers
from bench.peers import Rows, tried_with

GOAL, COUNT, BATCH = 4, 500_000, 256


def prepare(folder):
    inputs.save_sequences(folder, COUNT, 20)


def columns(folder):
    tokens = inputs.load_sequences(folder)
    return {"id": np.arange(len(tokens)), "tokens": tokens}


def as_rows(folder, convert=lambda tokens: tokens):
    sequences = [convert(tokens) for tokens in inputs.load_sequences(folder)]
    return Rows(len(sequences), lambda index: (index, sequences[index]))


def as_ragged_tensor(folder):
    import tensorflow as tf

    with np.load(folder / "sequences.npz") as stored:
        return tf.RaggedTensor.from_row_lengths(stored["tokens"], stored["sizes"])


def pipeflow(folder):
    import pipeflow as pf

    return peers.from_pipeflow(pf.NumpySlicesDataset(columns(folder)).shuffle().padded_batch(BATCH))


@tried_with(workers=[0, 2])
def dataloader(folder, workers):
    import torch

    rows = as_rows(folder, torch.from_numpy)
    return peers.from_torch(rows, workers, batch_size=BATCH, shuffle=True, collate_fn=peers.pad_tensors)


def tfdata(folder):
    import tensorflow as tf

    tokens = as_ragged_tensor(folder)
    indices = tf.data.Dataset.range(tokens.shape[0]).shuffle(tokens.shape[0]).batch(BATCH)
    return peers.from_tfdata(indices.map(lambda rows: (rows, tf.gather(tokens, rows).to_tensor()), tf.data.AUTOTUNE))


def datasets(folder):
    data = peers.on_disk(lambda: columns(folder), folder).with_format("numpy")
    return peers.from_datasets(data, BATCH, peers.pad_columns)


def mindspore(folder):
    import mindspore.dataset as ds

    data = ds.GeneratorDataset(as_rows(folder), ["id", "tokens"], shuffle=True)
    return peers.from_mindspore(data.padded_batch(BATCH, pad_info={"tokens": (None, 0)}))


@tried_with(workers=[0, 2])
def grain(folder, workers):
    return peers.from_grain(as_rows(folder), BATCH, workers, peers.pad_rows)
