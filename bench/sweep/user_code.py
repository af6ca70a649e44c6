"""Chains in which a user's Python runs for every row."""

import functools
import itertools

import numpy as np
import torch
from torch.utils.data import TensorDataset

import pipeflow as pf
from bench.peers import Rows
from bench.sweep.cases import CELLS, batches, case, features, padded, sequences, shuffled


@case(kind=CELLS)
def getitem_of(kind):
    source = Rows(20_000, lambda row: (CELLS[kind](row), row))
    return pf.GeneratorDataset(source).shuffle().batch(48), shuffled(source)


@case(size=[1, None])
def getitem_batch(size):
    x = features()
    source = Rows(len(x), lambda row: (x[row], row))
    data = pf.GeneratorDataset(source).shuffle()
    return data.batch(size) if size else data, shuffled(source, size)


@case()
def tensor_dataset():
    source = TensorDataset(torch.from_numpy(features()), torch.arange(20_000))
    return pf.GeneratorDataset(source).shuffle().batch(48), shuffled(source)


@case(kind=CELLS)
def generator_of(kind):
    def generate():
        return ((CELLS[kind](row), row) for row in range(20_000))

    return pf.GeneratorDataset(generate).batch(48), batches(generate)


@case(size=[1, 4096, None])
def generator_batch(size):
    x = features()
    data = pf.GeneratorDataset(lambda: zip(x, itertools.count()))
    return data.batch(size) if size else data, batches(lambda: zip(x, itertools.count()), size)


def _both_ways(way, count, row, size=48, **options):
    """A source, and DataLoader's arguments, that make each row by number."""
    source = Rows(count, row) if way == "getitem" else lambda: map(row, range(count))
    return pf.GeneratorDataset(source), batches(source, size, **options)


@case(way=["getitem", "generator"])
def columns_500_from(way):
    names = [f"c{number}" for number in range(500)]
    data, arguments = _both_ways(way, 1000, lambda row: dict.fromkeys(names, row / 2))
    return data.batch(48), arguments


@case(way=["getitem", "generator"])
def images_from(way):
    data, arguments = _both_ways(way, 480, lambda row: (torch.full((3, 224, 224), float(row)), row))
    return data.batch(48), arguments


@case(way=["getitem", "generator"])
def rows_of_50_mb_from(way):
    data, arguments = _both_ways(way, 8, lambda row: np.full(50_000_000, row, np.uint8), 2)
    return data.batch(2), arguments


@case(way=["getitem", "generator"])
def token_lists_from(way):
    ids = [row.tolist() for row in sequences()]

    def collate(rows):
        return torch.nn.utils.rnn.pad_sequence([torch.tensor(row["ids"]) for row in rows], batch_first=True)

    data, arguments = _both_ways(way, len(ids), lambda row: {"ids": ids[row]}, collate_fn=collate)
    return data.padded_batch(48), arguments


@case(way=["getitem", "generator"])
def token_tensors_from(way):
    ids, pad = sequences(), functools.partial(torch.nn.utils.rnn.pad_sequence, batch_first=True)
    data, arguments = _both_ways(way, len(ids), lambda row: torch.from_numpy(ids[row]), collate_fn=pad)
    return data.padded_batch(48), arguments


@case(percent=[1, 99])
def filter_keeping(percent):
    x = features(100_000)

    def keep(row):
        return row[0] < percent / 100

    return pf.NumpySlicesDataset(x).filter(keep).batch(48), batches(lambda: filter(keep, x))


@case(percent=[1, 99])
def batched_filter_keeping(percent):
    x = features(100_000)
    data = pf.NumpySlicesDataset(x).filter(lambda rows: rows[:, 0] < percent / 100, batched=True)
    return data.batch(48), batches(lambda: filter(lambda row: row[0] < percent / 100, x))


@case(kind=CELLS)
def map_of(kind):
    cells = [CELLS[kind](row) for row in range(20_000)]
    data = pf.NumpySlicesDataset({"x": cells}).map(lambda cell: (cell, 1), "x", ["x", "y"])
    return data.shuffle().batch(48), shuffled(Rows(len(cells), lambda row: (cells[row], 1)))


@case(count=[1, 30])
def maps(count):
    x, data = features(), pf.NumpySlicesDataset(features())
    for _ in range(count):
        data = data.map(np.negative)
    source = Rows(len(x), lambda row: functools.reduce(lambda cell, _: np.negative(cell), range(count), x[row]))
    return data.shuffle().batch(48), shuffled(source)


@case(how=["batched", "listed"])
def maps_30(how):
    x, data = features(), pf.NumpySlicesDataset(features())
    for _ in range(30 if how == "batched" else 0):
        data = data.map(np.negative, batched=True)
    data = data.map([np.negative] * 30) if how == "listed" else data
    source = Rows(len(x), lambda row: functools.reduce(lambda cell, _: np.negative(cell), range(30), x[row]))
    return data.shuffle().batch(48), shuffled(source)


@case()
def map_as_python():
    ids = [row.tolist() for row in sequences()]
    data = pf.NumpySlicesDataset({"ids": ids}).map(lambda row: [1, *row], as_python=True)
    return data.shuffle().padded_batch(48), shuffled(
        Rows(len(ids), lambda row: np.array([1, *ids[row]])), collate_fn=padded
    )


@case()
def map_with_draws():
    x, generator = features(), np.random.default_rng(0)
    data = pf.NumpySlicesDataset(x).map(lambda row: row + pf.rng().random(11, np.float32))
    return data.shuffle().batch(48), shuffled(Rows(len(x), lambda row: x[row] + generator.random(11, np.float32)))


@case()
def map_rows():
    x = features()

    def change(row):
        return {"x": row["x"], "first": row["x"][0]}

    data = pf.NumpySlicesDataset({"x": x}).map_rows(change)
    return data.shuffle().batch(48), shuffled(Rows(len(x), lambda row: change({"x": x[row]})))


@case(workers=["threads", "processes"])
def map_on(workers):
    x = features()
    data = pf.NumpySlicesDataset(x).map(np.sort, None, None, 2, python_multiprocessing=workers == "processes")
    return data.shuffle().batch(48), shuffled(Rows(len(x), lambda row: np.sort(x[row])))


@case()
def collate_fn():
    ids = sequences()
    data = (
        pf.NumpySlicesDataset((ids,)).shuffle().batch(48, collate_fn=lambda rows: (padded([row for (row,) in rows]),))
    )
    return data, shuffled(ids, collate_fn=padded)


@case()
def per_batch_map():
    x = features()
    data = pf.NumpySlicesDataset(x).shuffle().batch(48, per_batch_map=lambda rows, _: (rows[::-1],))
    return data, shuffled(x, collate_fn=lambda rows: torch.utils.data.default_collate(rows[::-1]))


@case(rows_each=[3, 300])
def flat_map(rows_each):
    x = features(30_000).reshape(-1, rows_each, 11)
    return pf.NumpySlicesDataset(x).flat_map(pf.NumpySlicesDataset).batch(48), batches(lambda: itertools.chain(*x))
