import json

import pytest
from helpers import raises, rows, values
from hypothesis import given
from hypothesis import strategies as st

import pipeflow as pf
from pipeflow.io import json as json_format
from pipeflow.io import records


@pytest.fixture(params=[False, True], ids=["loaded", "streamed"])
def read(request, tmp_path):
    def dataset(content):
        text = content if isinstance(content, str) else "".join(json.dumps(row) + "\n" for row in content)
        (tmp_path / "rows.json").write_text(text)
        return pf.JSONDataset(tmp_path / "rows.json", streaming=request.param)

    return dataset


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-02", "2024-01-02 03:04:05"],
        [{"at": ["2024-01-02"]}, {"at": []}],
        [2**64 - 1, 1],
        [2**53 + 1, None],
        [[None, 1], [2]],
        [[None, "a"], None],
        [[[1, 2], [3, 4]], [[5], [6, 7]], []],
        [[{"a": 1}], []],
        [None, None],
        [1e300, 2.0],
        [float("inf"), 2.0],
    ],
)
def test_values_arrive_as_they_were_written(read, cells):
    assert values(read([{"x": cell} for cell in cells])) == cells


def test_keys_that_first_appear_late(read, monkeypatch):
    monkeypatch.setattr(records, "span_bytes", 100)
    written = [{"x": 1}] * 50 + [{"x": 2, "late": "here"}]
    assert rows(read(written)) == [{"late": None} | row for row in written]
    monkeypatch.setattr(json_format, "_SAMPLED_BYTES", 10)
    assert [row.get("late") for row in rows(read(written))] == [None] * 50 + ["here"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('{"x": 1}\n{"x": 2', ["line 2", "cut off"]),
        ('[{"x": 1},\n{"x": 2}', ["cut off"]),
        ('{"x": 1}\n{"x": }\n', ["line 2"]),
        ('{"x": 1}\n{"x": "a"}\n', ["line 2", "x"]),
        ('{"x": 1}\n7\n', ["line 2", "object"]),
        (f'{{"x": 1}}\n{{"x": {2**70 + 1}}}\n', ["line 2", "rounded"]),
        (f'{{"x": 0.5}}\n{{"x": {2**53 + 1}}}\n', ["line 2", "rounded"]),
        ('{"x": ' + "[" * 100_000 + "]" * 100_000 + "}", ["nested", "64"]),
    ],
    ids=range(8),
)
def test_a_damaged_file_raises_and_says_where(read, content, words):
    with raises(ValueError, "rows.json", *words):
        rows(read(content))


@given(
    texts=st.lists(st.text('{}[]"\\,\né', max_size=8), min_size=1, max_size=15),
    indent=st.sampled_from([None, 2]),
    as_array=st.booleans(),
    span=st.integers(8, 90),
)
def test_any_text_survives_wherever_the_blocks_end(tmp_path_factory, texts, indent, as_array, span):
    written, path = [{"x": text, "in": {"y": [text]}} for text in texts], tmp_path_factory.getbasetemp() / "any.json"
    parts = [written] if as_array else written
    path.write_text("\n".join(json.dumps(part, indent=indent, ensure_ascii=False) for part in parts), "utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "span_bytes", span)
        assert rows(pf.JSONDataset(path, streaming=True)) == written
