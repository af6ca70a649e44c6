from pathlib import Path

import numpy as np
import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from helpers import numbers, of_cells, raises, rows, start_script, values

import pipeflow as pf
from pipeflow.api import export
from pipeflow.columns import from_arrow
from pipeflow.columns.nested import map_leaves

READERS = {"parquet": pf.ParquetDataset, "arrow": pf.ArrowDataset}
both = pytest.mark.parametrize("form", READERS)


def every_kind():
    return pf.GeneratorDataset(
        [
            {
                "half": np.float16(n),
                "count": None if n == 1 else 2**53 + n,
                "boxes": np.ones((n, 4), np.float32),
                "image": np.full((2, n + 1, 3), n, np.uint8),
                "brain": torch.full((2,), n / 4, dtype=torch.bfloat16),
                "words": ["a"] * n,
                "raw": b"\0" * n,
                "when": np.datetime64(n, "s"),
                "nest": {"pair": (n, [0.5] * (n + 1))},
            }
            for n in (2, 1, 0)
        ]
    )


def described(data):
    def describe(leaf):
        return (leaf.dtype, leaf.shape, leaf.tolist()) if hasattr(leaf, "dtype") else leaf

    return [map_leaves(describe, row) for row in data]


@both
def test_every_kind_of_cell_reads_back_with_its_dtype_and_shape_and_opens_in_pandas(tmp_path, form):
    every_kind().save(path := tmp_path / f"out.{form}")
    assert described(READERS[form](path)) == described(every_kind())
    assert len((pandas.read_parquet if form == "parquet" else pandas.read_feather)(path)) == 3


@both
def test_files_of_format_1_stay_readable(form):
    assert described(READERS[form](Path(__file__).with_name(f"format-1.{form}"))) == described(every_kind())


@both
def test_types_may_widen_after_the_first_rows_are_written(tmp_path, monkeypatch, form):
    monkeypatch.setattr(export, "_GROUP_ROWS", 2)
    monkeypatch.setattr(from_arrow, "_WORTH_JOINING", 0)
    cells = [None] * 5 + [[1]] * 4 + [[2.5, 3]]
    of_cells(*cells).save(path := tmp_path / f"out.{form}")
    assert values(READERS[form](path, sampler=range(9, -1, -1))) == cells[::-1]
    assert list(tmp_path.iterdir()) == [path]


@both
def test_a_save_that_is_killed_leaves_the_old_file(tmp_path, form):
    numbers(3).save(path := tmp_path / f"out.{form}")
    code = """
        import os, sys, pipeflow as pf
        data = pf.RangeDataset(10**6).map(lambda xs: os.kill(os.getpid(), 9) if xs[0] > 400_000 else xs, batched=True)
        data.save(sys.argv[1])
    """
    with start_script(tmp_path, code, path) as process:
        process.communicate(timeout=60)
    assert process.returncode == -9 and values(READERS[form](tmp_path / f"*.{form}")) == [0, 1, 2]


def test_refusals(tmp_path):
    with raises(ValueError, ".parquet"):
        numbers(1).save(tmp_path / "out.csv")
    with raises(TypeError, "'x'", "cannot be saved"):
        of_cells(object()).save(tmp_path / "out.arrow")
    assert not list(tmp_path.iterdir())
    pq.write_table(pa.table({"x": [1]}, metadata={"pipeflow.format": "2"}), tmp_path / "new.parquet")
    with raises(ValueError, "format 2", "upgrade"):
        rows(pf.ParquetDataset(tmp_path))
