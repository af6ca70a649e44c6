"""Users' own subclasses of `Format`."""

import gzip
import itertools
import lzma

import fsspec
import numpy as np
import pyarrow as pa
import pytest
from helpers import flat, raises, rows, run_script, through_json, values

import pipeflow as pf

CODECS = {"txt": bytes, "gz": gzip.compress, "xz": lzma.compress}


class Lines(pf.Format):
    def read(self, file):
        while lines := list(itertools.islice(file, 4)):
            yield pa.record_batch({"x": list(map(int, lines))})


def format_of(read):
    return type("Custom", (pf.Format,), {"read": staticmethod(read)})()


@pytest.fixture(params=CODECS)
def folder(tmp_path, request):
    for start in range(0, 40, 10):
        text = "".join(f"{x}\n" for x in range(start, start + 10))
        (tmp_path / f"{start:02}.{request.param}").write_bytes(CODECS[request.param](text.encode()))
    return tmp_path


@pytest.mark.parametrize("streaming", [None, True])
def test_reading_shuffling_and_sharding(folder, streaming):
    def source(**options):
        return pf.FileDataset(folder, Lines(), streaming=streaming, **options)

    assert values(source()) == list(range(40))
    assert sorted(shuffled := values(source(shuffle=True), seed=0)) == list(range(40)) != shuffled
    assert sorted(flat(values(source(num_shards=2, shard_id=rank)) for rank in range(2))) == list(range(40))
    assert streaming or source()[13]["x"] == 13


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("done", [1, 4, 10, 17, 40])
def test_a_stream_resumes(folder, shuffle, done):
    sources = [pf.FileDataset(folder, Lines(), streaming=True) for _ in range(2)]
    first, resumed = ((data.shuffle(8) if shuffle else data).create_dict_iterator() for data in sources)
    for _ in range(done):
        next(first)
    resumed.load_state_dict(through_json(first))
    assert values(resumed) == values(first)


def test_a_url_is_read(tmp_path):
    with fsspec.open(url := f"memory://{tmp_path.name}/a.txt", "wb") as file:
        file.write(b"1\n2\n")
    assert values(pf.FileDataset(url, Lines())) == [1, 2]


@pytest.mark.parametrize("streaming", [False, True])
def test_buffers_may_be_reused_and_tables_may_be_empty_or_returned(tmp_path, streaming):
    def read(file):
        buffer = np.zeros(2, np.int64)
        yield pa.table({"x": buffer[:0]})
        while file.readinto(buffer):
            yield pa.table({"x": buffer})

    np.arange(6).tofile(path := tmp_path / "a.bin")
    whole = format_of(lambda file: pa.table({"x": np.frombuffer(file.read(), np.int64)}))
    for reader in (format_of(read), whole):
        assert values(pf.FileDataset(path, reader, streaming=streaming)) == list(range(6))
    assert rows(pf.FileDataset(path, format_of(lambda file: []), streaming=streaming)) == []


@pytest.mark.parametrize("streaming", [False, True])
def test_errors_keep_their_type_and_name_the_file(folder, streaming):
    with raises(KeyError, "00."):
        rows(pf.FileDataset(folder, format_of(lambda file: {}["key"]), streaming=streaming))
    for wrong, name in (([{"x": 1}], "dict"), (None, "NoneType")):
        with raises(TypeError, "Custom.read must yield pyarrow tables", name, "00."):
            rows(pf.FileDataset(folder, format_of(lambda file, wrong=wrong: wrong), streaming=streaming))
    (folder / "bad.txt").write_text("1\nnone\n")
    with raises(ValueError, "none", "bad.txt"):
        rows(pf.FileDataset(folder, Lines(), streaming=streaming))


def test_a_wrong_format_raises_at_once(tmp_path):
    with raises(TypeError, "Empty", "read(self, file)"):
        pf.FileDataset(tmp_path, type("Empty", (pf.Format,), {})())
    with raises(TypeError, "an instance", "Lines"):
        pf.FileDataset(tmp_path, Lines)


def test_importing_pipeflow_imports_no_reader(tmp_path):
    code = "import sys, pipeflow; print({'torch', 'pyarrow.parquet', 'pyarrow.csv', 'fsspec'} & set(sys.modules))"
    assert run_script(tmp_path, code)[0] == "set()\n"
