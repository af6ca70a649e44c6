"""300k tab-separated lines of a user and items; shuffle; parse; padded batch 256."""

import numpy as np

from bench import inputs, peers
from bench.peers import Rows, tried_with

GOAL, COUNT, BATCH = 10, 300_000, 256


def prepare(folder):
    inputs.save_sequences(folder, COUNT, 20)
    lines = (f"{user}\t{' '.join(map(str, items))}\n" for user, items in enumerate(inputs.load_sequences(folder)))
    (folder / "clicks.tsv").write_text("".join(lines))


def parse(line):
    user, items = line.split("\t")
    return int(user), np.array(list(map(int, items.split())))


def as_rows(folder, parse=parse):
    lines = (folder / "clicks.tsv").read_text().splitlines()
    return Rows(len(lines), lambda index: parse(lines[index]))


def pipeflow(folder):
    import pipeflow as pf

    data = pf.CSVDataset(folder / "clicks.tsv", column_names=["user", "items"], column_types={"items": str})
    data = data.shuffle().map([pf.text.WhitespaceTokenizer(), pf.text.ToNumber(np.int64)], "items")
    return peers.from_pipeflow(data.padded_batch(BATCH))


@tried_with(workers=[0, 2])
def dataloader(folder, workers):
    import torch

    def to_tensor(line):
        user, items = parse(line)
        return user, torch.from_numpy(items)

    rows = as_rows(folder, to_tensor)
    return peers.from_torch(rows, workers, batch_size=BATCH, shuffle=True, collate_fn=peers.pad_tensors)


def tfdata(folder):
    import tensorflow as tf

    def parse_batch(lines):
        numbers = tf.strings.to_number(tf.strings.split(lines), tf.int64).to_tensor()
        return numbers[:, 0], numbers[:, 1:]

    lines = tf.data.TextLineDataset(str(folder / "clicks.tsv")).cache().shuffle(COUNT)
    return peers.from_tfdata(lines.batch(BATCH).map(parse_batch, tf.data.AUTOTUNE))


def datasets(folder):
    data = peers.on_disk(lambda: {"text": (folder / "clicks.tsv").read_text().splitlines()}, folder)
    return peers.from_datasets(data, BATCH, lambda batch: peers.pad_rows([parse(line) for line in batch["text"]]))


@tried_with(workers=[1, 2])
def mindspore(folder, workers):
    import mindspore.dataset as ds

    data = ds.GeneratorDataset(as_rows(folder), ["user", "items"], shuffle=True, num_parallel_workers=workers)
    return peers.from_mindspore(data.padded_batch(BATCH, pad_info={"items": (None, 0)}))


@tried_with(workers=[0, 2])
def grain(folder, workers):
    return peers.from_grain(as_rows(folder), BATCH, workers, peers.pad_rows)
