"""The methods that choose, order and batch rows."""

import functools
import itertools
import random

import numpy as np
import torch

import pipeflow as pf
from bench.peers import Rows
from bench.sweep.cases import batches, case, features, padded, sequences, shuffled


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


@case()
def steps_30():
    """Five times: a rename and back, a built-in transform, a skip, a shuffle and a projection."""
    x, data = features(), pf.NumpySlicesDataset({"x": features(20_005)})
    for _ in range(5):
        data = data.rename("x", "y").rename("y", "x").map(pf.transforms.TypeCast(np.float32))
        data = data.skip(1).shuffle(reshuffle=False).apply(lambda chain: chain.project("x"))
    return data.batch(48), shuffled(x)


@case(name=["shuffle", "window", "bucket", "split", "mix", "zip"])
def stream(name):
    """DataLoader gets the same generator, and is spared the step."""
    x = features()
    rows = pf.GeneratorDataset(lambda: iter(x), "x")
    chains = {
        "shuffle": lambda: rows.shuffle(1000).batch(48),
        "window": lambda: rows.window(48, 48),
        "bucket": lambda: rows.bucket_by_length("x", batch_size=48),
        "split": lambda: rows.split([0.9, 0.1])[0].batch(48),
        "mix": lambda: pf.mix([rows, rows]).batch(48),
        "zip": lambda: rows.zip(pf.RangeDataset(len(x))).batch(48),
    }
    return chains[name](), batches(lambda: iter(x))
