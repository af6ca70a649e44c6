"""Ordinary programs whose results would be wrong without any error."""

import io
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import flat, numbers, raises, rows, stream, values
from PIL import Image

import pipeflow as pf


@pytest.mark.parametrize("held_in", [lambda array: array, lambda array: {"x": array}, lambda array: (array,)])
def test_a_large_array_is_copied_if_its_maker_still_holds_the_row(held_in):
    row = held_in(np.zeros(10_000))

    def refill(x):
        array = row if isinstance(row, np.ndarray) else row["x" if isinstance(row, dict) else 0]
        array[:] = x
        return row

    cells = [cell["x"] if isinstance(cell, dict) else cell for cell in values(numbers(20).map(refill))]
    assert [cell[-1] for cell in cells] == list(range(20))


def test_a_subset_of_a_dataset_that_reuses_its_buffer_gives_right_rows():
    class Refilled:
        buffer = np.zeros(2)

        def __getitem__(self, index):
            self.buffer[:] = index
            return {"x": self.buffer}

    assert values(pf.GeneratorDataset(torch.utils.data.Subset(Refilled(), [5, 3, 8])).batch(3)) == [
        [[5, 5], [3, 3], [8, 8]]
    ]


def test_a_cached_image_keeps_its_format_and_is_safe_from_edits():
    Image.new("L", (8, 8)).save(file := io.BytesIO(), "PNG")
    images = numbers(1).map(lambda _: Image.open(io.BytesIO(file.getvalue()))).cache()
    halved = images.map(lambda image: (image.thumbnail((image.width // 2,) * 2), f"{image.format} {image.width}")[1])
    assert values(halved) == values(halved) == ["PNG 4"]


def test_a_tokeniser_that_is_called_directly_guards_its_ids_too():
    with raises(TypeError, "as_python"):
        pf.text.ToNumber(np.int64)(["1", "2"]) + [3]


@pytest.mark.skipif(sys.platform != "linux", reason="it is about glibc")
def test_after_import_a_large_array_still_goes_back_to_the_system():
    program = """
import numpy as np, pipeflow, psutil
before = psutil.Process().memory_info().rss
np.ones(10 << 20, np.uint8)
print(psutil.Process().memory_info().rss - before)
"""
    assert int(subprocess.check_output([sys.executable, "-c", program])) < 2**21


def test_a_stack_dataset_over_a_reused_buffer_gives_right_rows():
    class Refilled:
        buffer = np.zeros(1)

        def __len__(self):
            return 6

        def __getitem__(self, index):
            self.buffer[:] = index
            return self.buffer

    assert flat(values(pf.GeneratorDataset(torch.utils.data.StackDataset(x=Refilled())))) == list(range(6))


@pytest.mark.parametrize("between", [lambda d: d.project("x"), lambda d: d.map(abs, "y"), lambda d: d.rename("y", "z")])
def test_steps_on_other_columns_change_no_pixel(between):
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (400, 400, 3), np.uint8)).save(
        file := io.BytesIO(), "JPEG"
    )
    decoded = pf.NumpySlicesDataset({"x": [file.getvalue()], "y": [1]}).map(pf.vision.Decode(), "x")
    resize = pf.vision.Resize((32, 32))
    assert values(between(decoded).map(resize, "x")) == values(decoded.map(resize, "x"))


@pytest.mark.parametrize(
    "batches",
    [
        lambda d: d.padded_batch(3, time_major=True),
        lambda d: d.batch(3, ragged={"x": "packed"}),
        lambda d: d.padded_batch(3).map(np.transpose),
    ],
)
def test_batches_from_flat_map_are_never_cut_along_another_axis(batches):
    rows_of_one = pf.NumpySlicesDataset({"x": [[1], [], [1, 2, 3, 4]]})
    for data in (
        numbers(1).flat_map(lambda _: batches(rows_of_one)),
        numbers(1).flat_map(lambda _: rows_of_one.padded_batch(3)).map(np.transpose),
    ):
        with raises(ValueError, "cannot be split", '"drop"'):
            rows(data.shard(2, 0))


def test_full_batches_from_flat_map_stay_full():
    data = numbers(1).flat_map(lambda _: numbers(9).batch(3, drop_remainder=True))
    assert [values(data.shard(2, rank)) for rank in (0, 1)] == [[[0, 1, 2]], [[3, 4, 5]]]


def test_shuffled_batches_of_a_stream_are_split_by_their_rows():
    data = stream(4).map(lambda x: [x] * 6).batch(4).map(np.transpose).shuffle()
    assert [values(data.shard(2, rank)) for rank in (0, 1)] == [[[[0, 1]] * 6], [[[2, 3]] * 6]]


@pytest.mark.parametrize(
    "function", [lambda lists: [ids + [2] for ids in lists], lambda lists: lists.__setitem__(0, lists[0] / 2) or lists]
)
def test_a_batched_function_cannot_mistake_an_array_for_its_lists(function):
    with raises(TypeError, "as_python"):
        rows(pf.GeneratorDataset([{"x": [5, 6]}, {"x": [7]}]).map(function, batched=True))
