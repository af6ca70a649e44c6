"""500k rows × 13 numbers, streamed; shuffle 20,000; batch 256."""

import numpy as np

from bench import peers
from bench.workloads.parquet import BUFFER, streamed_rows

GOAL, BATCH = 2.5, 256
FEATURES = [f"f{number}" for number in range(12)]


def prepare(folder, count=500_000):
    import pyarrow as pa
    import pyarrow.csv

    values = np.random.default_rng(0).normal(size=(12, count)).round(4)
    pa.csv.write_csv(pa.table([np.arange(count), *values], ["id", *FEATURES]), folder / "table.csv")


def chain(folder):
    import pipeflow as pf

    data = pf.CSVDataset(folder / "table.csv", streaming=True).shuffle(BUFFER)
    return data.map(pf.transforms.Stack(np.float32), FEATURES, "x").batch(BATCH)


def pipeflow(folder):
    return peers.from_pipeflow(chain(folder))


def parse(line):
    number, *values = line.split(",")
    return int(number), np.array(list(map(float, values)), np.float32)


def rows_of(path):
    with open(path) as lines:
        next(lines)
        yield from map(parse, lines)


def dataloader(folder):
    return peers.from_torch(streamed_rows([folder / "table.csv"], rows_of), 0, batch_size=BATCH)


def tfdata(folder):
    import tensorflow as tf

    def parse_batch(lines):
        numbers, *values = tf.io.decode_csv(lines, [0] + [0.0] * 12)
        return numbers, tf.stack(values, 1)

    lines = tf.data.TextLineDataset(str(folder / "table.csv")).skip(1).shuffle(BUFFER)
    return peers.from_tfdata(lines.batch(BATCH).map(parse_batch, tf.data.AUTOTUNE))


def datasets(folder):
    import datasets

    data = datasets.IterableDataset.from_csv(str(folder / "table.csv")).with_format("numpy").shuffle(buffer_size=BUFFER)
    return peers.from_datasets(
        data, BATCH, lambda b: (b["id"], np.stack([b[name] for name in FEATURES], 1)), shuffle=False
    )


def mindspore(folder):
    import mindspore.dataset as ds

    data = ds.CSVDataset(
        str(folder / "table.csv"), column_defaults=[0] + [0.0] * 12, shuffle=False, num_parallel_workers=2
    )
    epoch = peers.from_mindspore(data.shuffle(BUFFER).batch(BATCH))
    return lambda: ((numbers, np.stack(values, 1)) for numbers, *values in epoch())


def grain(folder):
    """It has no reader of text, so it shuffles the lines in memory."""
    lines = (folder / "table.csv").read_text().splitlines()[1:]
    return peers.from_grain(peers.Rows(len(lines), lambda index: parse(lines[index])), BATCH, 0)
