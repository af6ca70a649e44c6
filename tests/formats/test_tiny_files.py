"""Tiny files are parsed in one go. That must give what reading them one by one gives."""

import re
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from helpers import raises, rows
from hypothesis import given
from hypothesis import strategies as st

import pipeflow as pf
from pipeflow.io import tiny_files
from pipeflow.ops.sources import files as file_ops

CONTENTS = {
    pf.TextFileDataset: ["a\nb\n", "c", "", "\n\nd\r\n\r\n", "e\rf\r", "\ufeffg\n", "é\n", "h\0i", b"\xff\n", b"\0j"],
    pf.CSVDataset: [
        *(
            "a,b\n1,x\n2,y\n",
            "a,b\n3,z",
            "a,b\n",
            "a,b\n\ufeff3,y\n",
            "",
            "\ufeffa,b\r\n4,w\r\n",
            "b,a\nv,5\n",
            "a;b\n6;u\n",
        ),
        *(
            'a,b\n7,"s\nt"\n',
            "a,b\n\n8,r\n,\n",
            'a,b\n9,"q\n',
            'a,b\n1,p"\n',
            "a,b\n1\n",
            "a,c\n1,o\n",
            b"a,b\n1,\xff\n",
        ),
    ],
    pf.JSONDataset: [
        *('{"a": 1}\n{"a": 2}\n', '{"a": 3}', "", "[]", '[{"a": 4},\n {"a": 5}]', '\ufeff{"a": 6}\r\n'),
        *('[{"a": 7}', '{"a": 8}]', '{"a": ', "9}", '[{"a": 1}]]', '[[{"a": 2}]', '{"a": "x', '{"a": "y"}', "1\n"),
    ],
}


def outcome(source, folder, streaming, **options):
    """Each row with the place that an error in it would name, or else the file at fault."""

    def refuse(*_):
        raise KeyError

    data = source(folder, streaming=streaming, **options)
    try:
        found = rows(data)
    except ValueError as error:
        return re.findall(r"\d\.part", str(error))[:1]
    places = []
    for number in range(len(found)):
        with pytest.raises(KeyError) as caught:
            rows(data.skip(number).map(refuse))
        places.append(caught.value.__notes__)
    return found, places


@pytest.mark.parametrize("source", CONTENTS)
@given(streaming=st.booleans(), data=st.data())
def test_rows_places_and_faults_are_those_of_single_files(source, streaming, data):
    options = {"keep_empty": data.draw(st.booleans())} if source is pf.TextFileDataset else {}
    with tempfile.TemporaryDirectory() as folder:
        for number, text in enumerate(data.draw(st.lists(st.sampled_from(CONTENTS[source]), min_size=2, max_size=4))):
            Path(folder, f"{number}.part").write_bytes(text if isinstance(text, bytes) else text.encode())
        together = outcome(source, folder, streaming, **options)
        with mock.patch.object(file_ops, "_GROUP_BYTES", 0):
            assert together == outcome(source, folder, streaming, **options)


@pytest.mark.parametrize("streaming", [False, True])
def test_an_unfit_value_names_its_own_file(tmp_path, streaming):
    for number in range(40):
        (tmp_path / f"{number:02}.csv").write_text(f"a,b\n1,2\n{'x' if number == 33 else 3},4\n")
    with raises(ValueError, "33.csv", "line 3"):
        rows(pf.CSVDataset(tmp_path, column_types={"a": int}, streaming=streaming))


@pytest.mark.parametrize("start", ["sep=,\n", ";,|\n", "\n"])
def test_what_precedes_the_rows_of_a_later_file_is_no_row(tmp_path, start):
    (tmp_path / "a").write_text("1,2\n")
    (tmp_path / "b").write_text(f"{start}3,4\n")
    assert rows(pf.CSVDataset(tmp_path, ",", column_names=["a", "b"])) == [{"a": 1, "b": 2}, {"a": 3, "b": 4}]


@pytest.mark.parametrize(("text", "word"), [("a,b\n1,2\n3,4\nTotal,6\n", "sums"), ("a,b\nkg,m\n1,2\n3,4\n", "header")])
def test_a_row_that_is_no_data_is_noticed_when_every_file_has_it(tmp_path, text, word):
    for name in "abc":
        (tmp_path / name).write_text(text)
    with raises(ValueError, word):
        rows(pf.CSVDataset(tmp_path))


def test_a_nan_in_one_file_lets_no_number_overflow_in_another(tmp_path):
    (tmp_path / "a.json").write_text('{"v": NaN}')
    (tmp_path / "b.json").write_text('{"v": 1e400}')
    with raises(ValueError, "b.json"):
        rows(pf.JSONDataset(tmp_path))


def test_a_file_that_has_grown_is_read_whole(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text("one\n")
    data = pf.TextFileDataset(tmp_path)
    (tmp_path / "a").write_text("one\ntwo\n")
    assert [row["text"] for row in data] == ["one", "two", "one"]


def test_a_slow_reader_holds_up_no_other(tmp_path):
    for name in "ab":
        (tmp_path / name).write_bytes(name.encode("utf-16"))
    with tiny_files._reading:
        assert rows(pf.TextFileDataset(tmp_path, encoding="utf-16")) == [{"text": "a"}, {"text": "b"}]
