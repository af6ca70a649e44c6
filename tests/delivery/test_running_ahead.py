"""Built-in steps run ahead of a slow loop, and nothing but the speed shows it."""

import gc
import itertools
import threading
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import eventually, flat, numbers, raises, through_json, tuned, values

import pipeflow as pf


@pytest.fixture
def always_ahead():
    with tuned(slow_step_seconds=0, planned_rows=8):
        yield


def rows_made(iterator):
    return iterator.stats().steps[0].rows


def csv_of(path, first):
    path.write_text("x\n" + "".join(f"{number}\n" for number in range(first, first + 20)))
    return path


def test_batches_are_made_while_a_slow_loop_works_but_only_so_many():
    with tuned(planned_rows=16), numbers(10**6).batch(2).create_dict_iterator() as batches:
        for _ in itertools.islice(batches, 9):
            time.sleep(0.005)
        assert eventually(lambda: rows_made(batches) >= 100)
        time.sleep(0.1)
        assert rows_made(batches) < 300


def test_a_large_prefetch_fills_to_its_size():
    calls = []
    with tuned(planned_rows=1, caller_rows=1, task_bytes=1):
        rows = numbers(3100).map(lambda x: (calls.append(x), x)[1]).prefetch(3000).create_dict_iterator()
        next(rows)
        assert eventually(lambda: len(calls) > 3000, 10)
        rows.close()


def test_functions_without_workers_stay_in_the_calling_thread(always_ahead):
    assert set(flat(values(numbers(100).map(lambda _: threading.get_ident()).batch(4)))) == {threading.get_ident()}


def test_the_next_epoch_is_begun_early_and_is_the_same(always_ahead):
    data = pf.RangeDataset(40).rename("index", "x").shuffle().batch(4)
    batches = data.create_dict_iterator(seed=1)
    first = values(batches)
    assert data._passes.started_early._started is not None
    epochs = [first, values(batches), values(batches)]
    batches.set_epoch(0)
    assert values(batches) == first
    with tuned(slow_step_seconds=1e9):
        plain = pf.RangeDataset(40).rename("index", "x").shuffle().batch(4).create_dict_iterator(seed=1)
        assert epochs == [values(plain) for _ in range(3)]


def test_no_function_runs_before_its_epoch(always_ahead):
    calls = []
    data = numbers(40).map(lambda x: (calls.append(x), x)[1], num_parallel_workers=2).batch(4)
    values(data.create_dict_iterator())
    time.sleep(0.1)
    assert len(calls) == 40


def test_data_that_changes_between_epochs_is_not_stale(always_ahead, tmp_path):
    array = np.arange(20)
    in_memory = pf.NumpySlicesDataset({"x": array}).batch(2).create_dict_iterator()
    in_file = pf.CSVDataset(csv_of(tmp_path / "a.csv", 0), streaming=True).batch(2).create_dict_iterator()
    assert flat(values(in_memory)) == flat(values(in_file)) == list(range(20))
    array += 100
    csv_of(tmp_path / "a.csv", 100)
    assert flat(values(in_memory)) == flat(values(in_file)) == list(range(100, 120))


def test_borrowed_tables_and_files_that_rows_name_are_not_stale(always_ahead, tmp_path):
    array, path = np.zeros(4), tmp_path / "row"
    table = pf.ArrowDataset(pa.table({"x": array})).shuffle().batch(2).create_dict_iterator()
    files = pf.NumpySlicesDataset({"x": [str(path)]}).map(pf.transforms.ReadFile()).create_dict_iterator()
    for epoch in range(3):
        array[:] = epoch
        path.write_bytes(bytes([epoch]))
        assert flat(values(table)) == [epoch] * 4 and values(files) == [bytes([epoch])]


def test_a_rewritten_parquet_file_is_read_anew_or_refused(always_ahead, tmp_path):
    def write(column):
        pq.write_table(pa.table({"x": column}), tmp_path / "a.parquet", row_group_size=20)

    write(np.zeros(60, int))
    data = pf.ParquetDataset(tmp_path / "a.parquet", streaming=True).batch(7)
    assert flat(values(data)) == [0] * 60
    write(np.arange(60))
    assert flat(values(data)) == list(range(60))
    write(np.arange(100))
    with raises(ValueError, "a.parquet", "make the dataset again"):
        values(data)


def test_a_state_marks_what_was_delivered(always_ahead):
    data = numbers(100).batch(2)
    batches, resumed = data.create_dict_iterator(), data.create_dict_iterator()
    next(batches)
    assert eventually(lambda: rows_made(batches) > 50)
    resumed.load_state_dict(through_json(batches))
    assert flat(values(resumed)) == list(range(2, 100))


def test_an_error_comes_after_the_batches_before_it(always_ahead):
    words = pf.NumpySlicesDataset({"x": [*map(str, range(30)), "many"]}).map(pf.text.ToNumber(np.int64)).batch(2)
    seen = []
    with raises(ValueError, "many"):
        for batch in words:
            seen += batch["x"].tolist()
    assert seen == list(range(30))


def test_a_dropped_iterator_leaves_no_thread(always_ahead):
    before = set(threading.enumerate())
    batches = numbers(10**6).batch(2).create_dict_iterator()
    next(batches)
    started = set(threading.enumerate()) - before
    del batches
    gc.collect()
    assert started
    assert eventually(lambda: not any(thread.is_alive() for thread in started))
