"""8 files, 800k token lists, streamed; shuffle 20,000; padded batch 128."""

import random

import numpy as np

from bench import inputs, peers
from bench.peers import tried_with

GOAL, BUFFER, BATCH = 6, 20_000, 128


def prepare(folder, rows_each=100_000):
    import pyarrow as pa
    import pyarrow.parquet as pq

    offsets = np.append(0, np.cumsum(inputs.lengths(rows_each, 60)))
    for part in range(8):
        tokens = pa.ListArray.from_arrays(
            offsets, np.random.default_rng(part).integers(1, 50_000, offsets[-1], np.int32)
        )
        table = pa.table({"id": np.arange(rows_each) + part * rows_each, "tokens": tokens})
        pq.write_table(table, folder / f"{part}.parquet", row_group_size=10_000)


def chain(folder):
    import pipeflow as pf

    return pf.ParquetDataset(folder / "*.parquet", streaming=True).shuffle(BUFFER).padded_batch(BATCH)


def pipeflow(folder):
    return peers.from_pipeflow(chain(folder))


def streamed_rows(paths, rows_of):
    """An `IterableDataset` whose workers share the files, each with a shuffle buffer."""
    import torch

    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            worker, buffer = torch.utils.data.get_worker_info(), []
            for path in paths[worker.id :: worker.num_workers] if worker else paths:
                for row in rows_of(path):
                    if len(buffer) < BUFFER:
                        buffer.append(row)
                    else:
                        at = random.randrange(BUFFER)
                        yield buffer[at]
                        buffer[at] = row
            yield from buffer

    return Stream()


def record_batches(path):
    import pyarrow.parquet as pq

    return pq.ParquetFile(path).iter_batches(4096)


def rows_of(path):
    for batch in record_batches(path):
        yield from zip(batch["id"].to_pylist(), batch["tokens"].to_numpy(zero_copy_only=False), strict=True)


@tried_with(workers=[0, 2])
def dataloader(folder, workers):
    import torch

    def collate(rows):
        return tuple(map(torch.from_numpy, peers.pad_rows(rows)))

    rows = streamed_rows(sorted(folder.glob("*.parquet")), rows_of)
    return peers.from_torch(rows, workers, batch_size=BATCH, collate_fn=collate)


def datasets(folder):
    import datasets

    data = datasets.IterableDataset.from_parquet(list(map(str, sorted(folder.glob("*.parquet"))))).with_format("numpy")
    return peers.from_datasets(data.shuffle(buffer_size=BUFFER), BATCH, peers.pad_columns, shuffle=False)


def grain(folder):
    import grain

    files = grain.MapDataset.source(list(map(str, sorted(folder.glob("*.parquet")))))
    rows = grain.experimental.InterleaveIterDataset(files.map(grain.experimental.ParquetIterDataset), cycle_length=2)
    rows = grain.experimental.WindowShuffleIterDataset(rows, window_size=BUFFER, seed=0)
    data = rows.batch(BATCH, batch_fn=lambda rows: peers.pad_rows([(row["id"], row["tokens"]) for row in rows]))
    return lambda: data


def tfdata(folder):
    """Neither it nor MindSpore reads Parquet, so Arrow does."""
    import tensorflow as tf

    def blocks():
        for path in sorted(folder.glob("*.parquet")):
            for batch in record_batches(path):
                tokens = batch["tokens"]
                yield batch["id"].to_numpy(), tokens.flatten().to_numpy(), tokens.value_lengths().to_numpy()

    signature = tuple(tf.TensorSpec([None], dtype) for dtype in (tf.int64, tf.int32, tf.int32))
    data = tf.data.Dataset.from_generator(blocks, output_signature=signature)
    data = data.map(lambda ids, values, sizes: (ids, tf.RaggedTensor.from_row_lengths(values, sizes))).unbatch()
    data = data.map(lambda number, tokens: (number, tokens))  # it turns rows of a ragged tensor into plain ones
    return peers.from_tfdata(data.shuffle(BUFFER).padded_batch(BATCH))


def mindspore(folder):
    import mindspore.dataset as ds

    def rows():
        return (row for path in sorted(folder.glob("*.parquet")) for row in rows_of(path))

    data = ds.GeneratorDataset(rows, ["id", "tokens"], shuffle=False).shuffle(BUFFER)
    return peers.from_mindspore(data.padded_batch(BATCH, pad_info={"tokens": (None, 0)}))
