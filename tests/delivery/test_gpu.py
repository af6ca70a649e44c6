import collections

import numpy as np
import pytest
import torch
from helpers import PROCESSES, flat, numbers, raises, rows, through_json, values

import pipeflow as pf

gpu = pytest.mark.gpu
Pair = collections.namedtuple("Pair", ["left", "right"])


def blocks(count, size=2**18, **workers):
    return numbers(count).map(lambda x: np.full(size, x, np.float32), **workers)


def test_other_devices_get_a_plain_copy_of_every_tensor():
    (batch,) = (
        pf.GeneratorDataset([{"cell": Pair(1, {"x": [2.0]}), "word": "a"}]).batch(1).create_dict_iterator(device="meta")
    )
    assert batch["cell"].left.is_meta and batch["cell"].right["x"].is_meta and batch["word"] == ["a"]


def test_bad_devices_are_refused_at_once():
    with raises(ValueError, "device"):
        numbers(1).create_dict_iterator(device="gpu")
    with raises(ValueError, "output_numpy"):
        numbers(1).create_dict_iterator(output_numpy=True, pin_memory=True)


@gpu
@pytest.mark.parametrize("workers", [{}, {"num_parallel_workers": 2}, PROCESSES])
def test_pinned_batches_stay_right_under_the_users_own_asynchronous_copies(workers):
    weights, copies = torch.ones(4096, 4096, device="cuda"), []
    for batch in blocks(96, **workers).batch(2).create_dict_iterator(pin_memory=True):
        assert batch["x"].is_pinned()
        torch.mm(weights, weights)
        copies.append(batch["x"].to("cuda", non_blocking=True))
    assert [row.unique().tolist() for row in torch.cat(copies)] == [[x] for x in range(96)]


@gpu
@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("products", [0, 6])
def test_values_are_right_however_busy_the_stream_is(keep, products):
    data = pf.NumpySlicesDataset({"x": np.arange(128, dtype=np.float32)[:, None].repeat(2**19, 1)}).batch(4)
    seen = []
    with torch.cuda.stream(torch.cuda.Stream()):
        weights = torch.ones(4096, 4096, device="cuda")
        for batch in data.create_dict_iterator(device="cuda"):
            for _ in range(products):
                torch.mm(weights, weights)
            seen.append(batch["x"] if keep else torch.stack(batch["x"].aminmax(dim=1), 1))
        assert [row.unique().tolist() for row in torch.cat(seen)] == [[x] for x in range(128)]


@gpu
def test_every_kind_of_cell_arrives_on_the_device():
    made = [
        {"pair": Pair(n, [0.5]), "half": torch.ones(n + 1).bfloat16(), "ids": [n] * n, "word": "a"} for n in range(3)
    ]
    data = pf.GeneratorDataset(made).batch(3, ragged={"half": "list", "ids": "nested"})
    (batch,) = data.create_dict_iterator(device="cuda")
    assert type(batch["pair"]) is Pair and batch["pair"].right.is_cuda and batch["word"] == ["a"] * 3
    assert [(half.dtype, half.is_cuda, len(half)) for half in batch["half"]] == [
        (torch.bfloat16, True, n) for n in (1, 2, 3)
    ]
    assert batch["ids"].is_cuda and [row.tolist() for row in batch["ids"].unbind()] == [[], [1], [2, 2]]
    padded = pf.GeneratorDataset(made).project("ids").padded_batch(2, masks=True)
    assert rows(padded, device="cuda") == rows(padded, pin_memory=True) == rows(padded)


@gpu
def test_a_state_marks_what_was_delivered_and_an_error_follows_the_batches_copied_ahead():
    data = blocks(40).map(lambda x: x[: 2**17] + 0 // int(x[0] != 30)).batch(2)
    iterator, resumed = (data.create_dict_iterator(device="cuda") for _ in range(2))
    next(iterator)
    resumed.load_state_dict(through_json(iterator))
    seen = []
    with pytest.raises(ZeroDivisionError):
        for batch in resumed:
            seen += batch["x"][:, 0].tolist()
    assert seen == list(range(2, 30))


@gpu
def test_memory_on_the_device_and_in_pinned_pages_stays_flat():
    data = pf.NumpySlicesDataset({"x": np.ones((256, 2**18), np.float32)}).shuffle().batch(16)

    def held_after(epochs):
        for _ in range(epochs):
            assert sum(batch["x"].sum().item() for batch in data.create_dict_iterator(device="cuda")) == 2**26
        return torch.cuda.memory_reserved(), torch.cuda.host_memory_stats()["allocated_bytes.current"]

    early, late = held_after(10), held_after(60)
    assert all(after <= before + 2**27 for before, after in zip(early, late, strict=True))
    assert flat(values(numbers(5).batch(2), device="cuda")) == list(range(5))
