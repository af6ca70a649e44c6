"""200k sequences, mean length 110; shuffle; 9 buckets of 64."""

import collections

import numpy as np

from bench import inputs, peers
from bench.peers import tried_with
from bench.workloads.padded import as_ragged_tensor, as_rows, columns

GOAL, COUNT, MEAN_LENGTH = 3.5, 200_000, 110
BOUNDARIES, SIZES = [32, 48, 64, 96, 128, 192, 256, 384], [64] * 9


def prepare(folder):
    inputs.save_sequences(folder, COUNT, MEAN_LENGTH)


def pipeflow(folder):
    import pipeflow as pf

    data = pf.NumpySlicesDataset(columns(folder)).shuffle()
    return peers.from_pipeflow(data.bucket_by_length("tokens", BOUNDARIES, SIZES))


class BucketSampler:
    def __init__(self):
        self.buckets = np.searchsorted(BOUNDARIES, inputs.lengths(COUNT, MEAN_LENGTH), "right").tolist()

    def __iter__(self):
        waiting = collections.defaultdict(list)
        for index in np.random.permutation(COUNT).tolist():
            bucket = self.buckets[index]
            waiting[bucket].append(index)
            if len(waiting[bucket]) == SIZES[bucket]:
                yield waiting.pop(bucket)
        yield from waiting.values()


@tried_with(workers=[0, 2])
def dataloader(folder, workers):
    import torch

    rows = as_rows(folder, torch.from_numpy)
    return peers.from_torch(rows, workers, batch_sampler=BucketSampler(), collate_fn=peers.pad_tensors)


def tfdata(folder):
    import tensorflow as tf

    tokens = as_ragged_tensor(folder)
    buckets = tf.searchsorted(np.array(BOUNDARIES), tokens.row_lengths(), "right", tf.int64)
    indices = tf.data.Dataset.range(COUNT).shuffle(COUNT)
    indices = indices.group_by_window(lambda row: tf.gather(buckets, row), lambda _, rows: rows.batch(64), 64)
    return peers.from_tfdata(indices.map(lambda rows: (rows, tf.gather(tokens, rows).to_tensor()), tf.data.AUTOTUNE))


def datasets(folder):
    data, sampler = peers.on_disk(lambda: columns(folder), folder).with_format("numpy"), BucketSampler()
    return lambda: (peers.pad_columns(data[rows]) for rows in sampler)


def mindspore(folder):
    import mindspore.dataset as ds

    data = ds.GeneratorDataset(as_rows(folder), ["id", "tokens"], shuffle=True)
    return peers.from_mindspore(
        data.bucket_batch_by_length(["tokens"], BOUNDARIES, SIZES, pad_info={"tokens": (None, 0)})
    )


def grain(folder):
    import grain

    rows, sampler = as_rows(folder), BucketSampler()

    def epoch():
        batches = grain.MapDataset.source(list(sampler)).map(lambda batch: peers.pad_rows([rows[i] for i in batch]))
        return batches.to_iter_dataset(grain.ReadOptions(num_threads=0))

    return epoch
