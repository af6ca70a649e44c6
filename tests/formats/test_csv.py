import csv
import datetime
import io
import math

import numpy as np
import pytest
import torch
from helpers import raises, rows, values
from hypothesis import given
from hypothesis import strategies as st

import pipeflow as pf
from pipeflow.io import records

CLEAN = 'id,price,note\n1,2.5,"a, b"\n2,-1.25,"two\nlines"\n3,7,café\n'
ROWS = [
    {"id": 1, "price": 2.5, "note": "a, b"},
    {"id": 2, "price": -1.25, "note": "two\nlines"},
    {"id": 3, "price": 7, "note": "café"},
]


@pytest.fixture(params=[False, True], ids=["loaded", "streamed"])
def read(request, tmp_path):
    def dataset(content, **options):
        (tmp_path / "table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return pf.CSVDataset(tmp_path / "table.csv", streaming=request.param, **options)

    return dataset


def resaved(**dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(csv.reader(io.StringIO(CLEAN)))
    return text.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        *(resaved(delimiter=delimiter) for delimiter in ",;\t|"),
        resaved(quoting=csv.QUOTE_ALL),
        resaved(lineterminator="\r").replace("two\nlines", '"two\nlines"').replace('""', '"'),
        "\ufeff" + CLEAN,
        "sep=;\n" + resaved(delimiter=";"),
        "\n,,\n" + CLEAN.replace("\n3", "\n\n,,\n  \n3") + ",,\n,\n",
        CLEAN.replace("id,price,note", " id , price,note "),
        CLEAN.replace("2.5", " +2.5 ").rstrip(),
        resaved().replace("\r\n", ",\n"),
        CLEAN + "\x1a",
        CLEAN.replace("-", "\N{MINUS SIGN}"),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, content):
    assert rows(read(content)) == ROWS


@pytest.mark.parametrize(
    ("content", "word", "fix"),
    [
        ("Sales in May\n" + CLEAN, "skip_rows", {"skip_rows": 1}),
        ("Sales, May\n\n" + CLEAN, "skip_rows", {"skip_rows": 1}),
        ("Sales,,\n" + CLEAN, "skip_rows", {"skip_rows": 1}),
        ("Sales,May,2024\n" + CLEAN, "skip_rows", {"skip_rows": 1}),
        (resaved(delimiter=";").replace(".", ","), "decimal_point", {"decimal_point": ","}),
        (CLEAN.encode("cp1252"), "encoding", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "encoding", {"encoding": "utf-16"}),
        (CLEAN.encode("utf-16-le"), "encoding", {"encoding": "utf-16-le"}),
    ],
)
def test_an_ambiguous_file_names_the_argument_that_fixes_it(read, content, word, fix):
    with raises(ValueError, word, "table.csv"):
        rows(read(content))
    assert rows(read(content, **fix)) == ROWS


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('a,b\n1,x\n2,"open\n3,y\n4,z\n', ["line 3", "quote"]),
        ('a,b\n1,"open\n2,y\n3,"z"\n', ["line 2", "quote"]),
        ("a,b\n1,2\n\n3\n", ["line 4", "1 cells"]),
        ("a,b\n,(kg)\n1,2\n3,4\n", ["'(kg)'", "skip_rows"]),
        ("a,b\n1,2\n3,4\nTotal,6\n", ["'Total'", "column_types"]),
        ("a,b\n1,2.5\n3,(4.5)\n", ["'(4.5)'", "negative"]),
        ("a,a\n1,2\n", ["'a' twice"]),
        ("1,2.5\n3,4.5\n", ["column_names"]),
        ('a,b\n1,"1,234.5"\n', ["'b'", "thousands"]),
        ("a,day\n1,01/02/2024\n", ["'day'", "column_types"]),
        ("a,day\n1,1 Feb 2024\n", ["'day'", "column_types"]),
    ],
)
def test_a_damaged_file_raises_and_says_where(read, content, words):
    with raises(ValueError, "table.csv", *words):
        rows(read(content))


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "1"],
        ["0x1F", "2"],
        [str(2**70), "1"],
        [str(2**53 + 1), "0.5"],
        ["1e999", "1"],
        ['5" nail', "NA"],
        ["NA", "NA"],
        ["A1", "2", "3"],
    ],
)
def test_what_would_change_as_a_number_stays_text(read, cells):
    assert values(read("n,x\n" + "".join(f"1,{cell}\n" for cell in cells))) == cells


def test_types_and_nulls(read):
    content = (
        f"big,flag,when,rate,none\n{2**64 - 1},TRUE,2024-02-01T10:00:00+01:00,NA,\n,false,2024-02-01T09:00:00Z,0.5,\n"
    )
    first, second = rows(read(content))
    assert (first["big"], second["big"], first["flag"], first["none"]) == (2**64 - 1, None, True, None)
    assert first["when"] == second["when"] == datetime.datetime(2024, 2, 1, 9) and math.isnan(first["rate"])
    typed = read("a,day\n007,31.01.2024\n", column_types={"a": np.int16, "day": "%d.%m.%Y"})
    assert rows(typed) == [{"a": 7, "day": datetime.datetime(2024, 1, 31)}]
    assert next(iter(typed))["a"].dtype == torch.int16
    with raises(ValueError, "31.02.2024"):
        rows(read("a,day\n1,31.02.2024\n", column_types={"day": "%d.%m.%Y"}))
    assert rows(read(",a\n0,5\n")) == [{"column_0": 0, "a": 5}]


def test_late_values_in_a_stream(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "span_bytes", 64)
    (tmp_path / "a.csv").write_text("n,late\n" + "1,\n" * 100 + "2,word\n2.5,\n")
    data = pf.CSVDataset(tmp_path / "a.csv", streaming=True)
    assert values(data.project("late"), "late") == [None] * 100 + ["word", None]
    with raises(ValueError, "a.csv", "line 103", "'2.5'", "column_types"):
        rows(data)


def test_rows_of_megabytes_are_read_and_one_over_the_limit_is_refused(read, monkeypatch):
    content = f'n,text\n1,"{"x" * 5_000_000}"\n2,y\n'
    assert list(map(len, values(read(content), "text"))) == [5_000_000, 1]
    monkeypatch.setattr(records, "RECORD_LIMIT", 2**21)
    with raises(ValueError, "line 2", "limit"):
        rows(read(content))


@given(
    cells=st.lists(st.tuples(*[st.text('ab,;"\r\n é', max_size=8).map("x".__add__)] * 2), min_size=1, max_size=20),
    delimiter=st.sampled_from(",;\t"),
    span=st.integers(8, 80),
)
def test_any_text_survives_wherever_the_blocks_end(tmp_path_factory, cells, delimiter, span):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("p", "q"), *cells])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "span_bytes", span)
        assert list(pf.CSVDataset(path, streaming=True).create_tuple_iterator()) == cells
