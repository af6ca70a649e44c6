"""The cases of the sweep. Each gives a dataset, and the arguments of a DataLoader that gives the same batches."""

import csv
import functools
import itertools
import json
import random
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch.utils.data import IterableDataset, TensorDataset

import pipeflow as pf
from bench import inputs
from bench.peers import WORK, Rows

CASES = {}
FOLDER = WORK / "inputs" / "sweep"


def case(**variants):
    """Registers a function once, or once for each value of one argument."""

    def register(function):
        name = function.__name__.replace("_", " ")
        for value in next(iter(variants.values()), [None]):
            CASES[f"{name} {value}" if variants else name] = (
                functools.partial(function, value) if variants else function
            )
        return function

    return register


class Stream(IterableDataset):
    """DataLoader's workers would each repeat it, so the sweep reads it in the main process only."""

    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows())


def features(count=20_000, width=11):
    return np.random.default_rng(0).random((count, width), np.float32)


def sequences(count=20_000, mean=37):
    return [np.arange(size, dtype=np.int32) for size in inputs.lengths(count, mean)]


def padded(rows):
    return torch.nn.utils.rnn.pad_sequence([torch.from_numpy(row) for row in rows], batch_first=True)


def batches(rows, size=48, **options):
    return {"dataset": Stream(rows) if callable(rows) else rows, "batch_size": size, **options}


def shuffled(rows, size=48, **options):
    return batches(rows, size, shuffle=True, **options)


def written(name, write):
    if not (FOLDER / name).exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        write(FOLDER / name)
    return FOLDER / name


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


CELLS = {
    "strings": lambda row: f"row number {row}",
    "dicts": lambda row: {"id": row, "meta": {"weight": row / 3, "name": "abc"}},
    "tensors": lambda row: torch.full((11,), float(row)),
    "lists": lambda row: [row, row + 1, row + 2],
}


@case(kind=CELLS)
def slices_of(kind):
    cells = [CELLS[kind](row) for row in range(20_000)]
    return pf.NumpySlicesDataset({"x": cells}).shuffle().batch(48), shuffled(cells)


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


@case(kind=["arrays", *CELLS])
def generator_of(kind):
    x = features()
    cell = x.__getitem__ if kind == "arrays" else CELLS[kind]

    def generate():
        return ((cell(row), row) for row in range(20_000))

    return pf.GeneratorDataset(generate).batch(48), batches(generate)


@case()
def memory_map():
    x = np.load(written("map.npy", lambda path: np.save(path, features(200_000, 300))), "r")
    return pf.NumpySlicesDataset(x).shuffle().batch(48), shuffled(Rows(len(x), lambda row: np.array(x[row])))


@case()
def range_source():
    return pf.RangeDataset(100_000).shuffle().batch(48), shuffled(range(100_000))


@case()
def arrow_source():
    table = pa.table({"x": np.arange(50_000), "word": [f"w{n}" for n in range(50_000)]})
    x, words = table["x"].to_numpy(), table["word"].to_pylist()
    return pf.ArrowDataset(table).shuffle().batch(48), shuffled(Rows(len(x), lambda row: (x[row], words[row])))


@case()
def weighted_sampler():
    x, weights = features(), np.arange(1.0, 20_001)
    sampler = torch.utils.data.WeightedRandomSampler(weights, len(x))
    return pf.NumpySlicesDataset(x, sampler=pf.WeightedRandomSampler(weights)).batch(48), batches(x, sampler=sampler)


@case()
def torch_sampler():
    x = features()
    return pf.NumpySlicesDataset(x, sampler=torch.utils.data.RandomSampler(x)).batch(48), shuffled(x)


@case(percent=[1, 99])
def filter_keeping(percent):
    x = features(100_000)

    def keep(row):
        return row[0] < percent / 100

    return pf.NumpySlicesDataset(x).filter(keep).batch(48), batches(lambda: filter(keep, x))


@case(count=[1, 30])
def maps(count):
    x, data = features(), pf.NumpySlicesDataset(features())
    for _ in range(count):
        data = data.map(np.negative)
    source = Rows(len(x), lambda row: functools.reduce(lambda cell, _: np.negative(cell), range(count), x[row]))
    return data.shuffle().batch(48), shuffled(source)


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


@case(form=["list", "packed", "nested"])
def ragged(form):
    ids, finish = sequences(), {"list": list, "packed": torch.cat}.get(form)
    finish = finish or functools.partial(torch.nested.nested_tensor, layout=torch.jagged)
    data = pf.NumpySlicesDataset({"ids": ids}).shuffle().batch(48, ragged={"ids": form})
    return data, shuffled(ids, collate_fn=lambda rows: finish([torch.from_numpy(row) for row in rows]))


@case(by=["pools", "shape"])
def bucket_by(by):
    ids, data = sequences(), pf.NumpySlicesDataset({"ids": sequences()}).shuffle()

    def grouped():
        order = sorted(random.sample(ids, len(ids)), key=len)
        for run in [order] if by == "pools" else [list(run) for _, run in itertools.groupby(order, len)]:
            yield from (padded(run[start : start + 48]) for start in range(0, len(run), 48))

    ours = data.bucket_by_length("ids", batch_size=48) if by == "pools" else data.bucket_by_shape("ids", 48)
    return ours, batches(grouped, None)


@case()
def pack():
    ids = sequences()

    def packed():
        waiting, size = [], 0
        for row in ids:
            waiting.append(row)
            size += len(row)
            while size >= 512:
                joined, sizes = np.concatenate(waiting), list(map(len, waiting))
                positions = np.concatenate(list(map(np.arange, sizes)))
                yield joined[:512], np.repeat(np.arange(1, len(sizes) + 1), sizes)[:512], positions[:512]
                waiting, size = [joined[512:]], size - 512

    return pf.NumpySlicesDataset({"ids": ids}).pack("ids", 512).batch(8), batches(packed, 8)


@case()
def window():
    x = features()
    return pf.NumpySlicesDataset(x).window(24).shuffle().batch(48), shuffled(
        Rows(len(x) - 23, lambda at: x[at : at + 24])
    )


REARRANGEMENTS = {
    "split": lambda d: d.split([0.5, 0.5])[0].shuffle(),
    "skip and take": lambda d: d.skip(5000).take(10_000).shuffle(),
    "repeat": lambda d: d.take(100).shuffle().repeat(100),
    "concat": lambda d: (d.take(5000) + d.skip(15_000)).shuffle(),
    "mix": lambda d: pf.mix([d.take(5000).shuffle(), d.skip(15_000).shuffle()]),
    "zip and project": lambda d: d.zip(d.rename("column_0", "y")).project("y").take(10_000).shuffle(),
    "unbatch": lambda d: d.take(10_000).shuffle().batch(100).unbatch(),
    "cache": lambda d: d.take(10_000).map(np.negative).cache().shuffle(),
    "prefetch": lambda d: d.take(10_000).shuffle().prefetch(),
    "shard": lambda d: d.shuffle().shard(2, 0),
    "fill_null": lambda d: d.take(10_000).shuffle().fill_null({"column_0": 0}),
    "drop_null": lambda d: d.take(10_000).shuffle().drop_null(),
}


@case(name=REARRANGEMENTS)
def method(name):
    """DataLoader gets the 10,000 rows ready made."""
    return REARRANGEMENTS[name](pf.NumpySlicesDataset(features())).batch(48), shuffled(features(10_000))


@case(rows_each=[3, 300])
def flat_map(rows_each):
    x = features(30_000).reshape(-1, rows_each, 11)
    return pf.NumpySlicesDataset(x).flat_map(pf.NumpySlicesDataset).batch(48), batches(lambda: itertools.chain(*x))


def _lines(paths):
    for path in paths:
        with open(path, encoding="utf-8") as file:
            yield from (line.rstrip("\n") for line in file)


@case(count=[10_000, 1])
def text_files(count):
    def write(folder):
        folder.mkdir()
        for number in range(count):
            (folder / f"{number}.txt").write_text(
                "a line of some forty letters, more or less\n" * (3 if count > 1 else 10**7)
            )

    paths = sorted(written(f"text-{count}", write).iterdir())
    return pf.TextFileDataset(paths[0].parent, streaming=True).batch(48), batches(lambda: _lines(paths))


RECORDS = [{"id": row, "score": row / 7, "name": f"user, no. {row}"} for row in range(100_000)]


@case(kind=["csv", "json", "parquet", "tar"])
def streamed(kind):
    def write(path):
        if kind == "csv":
            path.write_text("id,score,name\n" + "".join('{id},{score},"{name}"\n'.format(**row) for row in RECORDS))
        elif kind == "json":
            path.write_text("".join(json.dumps(row) + "\n" for row in RECORDS))
        elif kind == "parquet":
            pq.write_table(pa.Table.from_pylist(RECORDS), path)
        else:
            with tarfile.open(path, "w") as archive:
                for row in range(10_000):
                    archive.add(written("member", lambda member: member.write_bytes(bytes(3000))), f"{row}.bin")

    def read():
        if kind == "csv":
            yield from ((int(a), float(b), c) for a, b, c in itertools.islice(csv.reader(_lines([path])), 1, None))
        elif kind == "json":
            yield from map(json.loads, _lines([path]))
        elif kind == "parquet":
            yield from (row for part in pq.ParquetFile(path).iter_batches(4096) for row in part.to_pylist())
        else:
            with tarfile.open(path, "r|") as archive:
                yield from ((member.name, archive.extractfile(member).read()) for member in archive)

    path = written(f"records.{kind}", write)
    source = {"csv": pf.CSVDataset, "json": pf.JSONDataset, "parquet": pf.ParquetDataset}.get(kind)
    return (source(path, streaming=True) if source else pf.TarDataset(path)).batch(48), batches(read)
