"""`to(device)`. Each test of values also runs on a GPU, where there is one."""

import numpy as np
import pytest
import torch
from helpers import PROCESSES, numbers, raises, through_json, values

import pipeflow as pf
from pipeflow import transforms, vision
from pipeflow.columns.devices import buffers_in

devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
MEAN, STD = [120.0, 110.0, 100.0], [60.0, 50.0, 40.0]
STEPS = {
    "rescale": [vision.Rescale(1 / 255, -0.5)],
    "normalize": [vision.Normalize(MEAN, STD), vision.HWC2CHW()],
    "normalize channels first": [vision.ToTensor(), vision.Normalize([0.5, 0.4, 0.3], [0.2] * 3, is_hwc=False)],
    "cast": [transforms.TypeCast(np.float16)],
}


def batches(count=22):
    generator = np.random.default_rng(0)
    labels = np.eye(5, dtype=np.float32)[generator.integers(5, size=count)]
    images = generator.integers(256, size=(count, 9, 7, 3), dtype=np.uint8)
    return pf.NumpySlicesDataset({"image": images, "label": labels}).shuffle().batch(4)


def assert_same(moved, plain, device):
    got, expected = (list(data.create_dict_iterator(seed=5)) for data in (moved, plain))
    assert {tensor.device.type for batch in got for tensor in batch.values()} == {device}
    torch.testing.assert_close(got, expected, check_device=False, rtol=1e-5, atol=1e-4)


@devices
@pytest.mark.parametrize("name", STEPS)
def test_transforms_give_what_they_give_before_the_move(name, device):
    assert_same(batches().to(device).map(STEPS[name], "image"), batches().map(STEPS[name], "image"), device)


@devices
@pytest.mark.parametrize("mix", [vision.MixUpBatch(0.8), vision.CutMixBatch(1.0, 0.7)])
def test_mixing_draws_what_it_draws_before_the_move(mix, device):
    def mixed(data):
        return data.map(transforms.TypeCast(np.float32), "image").map(mix, ["image", "label"])

    assert_same(mixed(batches().to(device)), mixed(batches()), device)


@devices
def test_functions_get_the_tensors_of_the_device_and_cannot_change_the_source(device):
    def double(image):
        assert image.device.type == device
        return image.mul_(2)

    array = np.arange(8)
    data = pf.NumpySlicesDataset({"x": array}).batch(4).to(device).map(double).filter(lambda x: x[0] > 0)
    assert values(data) == values(data) == [[8, 10, 12, 14]] and array.tolist() == list(range(8))


def test_nothing_after_the_move_needs_the_values_on_the_cpu():
    data = batches().to("meta").map(STEPS["normalize"], "image").map(vision.MixUpBatch(), ["image", "label"])
    shapes = [batch["image"].shape for batch in data.map(lambda x: x + 1, "label").take(6) if batch["image"].is_meta]
    assert shapes == [(4, 3, 9, 7)] * 5 + [(2, 3, 9, 7)]


def test_arrays_and_numbers_from_a_function_become_tensors_on_the_device():
    data = numbers(2).batch(2).to("meta").map(lambda _: (np.ones(2), 1.5, torch.ones(1)), "x", ["a", "b", "c"])
    assert [tensor.is_meta for tensor in next(data.create_tuple_iterator())] == [True] * 3


@devices
@pytest.mark.parametrize("dtype", [np.uint16, np.int32, np.float32])
def test_a_cast_refuses_values_that_do_not_fit(dtype, device):
    def cast(value):
        data = pf.NumpySlicesDataset({"x": np.array([1, value], dtype)}).batch(2).to(device)
        return values(data.map(transforms.TypeCast(np.int16)))

    assert cast(200) == [[1, 200]]
    with raises(ValueError, "40000"):
        cast(40_000)


def test_a_state_loads_with_and_without_the_move():
    plain = numbers(12).shuffle().batch(3).create_dict_iterator()
    moved = numbers(12).shuffle().batch(3).to("cpu").create_dict_iterator()
    next(plain)
    moved.load_state_dict(through_json(plain))
    assert values(moved) == values(plain)


@pytest.mark.parametrize(
    ("misuse", "word"),
    [
        (lambda _: numbers(3).to("cpu"), "after batch"),
        (lambda data: data.to("meta"), "already"),
        (lambda data: data.map(vision.Resize(4), "image"), "before to"),
        (lambda data: data.map(abs, "image", **PROCESSES), "after it"),
        (lambda data: data.save("never.parquet"), "before to"),
        (lambda data: data.unbatch(), "after it"),
        (lambda data: data.create_dict_iterator(device="meta"), "cpu"),
        (lambda data: data.create_dict_iterator(output_numpy=True), "output_numpy"),
    ],
)
def test_what_cannot_follow_the_move_is_refused(misuse, word):
    with raises(ValueError, word):
        list(misuse(batches().to("cpu")))


def test_batches_stay_on_the_cpu_under_another_default_device():
    with torch.device("meta"):
        assert values(pf.NumpySlicesDataset({"x": [[1], [2, 3]]}).padded_batch(2)) == [[[1, 0], [2, 3]]]


def unusual_tensors():
    pieces, eye = [torch.ones(2), torch.ones(3)], torch.eye(3)
    return [torch.nested.nested_tensor(pieces, layout=torch.jagged), eye.to_sparse(), eye.to_sparse_csr()]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_buffers_of_nested_and_sparse_tensors_are_plain():
    parts = [buffers_in(tensor) for tensor in unusual_tensors()]
    assert list(map(len, parts)) == [2, 2, 3]
    assert all(part.layout == torch.strided and not part.is_nested for own in parts for part in own)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_nested_and_sparse_tensors_are_pinned_also_under_a_default_device():
    tensors = unusual_tensors()
    data = numbers(2).batch(2).map(lambda x: (x, *tensors), "x", ["x", "nested", "coo", "csr"])
    with torch.device("cuda"):
        (pinned,), (moved,) = data.create_tuple_iterator(pin_memory=True), data.create_tuple_iterator(device="cuda")
    assert all(part.is_pinned() for tensor in pinned for part in buffers_in(tensor))
    assert all(tensor.is_cuda for tensor in moved)
