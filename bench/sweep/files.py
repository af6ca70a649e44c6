"""The file sources."""

import csv
import functools
import gzip
import itertools
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from skimage import data as photos

import pipeflow as pf
from bench.peers import Rows
from bench.sweep.cases import FOLDER, batches, case, shuffled, written

RECORDS = [{"id": row, "score": row / 7, "name": f"user, no. {row}"} for row in range(100_000)]
LINE = "a line of some forty letters, more or less\n"
SOURCES = {"text": pf.TextFileDataset, "csv": pf.CSVDataset, "json": pf.JSONDataset, "parquet": pf.ParquetDataset}


def _write(kind, records, path):
    if kind == "parquet":
        return pq.write_table(pa.Table.from_pylist(records), path)
    line = {
        "text": lambda row: LINE,
        "csv": lambda row: '{id},{score},"{name}"\n'.format(**row),
        "json": lambda row: json.dumps(row) + "\n",
    }[kind]
    data = (("id,score,name\n" if kind == "csv" else "") + "".join(map(line, records))).encode()
    return path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)


def _read(kind, paths):
    for path in paths:
        if kind == "parquet":
            yield from (row for part in pq.ParquetFile(path).iter_batches(4096) for row in part.to_pylist())
            continue
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
            if kind == "csv":
                yield from ((int(a), float(b), c) for a, b, c in itertools.islice(csv.reader(lines), 1, None))
            else:
                yield from map(json.loads, lines) if kind == "json" else (line.rstrip("\n") for line in lines)


@case(kind=SOURCES)
def streamed(kind):
    path = written(f"rows.{kind}", functools.partial(_write, kind, RECORDS))
    return SOURCES[kind](path, streaming=True).batch(48), batches(lambda: _read(kind, [path]))


@case(kind=["text", "csv", "json"])
def gzipped(kind):
    path = written(f"rows.{kind}.gz", functools.partial(_write, kind, RECORDS))
    return SOURCES[kind](path, streaming=True).batch(48), batches(lambda: _read(kind, [path]))


@case(kind=SOURCES)
def first_load_of(kind):
    path = written(f"rows.{kind}", functools.partial(_write, kind, RECORDS))
    return lambda: SOURCES[kind](path).batch(48), batches(lambda: _read(kind, [path]))


def _tiny_files(kind):
    def write(folder):
        folder.mkdir()
        for number in range(10_000):
            _write(kind, RECORDS[3 * number : 3 * number + 3], folder / f"{number}.{kind}")

    return written(f"tiny-{kind}", write)


@case(kind=SOURCES)
def tiny_files_of(kind):
    paths = sorted(_tiny_files(kind).iterdir())
    return SOURCES[kind](paths[0].parent, streaming=True).batch(48), batches(lambda: _read(kind, paths))


@case(kind=SOURCES)
def first_load_of_tiny(kind):
    folder = _tiny_files(kind)
    return lambda: SOURCES[kind](folder).batch(48), batches(lambda: _read(kind, sorted(folder.iterdir())))


@case()
def huge_file():
    path = written("huge.txt", lambda path: path.write_text(LINE * 10**7))
    return pf.TextFileDataset(path).batch(48), batches(lambda: _read("text", [path]))


@case(size=[3000, 100_000])
def tar_members_of(size):
    def write(path):
        with tarfile.open(path, "w") as archive:
            for row in range(min(10_000, 10**8 // size)):
                archive.add(written(f"member-{size}", lambda member: member.write_bytes(bytes(size))), f"{row}.bin")

    def read():
        with tarfile.open(path, "r|") as archive:
            yield from ((member.name, archive.extractfile(member).read()) for member in archive)

    path = written(f"members-{size}.tar", write)
    return pf.TarDataset(path).batch(48), batches(read)


@case(decode=[False, True])
def image_folder_decoding(decode):
    def write(folder):
        photo = Image.fromarray(photos.astronaut()).resize((64, 64))
        for number in range(2000):
            (folder / str(number % 10)).mkdir(parents=True, exist_ok=True)
            photo.save(folder / str(number % 10) / f"{number}.jpg")

    def read(row):
        path = paths[row]
        return np.array(Image.open(path).convert("RGB")) if decode else path.read_bytes(), row % 10

    paths = sorted(written("photos", write).glob("*/*"))
    return pf.ImageFolderDataset(FOLDER / "photos", decode=decode).shuffle().batch(48), shuffled(Rows(len(paths), read))


@case(kind=["mnist", "cifar10"])
def image_set(kind):
    def write(folder):
        folder.mkdir()
        (folder / "test_batch.bin").write_bytes(bytes(3073 * 10_000))
        for name, header, size in (("images-idx3", [2051, 10_000, 28, 28], 784), ("labels-idx1", [2049, 10_000], 1)):
            (folder / f"t10k-{name}-ubyte").write_bytes(np.array(header, ">u4").tobytes() + bytes(size * 10_000))

    data = (pf.MnistDataset if kind == "mnist" else pf.Cifar10Dataset)(written("image-sets", write), "test")
    images = np.ones((10_000, *data.output_shapes()[0]), np.uint8)
    return data.shuffle().batch(48), shuffled(Rows(len(images), lambda row: (images[row], row % 10)))
