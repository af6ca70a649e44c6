"""Users' rows on their way to `collate_fn`, tensor subclasses, and samplers."""

import random

import numpy as np
import pytest
import torch
from helpers import PROCESSES, flat, raises, through_json, tuned, values

import pipeflow as pf


class Stored:
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, key):
        return self.rows[key]


SOURCES = {"list": lambda rows: rows, "getitem": Stored, "generator": lambda rows: lambda: iter(rows)}
REORDERINGS = {
    "none": lambda d: d,
    "shuffle": lambda d: d.shuffle().prefetch(),
    "skip and repeat": lambda d: d.skip(1).repeat(2).take(30),
    "split": lambda d: d.split([0.5, 0.5])[0],
    "concat": lambda d: (d + d).shuffle(),
    "mix": lambda d: pf.mix([d, d]).shard(2, 1, uneven="keep"),
}


@pytest.mark.parametrize("reorder", REORDERINGS)
@pytest.mark.parametrize("source", SOURCES)
def test_collate_fn_gets_the_very_objects(source, reorder):
    rows = [[None, torch.ones(n), {"ids": [n]}, (np.zeros(2), "a"), [n, n]][n % 5] for n in range(20)]
    places = {id(row): place for place, row in enumerate(rows)}
    chain = REORDERINGS[reorder](pf.GeneratorDataset(SOURCES[source](rows)))
    seen = flat(values(chain.batch(3, collate_fn=lambda batch: {"x": [places[id(row)] for row in batch]}), seed=1))
    numbered = REORDERINGS[reorder](pf.GeneratorDataset(SOURCES[source]([{"x": places[id(row)]} for row in rows])))
    assert seen == values(numbered, seed=1)


@pytest.mark.parametrize("source", SOURCES)
def test_filters_and_buckets_measure_columns_and_keep_the_objects(source):
    rows = [{"ids": [n] * (1 + n % 4), "keep": n != 3} for n in range(9)]
    data = pf.GeneratorDataset(SOURCES[source](rows)).filter(bool, "keep")
    data = data.bucket_by_length(
        "ids", [3], [4, 2], collate_fn=lambda batch: {"x": [(row["ids"] + [9])[-2:] for row in batch]}
    )
    assert values(data) == [[[0, 9], [1, 9], [4, 9], [5, 9]], [[2, 9], [6, 9]], [[8, 9]], [[7, 9]]]
    with raises(ValueError, "collate_fn", "masks"):
        pf.GeneratorDataset(rows).bucket_by_length("ids", batch_size=2, masks=True, collate_fn=list)


def test_as_python_gives_lists_after_any_step():
    data = pf.NumpySlicesDataset({"x": [[1], [2]]})
    assert values(data.batch(2, collate_fn=lambda rows: {"x": [row["x"] + [9] for row in rows]}, as_python=True)) == [
        [[1, 9], [2, 9]]
    ]
    assert values(data.batch(2, per_batch_map=lambda x, _: [row + [9] for row in x], as_python=True)) == [
        [[1, 9], [2, 9]]
    ]
    with raises(ValueError, "as_python"):
        data.batch(2, as_python=True)


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize("slots", [1, 2, 50])
@pytest.mark.parametrize("indexed", [False, True])
def test_a_source_that_reuses_memory_still_gives_right_rows(indexed, slots, size):
    memory = np.zeros((slots, 2), np.int64)

    class Reusing:
        def __len__(self):
            return 300

        def __getitem__(self, n):
            memory[n % slots] = n
            return {"x": memory[n % slots]}

    source = Reusing() if indexed else lambda: map(Reusing().__getitem__, range(300))
    data = pf.GeneratorDataset(source).batch(size, collate_fn=lambda rows: {"x": [int(row["x"][0]) for row in rows]})
    assert flat(values(data)) == list(range(300))


@pytest.mark.parametrize("workers", [{}, PROCESSES])
def test_collated_tensors_keep_their_strides(workers):
    def collate(rows):
        image = torch.arange(96.0).reshape(2, 3, 4, 4).contiguous(memory_format=torch.channels_last)
        return {"image": image, "more": {"wide": torch.ones(2, 1).expand(2, 5), "turned": torch.ones(3, 2).T}}

    for batch in pf.RangeDataset(6).batch(2, collate_fn=collate, **workers).shuffle():
        assert batch["image"].stride() == (48, 1, 12, 3) and batch["image"].flatten().tolist() == list(range(96))
        assert [tensor.stride() for tensor in batch["more"].values()] == [(1, 0), (1, 2)]


@pytest.mark.parametrize(
    "between",
    [
        lambda d: d.shuffle(4, reshuffle=False).cache(),
        lambda d: d.map(lambda image, target: (image, target), ["image", "target"], **PROCESSES),
        lambda d: d.map(pf.transforms.TypeCast(np.float32), "image"),
        lambda d: d.batch(2, ragged={"image": "list", "target": "list"}).unbatch(),
    ],
)
def test_torchvision_moves_boxes_with_the_image(between):
    v2, kinds = pytest.importorskip("torchvision.transforms.v2"), pytest.importorskip("torchvision.tv_tensors")

    def rows():
        for n in range(1, 5):
            boxes = kinds.BoundingBoxes([[1.0, 1, 4, 3]] * n, format="XYXY", canvas_size=(8, 10 * n))
            yield kinds.Image(torch.arange(10 * n).expand(3, 8, -1).contiguous()), {"boxes": boxes}

    names = ["image", "target"]
    flipped = list(between(pf.GeneratorDataset(rows, names)).map(v2.RandomHorizontalFlip(1.0), names))
    assert len(flipped) == 4
    for row in flipped:
        width = row["image"].shape[-1]
        assert type(row["image"]) is kinds.Image and row["image"][0, 0, 0] == width - 1
        assert row["target"]["boxes"].tolist() == [[width - 4, 1, width - 1, 3]] * (width // 10)
        assert row["target"]["boxes"].canvas_size == (8, width)


def test_a_meta_tensor_keeps_its_affine_and_never_changes_the_source():
    monai = pytest.importorskip("monai")
    volumes = [
        monai.data.MetaTensor(torch.ones(1, 4, 4, 4), affine=torch.diag(torch.tensor([n, n, n, 1.0]))) for n in (1, 2)
    ]

    def noted(volume):
        volume.meta["edits"] = volume.meta.get("edits", 0) + 1
        return volume

    data = pf.NumpySlicesDataset({"x": volumes}).map(noted).map(monai.transforms.Spacing(1.0), **PROCESSES)
    for _ in range(2):
        assert [(row["x"].shape[-1], row["x"].meta["edits"]) for row in data] == [(4, 1), (7, 1)]
    assert next(iter(pf.GeneratorDataset(volumes).batch(2)))["column_0"].shape == (2, 1, 4, 4, 4)


def test_as_tensors_feeds_the_mixups_of_torchvision_and_timm():
    v2, timm = pytest.importorskip("torchvision.transforms.v2"), pytest.importorskip("timm.data")
    batches = pf.NumpySlicesDataset({"x": np.ones((4, 3, 4, 4), np.float32), "y": np.arange(4)}).batch(4)
    for mixup in (v2.MixUp(num_classes=4), timm.Mixup(num_classes=4)):
        mixed = next(iter(batches.map(mixup, ["x", "y"], as_tensors=True)))
        assert mixed["y"].sum(1).tolist() == pytest.approx([1] * 4)
    rows = pf.NumpySlicesDataset({"x": [1, 2]})
    for batched in (False, True):
        assert values(rows.map([torch.Tensor.numpy, torch.neg], as_tensors=True, batched=batched)) == [-1, -2]
        assert values(rows.map_rows(lambda row: {"x": row["x"].neg()}, as_tensors=True, batched=batched)) == [-1, -2]
    with raises(ValueError, "not both"):
        rows.map(abs, as_python=True, as_tensors=True)


@pytest.mark.parametrize("workers", [None, 2])
def test_keys_may_be_any_objects(workers):
    class ByKey:
        def __getitem__(self, key):
            return {"x": repr(key)}

    keys = ["a", (1, 2.5), -1, 10**30, np.int32(3), 7, frozenset([1])] * 20
    data = pf.GeneratorDataset(ByKey(), sampler=keys, num_parallel_workers=workers)
    assert flat(values(data.batch(9))) == list(map(repr, keys))


class Drawing:
    def __init__(self, draw):
        self.draw = draw

    def __iter__(self):
        left = list(range(300))
        while left:
            yield left.pop(int(self.draw() * len(left)))


class OwnGenerator:
    def __init__(self, generator):
        self.generator = generator

    def __iter__(self):
        order = list(range(300))
        self.generator.shuffle(order)
        return iter(order)


SAMPLERS = {
    "random": lambda: Drawing(random.random),
    "numpy": lambda: Drawing(np.random.random),
    "torch": lambda: torch.utils.data.RandomSampler(range(300)),
    "own Random": lambda: OwnGenerator(random.Random()),
    "own Generator": lambda: OwnGenerator(np.random.default_rng()),
    "own RandomState": lambda: OwnGenerator(np.random.RandomState()),
}


@pytest.mark.parametrize("done", [0, 3, 29])
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_sampler_resumes_exactly_in_any_epoch(sampler, done):
    def build():
        return pf.GeneratorDataset([{"x": n} for n in range(300)], sampler=SAMPLERS[sampler]()).batch(10)

    batches = build().create_dict_iterator(seed=3)
    first_epoch = values(batches)
    seen = [next(batches)["x"].tolist() for _ in range(done)]
    state, resumed = through_json(batches), build().create_dict_iterator()
    rest, next_epoch = values(batches), values(batches)
    resumed.load_state_dict(state)
    with tuned(caller_rows=7):
        assert (values(resumed), values(resumed)) == (rest, next_epoch)
    assert sorted(flat(seen + rest)) == list(range(300)) and first_epoch != seen + rest != next_epoch


def test_a_sampler_leaves_the_global_generators_as_they_were():
    data = pf.RangeDataset(300, sampler=Drawing(lambda: random.random() * np.random.random() * torch.rand(())))
    states = lambda: (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())  # noqa: E731
    before = states()
    assert sorted(values(data, "index", seed=0)) == list(range(300))
    assert states() == before


@pytest.mark.parametrize("other", [[2, 1, 0, 3], [0, 1], ["0", "1", "2", "3"]])
def test_a_replay_that_differs_raises(other):
    class Listed:
        def __init__(self, keys):
            self.keys = keys

        def __iter__(self):
            return iter(self.keys)

    batches, resumed = (
        pf.GeneratorDataset(Stored([5] * 4), sampler=Listed(keys)).create_dict_iterator() for keys in (range(4), other)
    )
    next(batches)
    resumed.load_state_dict(through_json(batches))
    with raises(ValueError, "other keys"):
        next(resumed)


def test_a_batch_sampler_may_refill_one_list():
    def refilling():
        batch = []
        for n in range(6):
            batch.append(n)
            if len(batch) == 2:
                yield batch
                batch.clear()

    assert values(pf.GeneratorDataset([{"x": n} for n in range(6)], batch_sampler=refilling())) == [
        [0, 1],
        [2, 3],
        [4, 5],
    ]


@pytest.mark.parametrize("workers", [None, 2])
def test_set_epoch_reaches_a_wrapped_source(workers):
    class Staged(Stored):
        def set_epoch(self, epoch):
            self.stage, self.reads = epoch, 0

        def __getitem__(self, key):
            self.reads += 1
            return {"x": self.stage}

    data = pf.GeneratorDataset(torch.utils.data.Subset(source := Staged([0, 0]), [1]), num_parallel_workers=workers)
    assert [values(data) for _ in range(3)] == [[0], [1], [2]]
    source.set_epoch(10)
    assert [values(data) for _ in range(2)] == [[10], [10]]


@pytest.mark.parametrize("rewinds", [False, True])
def test_looking_at_a_source_that_is_its_own_iterator_loses_no_row(rewinds):
    class Reader:
        at = 0

        def __iter__(self):
            self.at *= not rewinds
            return self

        def __next__(self):
            self.at = (self.at + 1) % 6
            if not self.at:
                raise StopIteration
            return {"x": self.at}

    data = pf.GeneratorDataset(Reader())
    assert data.get_col_names() == ["x"] and values(data) == [1, 2, 3, 4, 5]
    assert data.get_dataset_size() == 5 and values(data) == values(data) == [1, 2, 3, 4, 5]


def tenth(n):
    return {"x": 10 // (n % 4)}


def test_on_error_skips_the_rows_that_a_source_cannot_make():
    class Failing(Stored):
        def __getitem__(self, n):
            return tenth(n)

    for source in (Failing(range(8)), lambda: map(tenth, range(8))):
        batches = pf.GeneratorDataset(source, on_error="skip").batch(4).create_dict_iterator()
        with pytest.warns(pf.PipeflowWarning, match="skipped row [04]"):
            assert values(batches) == [[10, 5, 3, 10], [5, 3]]
        assert sum(step.skipped for step in batches.stats().steps) == 2
    with raises(ZeroDivisionError, "cannot go on"):
        list(pf.GeneratorDataset(lambda: (tenth(n) for n in range(1, 8)), on_error="skip"))
