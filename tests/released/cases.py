"""Chains whose saved states, made by the release, every later version must go on from.

They use only the release's public interface. A state holds a digest of its chain's steps, arguments and file sizes,
so after any change here, run `record.py` again. A case takes the folder of the files, and returns a dataset, or one
for each rank. Column `x` tells the rows apart.
"""

import hashlib
import io
import json
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

import pipeflow as pf
from pipeflow import vision

HERE = Path(__file__).parent
SEED = 11
BUFFER_BYTES = 4000  # stands in for the 256 MiB of a default shuffle buffer
PHOTO_SIZE = (60, 80)
PARTS = [range(30), range(30, 100), range(100, 150)]


def words(x):
    return ["plain", "naïve café", "日本語のテキスト", "🙂"][x % 4] * (1 + x % 9)


def tokens(x):
    return [x + 1] * (1 + x * 7 % 6)


def record(x):
    return {"x": x, "text": words(x), "seq": tokens(x)}


def write_files(folder):
    """The Parquet files are kept beside this module, since another pyarrow would give them other sizes."""
    lines = {
        "jsonl": lambda x: json.dumps(record(x), ensure_ascii=False),
        "csv": lambda x: f"{x},{words(x)}",
        "txt": lambda x: f"{x} {words(x)}",
    }
    for number, part in enumerate(PARTS):
        shutil.copy(HERE / f"{number}.parquet", folder)
        for suffix, line in lines.items():
            content = "x,text\n" * (suffix == "csv") + "".join(line(x) + "\n" for x in part)
            (folder / f"{number}.{suffix}").write_bytes(content.encode())


def digest(value):
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:8]


def as_python(cell):
    if isinstance(cell, dict):
        return {name: as_python(part) for name, part in cell.items()}
    return [as_python(part) for part in cell] if isinstance(cell, list) else getattr(cell, "tolist", lambda: cell)()


def digests(batches):
    return [digest(as_python(batch)) for batch in batches]


def contents(batches):
    """A digest of the rows in these batches, whatever their order."""
    return digest(sorted(x for batch in batches for x in np.ravel(as_python(batch["x"])).tolist() if x))


def ranks_of(name, folder):
    made = CASES[name](folder)
    return made if isinstance(made, list) else [made]


def indexed(count=60, first=0, **options):
    return pf.NumpySlicesDataset({"x": np.arange(first, first + count)}, **options)


def stream(count=60, first=0):
    return pf.GeneratorDataset(lambda: ({"x": x} for x in range(first, first + count)))


def texts():
    return pf.GeneratorDataset(lambda: ({"x": x, "text": words(x)} for x in range(150)))


def sequences():
    return pf.NumpySlicesDataset({"x": [tokens(x) for x in range(70)]})


def shrunk():
    large = pf.GeneratorDataset(lambda: ({"x": x, "wide": np.full(40, x)} for x in range(150)))
    return large.map(lambda wide: wide[:6], "wide")


def parquet(folder):
    return pf.ParquetDataset(str(folder / "*.parquet"), streaming=True)


def jsonl(folder):
    return pf.JSONDataset(str(folder / "*.jsonl"), streaming=True)


def csv(folder):
    return pf.CSVDataset(str(folder / "*.csv"), streaming=True)


def lines(folder):
    data = pf.TextFileDataset(str(folder / "*.txt"), streaming=True)
    return data.map(lambda line: (int(line.split()[0]), line), "text", ["x", "text"])


def not_multiple_of(n):
    return lambda x: x % n > 0


def jitter(x):
    return x, pf.rng().integers(1000)


def five_from(x):
    return indexed(5, 5 * int(x))


def on_ranks(size, build):
    return [build(size, rank) for rank in range(size)]


CASES = {
    "indexed shuffle, random map": lambda _: indexed().shuffle().map(jitter, "x", ["x", "draw"]).batch(7),
    "stream shuffle": lambda _: stream().shuffle(16).batch(7),
    "stream shuffle, unbatched": lambda _: stream(24).shuffle(10),
    "two stream shuffles": lambda _: stream().shuffle(16).shuffle(9, seed=3).batch(7),
    "shuffled batches": lambda _: stream().batch(4).shuffle(6),
    "filters in a row": lambda _: indexed(90).filter(not_multiple_of(3)).filter(not_multiple_of(5)).batch(5),
    "filter, shuffle": lambda _: indexed(90).filter(not_multiple_of(3)).shuffle().batch(7),
    "filter, shuffle in a buffer": lambda _: indexed(90).filter(not_multiple_of(3)).shuffle(16).batch(7),
    "drop_null, shuffle": lambda _: (
        pf.NumpySlicesDataset({"x": np.arange(60), "y": np.tile([0.5, np.nan, 1.5], 20)}).drop_null().shuffle().batch(6)
    ),
    "skip, take, repeat": lambda _: stream().skip(7).take(25).repeat(3).batch(7),
    "shuffle, endless repeat, take": lambda _: stream(20).shuffle(8).repeat().take(60).batch(7),
    "split stream": lambda _: stream(90).split([0.7, 0.3], seed=2)[0].shuffle(16).batch(7),
    "cache, shuffle": lambda _: stream().cache().shuffle().batch(7),
    "concat of streams": lambda _: (stream(25).shuffle(8) + indexed(20, 100).shuffle() + stream(25, 200)).batch(7),
    "concat, shuffle": lambda _: (indexed(30) + indexed(30, 100)).shuffle().batch(7),
    "indexed concat, prefetch, concat": lambda _: (
        (indexed(20).shuffle() + indexed(20, 100).shuffle()).prefetch() + indexed(20, 200).shuffle()
    ).batch(7),
    "stream concat, prefetch, concat": lambda _: (
        (stream(25).shuffle(8) + stream(25, 100).shuffle(8)).prefetch() + stream(25, 200).shuffle(8)
    ).batch(7),
    "zip": lambda _: stream().shuffle(16).zip(indexed().shuffle().rename("x", "y")).batch(7),
    "mix": lambda _: pf.mix([stream(40).shuffle(8), indexed(10, 100).shuffle(), stream(20, 200)], [2, 2, 1]).batch(7),
    "flat_map of shuffles": lambda _: indexed(12).shuffle().flat_map(lambda x: five_from(x).shuffle()).batch(7),
    "flat_map of batches, shard": lambda _: on_ranks(
        2, indexed(8).flat_map(lambda x: five_from(x).shuffle().batch(2)).shard
    ),
    "flat_map of batches, uneven shard": lambda _: on_ranks(
        2, lambda *rank: indexed(7).flat_map(lambda x: five_from(x).batch(2)).shard(*rank, uneven="keep")
    ),
    "unbatch": lambda _: stream().batch(9).shuffle(3).unbatch().batch(7),
    "map, window": lambda _: indexed().map(lambda x: x + 1).window(4, 2).shuffle().batch(4),
    "map, window on a stream": lambda _: (
        stream().map(lambda x: (x, x // 13), "x", ["x", "y"]).window(3, by="y").batch(6)
    ),
    "pack": lambda _: sequences().shuffle().pack("x", 8).batch(4),
    "pack whole": lambda _: sequences().shuffle().pack("x", 8, split=False).batch(4),
    "buckets by boundaries": lambda _: sequences().shuffle().bucket_by_length("x", [3, 5], [8, 6, 4]),
    "buckets in pools": lambda _: sequences().shuffle().bucket_by_length("x", batch_size=6, pool_size=24),
    "buckets by tokens": lambda _: sequences().shuffle().bucket_by_length("x", max_tokens=30, pool_size=24),
    "buckets by shape": lambda _: sequences().shuffle().bucket_by_shape("x", 5),
    "random sampler": lambda _: indexed(sampler=pf.RandomSampler()).batch(7),
    "subset sampler": lambda _: indexed(sampler=pf.SubsetRandomSampler(list(range(5, 55)))).batch(7),
    "weighted sampler": lambda _: indexed(sampler=pf.WeightedRandomSampler([1, 2, 3] * 20, 50)).batch(7),
    "list as sampler": lambda _: indexed(sampler=[x * 7 % 60 for x in range(60)]).batch(7),
    "distributed sampler": lambda _: on_ranks(2, lambda *rank: indexed(sampler=pf.DistributedSampler(*rank)).batch(4)),
    "late shard, split tail": lambda _: on_ranks(3, indexed(22).shuffle().batch(2).shard),
    "late shard, long split tail": lambda _: on_ranks(4, indexed(17).shuffle().batch(2).shard),
    "late shard of a stream": lambda _: on_ranks(3, stream(61).shuffle(16).batch(5).shard),
    "early shard, split tail": lambda _: on_ranks(3, lambda *rank: indexed(61).shuffle().shard(*rank).batch(5)),
    "early shard of files": lambda folder: on_ranks(
        2, lambda *rank: parquet(folder).shard(*rank).shuffle(20).padded_batch(15)
    ),
    "early shard of text files": lambda folder: on_ranks(
        2, lambda *rank: csv(folder).shard(*rank, uneven="keep").shuffle(20).batch(12)
    ),
    "parquet": lambda folder: parquet(folder).padded_batch(16),
    "parquet, buffer": lambda folder: parquet(folder).shuffle(40).padded_batch(16),
    "parquet, default buffer": lambda folder: parquet(folder).shuffle().padded_batch(16),
    "jsonl, buffer, project": lambda folder: jsonl(folder).shuffle(40).project("x").batch(16),
    "jsonl, default buffer": lambda folder: jsonl(folder).shuffle().padded_batch(16),
    "csv, filter, buffer": lambda folder: csv(folder).filter(not_multiple_of(3), "x").shuffle(40).batch(16),
    "csv, default buffer": lambda folder: csv(folder).shuffle().batch(16),
    "lines": lambda folder: lines(folder).batch(16),
    "lines, buffer": lambda folder: lines(folder).shuffle(40).batch(16),
    "lines, default buffer": lambda folder: lines(folder).shuffle().batch(16),
}

# In the release their order depended on how it counted bytes, so they run with BUFFER_BYTES as the limit.
BY_BYTES = {
    "bytes: non-ASCII text": lambda _: texts().shuffle().batch(16),
    "bytes: shrinking map": lambda _: shrunk().shuffle().batch(16),
    "bytes: shrinking map, prefetch": lambda _: shrunk().prefetch().shuffle().batch(16),
    "bytes: filter of indexed rows": lambda _: indexed(900).filter(not_multiple_of(3)).shuffle().batch(70),
    "bytes: batches": lambda _: texts().batch(12).shuffle(),
    "bytes: parquet": lambda folder: parquet(folder).shuffle().padded_batch(16),
    "bytes: parquet, project": lambda folder: parquet(folder).shuffle().project(["x", "seq"]).padded_batch(16),
    "bytes: parquet, buffer, project": lambda folder: parquet(folder).shuffle(120).project(["x", "text"]).batch(16),
    "bytes: jsonl, project": lambda folder: jsonl(folder).shuffle().project(["x", "text"]).batch(16),
    "bytes: csv": lambda folder: csv(folder).shuffle().batch(16),
    "bytes: lines": lambda folder: lines(folder).shuffle().batch(16),
}
CASES |= BY_BYTES

DRAWS_OTHER_ROWS = {"weighted sampler"}  # in each epoch


def jpeg():
    noise = np.random.default_rng(0).integers(0, 256, (960, 1280, 3), np.uint8)
    Image.fromarray(noise).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def photos():
    """The release decoded in full here, because of the prefetch, and at a reduced scale without it."""
    decoded = pf.NumpySlicesDataset({"image": [jpeg()] * 4}).map(vision.Decode())
    return decoded.prefetch().map(vision.Resize(PHOTO_SIZE))
