"""Data in memory, from few and tiny rows to many and huge ones."""

import numpy as np
import pyarrow as pa
import torch

import pipeflow as pf
from bench.peers import Rows
from bench.sweep.cases import CELLS, batches, case, features, padded, sequences, shuffled, written


@case(count=[100, 10_000_000])
def rows(count):
    x = features(count, 4)
    return pf.NumpySlicesDataset(x).shuffle().batch(48), shuffled(x)


@case(size=[1, 8, 4096, None])
def batch(size):
    x = features(200_000)
    data = pf.NumpySlicesDataset(x).shuffle()
    return data.batch(size) if size else data, shuffled(x, size)


@case(size=[1, 8, 4096])
def padded_batch(size):
    ids = sequences()
    return pf.NumpySlicesDataset({"ids": ids}).shuffle().padded_batch(size), shuffled(ids, size, collate_fn=padded)


@case(count=[1, 500])
def columns(count):
    table = {f"c{number}": column.copy() for number, column in enumerate(features(5000, count).T)}
    as_rows = Rows(5000, lambda row: {name: column[row] for name, column in table.items()})
    return pf.NumpySlicesDataset(table).shuffle().batch(48), shuffled(as_rows)


@case(size=[1, 50_000_000])
def row_bytes(size):
    x = np.ones((min(200_000, 10**9 // size), size), np.uint8)
    return pf.NumpySlicesDataset(x).shuffle().batch(2 if size > 1 else 48), shuffled(x, 2 if size > 1 else 48)


@case(kind=CELLS)
def slices_of(kind):
    cells = [CELLS[kind](row) for row in range(20_000)]
    return pf.NumpySlicesDataset({"x": cells}).shuffle().batch(48), shuffled(cells)


@case(kind=CELLS)
def unbatched(kind):
    cells = [CELLS[kind](row) for row in range(20_000)]
    return pf.NumpySlicesDataset({"x": cells}).shuffle(), shuffled(cells, None)


@case(count=[500])
def unbatched_columns(count):
    table = {f"c{number}": column.copy() for number, column in enumerate(features(500, count).T)}
    as_rows = Rows(500, lambda row: {name: column[row] for name, column in table.items()})
    return pf.NumpySlicesDataset(table).shuffle(), shuffled(as_rows, None)


@case()
def memory_map():
    x = np.load(written("map.npy", lambda path: np.save(path, features(200_000, 300))), "r")
    return pf.NumpySlicesDataset(x).shuffle().batch(48), shuffled(Rows(len(x), lambda row: np.array(x[row])))


@case()
def range_source():
    return pf.RangeDataset(100_000).shuffle().batch(48), shuffled(range(100_000))


@case(kind=["table", "pandas", "polars", "datasets", "ipc"])
def arrow_source(kind):
    import datasets
    import polars

    table = pa.table({"x": np.arange(50_000), "word": [f"w{n}" for n in range(50_000)]})
    makers = {
        "table": pa.table,
        "pandas": pa.Table.to_pandas,
        "polars": polars.from_arrow,
        "datasets": datasets.Dataset,
    }
    data = makers[kind](table) if kind in makers else written("table.arrow", pf.ArrowDataset(table).save)
    x, words = table["x"].to_numpy(), table["word"].to_pylist()
    return pf.ArrowDataset(data).shuffle().batch(48), shuffled(Rows(len(x), lambda row: (x[row], words[row])))


@case(kind=["sequential", "random", "subset", "subset random", "weighted", "distributed", "torch", "batches"])
def sampler(kind):
    x, theirs, weights, chosen = features(), torch.utils.data, np.arange(1.0, 20_001), list(range(0, 20_000, 2))
    if kind == "batches":
        lists = theirs.BatchSampler(theirs.RandomSampler(x), 48, False)
        return pf.GeneratorDataset(x, batch_sampler=lists), {"dataset": x, "batch_sampler": lists}
    own, other = {
        "sequential": (pf.SequentialSampler(), theirs.SequentialSampler(x)),
        "random": (pf.RandomSampler(True), theirs.RandomSampler(x, True)),
        "subset": (pf.SubsetSampler(chosen), chosen),
        "subset random": (pf.SubsetRandomSampler(chosen), theirs.SubsetRandomSampler(chosen)),
        "weighted": (pf.WeightedRandomSampler(weights), theirs.WeightedRandomSampler(weights, len(x))),
        "distributed": (pf.DistributedSampler(2, 0), theirs.DistributedSampler(x, 2, 0)),
        "torch": (theirs.RandomSampler(x), theirs.RandomSampler(x)),
    }[kind]
    return pf.NumpySlicesDataset(x, sampler=own).batch(48), batches(x, sampler=other)
