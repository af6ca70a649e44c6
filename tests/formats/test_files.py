"""What all file sources share: compression, damage, pieces, resuming and ranks."""

import bz2
import gzip
import io
import lzma
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import flat, raises, rows, through_json, values

import pipeflow as pf
from pipeflow.io import records
from pipeflow.ops.sources import files as file_ops

CODECS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", True),
}


def tar_bytes(numbers):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for number in numbers:
            member = tarfile.TarInfo(f"{number}.txt")
            member.size = 3
            archive.addfile(member, io.BytesIO(b"abc"))
    return buffer.getvalue()


def parquet_bytes(numbers):
    pq.write_table(pa.table({"x": list(numbers)}), buffer := io.BytesIO(), row_group_size=9)
    return buffer.getvalue()


FORMATS = {
    "txt": (lambda ns: "".join(f"{n}\n" for n in ns).encode(), pf.TextFileDataset),
    "csv": (lambda ns: ("x\n" + "".join(f"{n}\n" for n in ns)).encode(), pf.CSVDataset),
    "jsonl": (lambda ns: "".join(f'{{"x": {n}}}\n' for n in ns).encode(), pf.JSONDataset),
    "tar": (tar_bytes, lambda path, streaming: pf.TarDataset(path).project("key")),
    "parquet": (parquet_bytes, pf.ParquetDataset),
}


def write(folder, form, parts=3, each=40, codec=None):
    for part in range(parts):
        data = FORMATS[form][0](range(part * each, (part + 1) * each))
        (folder / (f"{part}.{form}" + (f".{codec}" if codec else ""))).write_bytes(
            CODECS[codec](data) if codec else data
        )


def streamed(folder, form):
    return FORMATS[form][1](folder, streaming=True).map(int, None, "x")


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("form", FORMATS)
def test_a_compressed_file_is_read_whole_or_raises(tmp_path, form, codec):
    write(tmp_path, form, 2, 3000 if form != "tar" else 200, codec)
    count = len(read := values(streamed(tmp_path, form)))
    assert read == list(range(count)) and count in (400, 6000)
    path = tmp_path / f"1.{form}.{codec}"
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with raises((OSError, ValueError), path.name):
        rows(streamed(tmp_path, form))


@pytest.mark.parametrize("size", [1024, 1300, 1537, 0])
def test_a_tar_file_that_is_cut_off_raises_wherever_the_cut_is(tmp_path, size):
    (tmp_path / "cut.tar").write_bytes(tar_bytes(range(5))[:size])
    with raises((OSError, ValueError), "cut.tar"):
        rows(pf.TarDataset(tmp_path))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("way", ["blocks", "compressed", "tiny files"])
@pytest.mark.parametrize("form", FORMATS)
def test_a_stream_resumes_anywhere(tmp_path, monkeypatch, form, way, shuffle):
    monkeypatch.setattr(records, "span_bytes", 50)
    monkeypatch.setattr(file_ops, "_GROUP_BYTES", 2**18 if way == "tiny files" else 0)
    write(tmp_path, form, codec="gz" if way == "compressed" else None)
    data = streamed(tmp_path, form)
    iterator, batches, states = (data.shuffle(16) if shuffle else data).batch(11).create_dict_iterator(seed=2), [], []
    for batch in iterator:
        batches.append(batch["x"].tolist())
        states.append(through_json(iterator))
    assert sorted(flat(batches)) == list(range(120))
    for done, state in enumerate(states, 1):
        iterator.load_state_dict(state)
        assert values(iterator) == batches[done:]


def test_resuming_seeks_past_the_rows_that_were_delivered(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "span_bytes", 1000)
    write(tmp_path, "txt", 1, 5000)
    iterator = streamed(tmp_path, "txt").batch(100).create_dict_iterator()
    for _ in range(45):
        next(iterator)
    state = through_json(iterator)
    with open(tmp_path / "0.txt", "r+b") as file:
        file.seek(100)
        file.write(b"\xff" * 10_000)
    iterator.load_state_dict(state)
    assert flat(values(iterator)) == list(range(4500, 5000))


def test_an_early_shard_deals_files_and_spreads_row_groups_evenly(tmp_path):
    for form in ("txt", "parquet"):
        (tmp_path / form).mkdir()
        write(tmp_path / form, form)
    kept = [streamed(tmp_path / "txt", "txt").shard(2, rank, uneven="keep").shuffle(9, seed=rank) for rank in range(2)]
    assert [{x // 40 for x in values(part)} for part in kept] == [{0, 2}, {1}]
    spread = [streamed(tmp_path / "parquet", "parquet").shard(7, rank).shuffle(9).batch(17) for rank in range(7)]
    assert {len(part) for part in spread} == {len(rows(part)) for part in spread} == {2}
    assert sorted(flat(flat(map(values, spread)))) == list(range(120))


@pytest.mark.parametrize("streaming", [False, True])
def test_project_keeps_the_reader_away_from_other_columns(tmp_path, streaming):
    pq.write_table(pa.table({"broken": np.arange(1000) * 7919, "x": np.arange(1000)}), path := tmp_path / "a.parquet")
    with open(path, "r+b") as file:
        file.seek(4)
        file.write(b"\xff" * 200)
    data = pf.ParquetDataset(path, streaming=streaming)
    assert flat(values(data.shuffle(500, seed=1).map(abs, "x", "y").batch(9).project("y"), "y"))[:3] != [0, 1, 2]
    with raises((OSError, ValueError), "a.parquet"):
        rows(data)
    with raises(ValueError, "'typo'", "'x'"):
        rows(pf.ParquetDataset(path, ["typo"], streaming=streaming))


@pytest.mark.parametrize("streaming", [False, True])
def test_an_error_names_the_row_in_its_own_file(tmp_path, streaming):
    write(tmp_path, "txt")
    with raises(ZeroDivisionError, "row 7 of", "2.txt"):
        rows(pf.TextFileDataset(tmp_path, streaming=streaming).map(lambda line: 1 // (int(line) - 87)).shuffle())


def test_folders_globs_and_line_endings(tmp_path):
    for name, content in {
        "b/[1].txt": b"b\r\n\r\nc\rd",
        "a.TXT": b"\xef\xbb\xbfa",
        "_SUCCESS": b"x",
        ".git/x": b"x",
        "e.txt": b"",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    assert values(pf.TextFileDataset(tmp_path), "text") == list("abcd")
    assert values(pf.TextFileDataset(tmp_path / "b/[1].txt", keep_empty=True), "text") == ["b", "", "c", "d"]
    assert rows(pf.TextFileDataset(tmp_path / "e.*")) == rows(pf.CSVDataset(tmp_path / "e.*")) == []
    with raises(FileNotFoundError, "*.csv"):
        pf.CSVDataset(tmp_path / "*.csv")


def test_frames_of_other_libraries_are_read_as_they_are_shown():
    import datasets
    import pandas
    import polars

    columns = {"x": [2**53 + 1, None, 3], "words": [["a"], [], ["b", "c"]]}
    expected = pa.table(columns).to_pylist()
    assert rows(pf.ArrowDataset(polars.DataFrame(columns))) == expected
    assert rows(pf.ArrowDataset(datasets.Dataset.from_dict(columns).select([2, 0]))) == expected[::-2]
    frame = pandas.DataFrame({"x": pandas.array(columns["x"], "Int64")}, pandas.Index(list("pqr"), name="key"))
    assert rows(pf.ArrowDataset(frame))[1] == {"x": None, "key": "q"}
    assert values(pf.NumpySlicesDataset({"x": frame["x"]})) == columns["x"]
