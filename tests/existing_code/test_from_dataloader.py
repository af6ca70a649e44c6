"""`from_dataloader` is held to DataLoader itself."""

import collections
import itertools
import os
import pickle
import random
import sys
import time

import cloudpickle
import numpy as np
import pytest
import torch
from helpers import raises, through_json, tuned
from torch.utils import data
from torch.utils.data import DataLoader, IterableDataset, default_collate, get_worker_info

import pipeflow as pf

cloudpickle.register_pickle_by_value(sys.modules[__name__])

Point = collections.namedtuple("Point", "x y")
Point.__module__, Point.__qualname__ = __name__, "Point"


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if torch.is_tensor(theirs):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape) and ours.equal(theirs)
    elif isinstance(theirs, np.ndarray):
        assert ours.dtype == theirs.dtype and np.array_equal(ours, theirs)
    elif isinstance(theirs, dict | list | tuple):
        assert len(ours) == len(theirs) and (not isinstance(theirs, dict) or list(ours) == list(theirs))
        for key in theirs if isinstance(theirs, dict) else range(len(theirs)):
            assert_same(ours[key], theirs[key])
    else:
        assert ours == theirs


LEAVES = [
    lambda n: n,
    lambda n: n / 4,
    lambda n: n if n % 2 else n + 0.5,
    lambda n: n % 2 == 0,
    lambda n: f"row {n}",
    lambda n: b"%d" % n,
    lambda n: np.float32(n),
    lambda n: np.uint8(n),
    lambda n: np.full((2, 3), n, np.int16),
    lambda n: np.arange(6.0).reshape(2, 3).T + n,
    lambda n: np.full(5000, n, np.float32),
    lambda n: np.zeros(0),
    lambda n: torch.tensor(n),
    lambda n: torch.full((2,), n, dtype=torch.bfloat16),
    lambda n: torch.arange(24.0).reshape(2, 3, 4).permute(2, 0, 1) + n,
    lambda n: [n, n + 1, n + 2],
    lambda n: torch.Size([n, 2]),
]


def random_row(draw, depth=0):
    if depth == 2 or draw.random() < 0.3:
        return draw.choice(LEAVES)
    parts = [random_row(draw, depth + 1) for _ in range(draw.randint(2, 3))]
    wrap = draw.choice([
        tuple,
        list,
        lambda cells: dict(zip("abc", cells, strict=False)),
        lambda cells: dict(enumerate(cells)),
        lambda cells: collections.OrderedDict(zip("cba", cells, strict=False)),
        lambda cells: Point(*cells[:2]),
    ])  # fmt: skip
    return lambda n: wrap([part(n) for part in parts])


class Rows:
    def __init__(self, count, make):
        self.count, self.make = count, make

    def __len__(self):
        return self.count

    def __getitem__(self, key):
        return self.make(int(key))


class ManyAtOnce(Rows):
    def __getitems__(self, keys):
        return [self.make(int(key) + len(keys)) for key in keys]


class Stream(IterableDataset):
    """Its workers get shares of unequal size."""

    def __init__(self, count, make):
        self.count, self.make = count, make

    def __iter__(self):
        worker = get_worker_info()
        for n in range(self.count):
            if worker is None or min(n % 4, worker.num_workers - 1) == worker.id:
                yield self.make(n)


COLLATORS = [
    None,
    None,
    None,
    list,
    lambda rows: {"batch": default_collate(rows), "size": len(rows), "all": [len(rows), None]},
    lambda rows: None if len(rows) % 2 else (default_collate(rows),),
]


def random_loader(seed):
    draw = random.Random(seed)
    count, make, size = draw.randint(1, 45), random_row(draw), draw.choice([None, 1, 3, 8])
    generator = torch.Generator().manual_seed(seed)
    workers = draw.choice([1, 2, 3]) if seed % 12 == 0 else 0
    options = {"num_workers": workers, "persistent_workers": bool(workers) and draw.random() < 0.5, "batch_size": size}
    if size:
        options |= {"collate_fn": draw.choice(COLLATORS), "drop_last": draw.random() < 0.3}
    if draw.random() < (0.5 if workers else 0.25):
        return DataLoader(Stream(count, make), **options)
    rows, keys = draw.choice([Rows, ManyAtOnce])(count, make), [draw.randrange(count) for _ in range(count)]
    order = draw.choice([
        {},
        {"shuffle": True, "generator": generator},
        {"sampler": keys},
        {"sampler": np.array(keys)},
        {"sampler": data.SubsetRandomSampler(keys, generator)},
        {"sampler": data.RandomSampler(rows, True, 70, generator)},
        {"sampler": data.WeightedRandomSampler([1 + key for key in keys], 20, generator=generator)},
        {"sampler": data.DistributedSampler(rows, 2, 1, seed=seed)},
        {"batch_sampler": [keys[start : start + 1 + start % 3] for start in range(0, count, 3)]},
        {"batch_sampler": torch.tensor(keys).split(4)},
    ])  # fmt: skip
    if "batch_sampler" in order:
        options |= {"batch_size": 1, "drop_last": False}
    return DataLoader(rows, **options, **order)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("seed", range(int(os.environ.get("LOADERS", 150))))
def test_random_loaders_give_the_same_batches_and_resume(seed):
    def ours():
        source = pf.from_dataloader(random_loader(seed))
        return (source.prefetch() if seed % 3 == 1 else source).as_dataloader()

    theirs, loader, epochs = random_loader(seed), ours(), []
    for epoch in range(3):
        getattr(theirs.sampler, "set_epoch", int)(epoch)
        epochs.append(list(theirs))
    assert_same(list(loader), epochs[0])
    done = random.Random(seed).randint(min(1, len(epochs[1])), len(epochs[1]))
    batches = iter(loader)
    with tuned(caller_rows=1 + seed % 9):
        assert_same(list(itertools.islice(batches, done)), epochs[1][:done])
    if done:
        resumed = ours()
        resumed.load_state_dict(through_json(loader))
        assert_same(list(resumed), epochs[1][done:])
        assert_same(list(resumed), epochs[2])
    if not isinstance(theirs.dataset, IterableDataset):
        assert (len(loader), len(loader.dataset), loader.batch_size) == (
            len(theirs),
            len(theirs.dataset),
            theirs.batch_size,
        )


@pytest.mark.parametrize("more", [lambda source: source, lambda source: source.prefetch()])
def test_dict_and_tuple_iterators_name_the_parts(more):
    def first(row, **options):
        return next(more(pf.from_dataloader(DataLoader([row] * 2, 2))).create_dict_iterator(**options))

    ones = torch.tensor([1, 1])
    assert_same(first((1, "a", [1, 1])), {"column_0": ones, "column_1": ("a", "a"), "column_2": [ones, ones]})
    assert_same(first(1), {"column_0": ones})
    assert_same(first(Point(1, 1)), {"x": ones, "y": ones})
    assert_same(first({"a": {"b": 1}}, output_numpy=True), {"a": {"b": ones.numpy()}})
    with raises(ValueError, "same keys"):
        list(more(pf.from_dataloader(DataLoader([{"a": 1}, {"b": 1}], None))))


def test_it_is_a_source_like_any_other():
    source = pf.from_dataloader(DataLoader(data.TensorDataset(torch.arange(10.0), torch.arange(10)), 4))
    mapped = source.map(lambda x: x * 2).map(pf.transforms.TypeCast(np.int32), "column_1")
    assert_same(next(iter(mapped.as_dataloader())), [torch.arange(4.0) * 2, torch.arange(4, dtype=torch.int32)])
    assert [int(row["column_1"]) for row in source.unbatch()] == list(range(10))
    assert [len(x) for x, _ in (source.skip(1) + source.take(1)).as_dataloader()] == [4, 2, 4]
    assert [[y.tolist() for _, y in source.shard(2, rank).as_dataloader()] for rank in (0, 1)] == [
        [[0, 1, 2, 3], [8]],
        [[4, 5, 6, 7], [9]],
    ]
    assert source.cache()[2]["column_1"].tolist() == [8, 9]
    assert (len(source), source.get_batch_size(), source.get_col_names()) == (3, 4, ["column_0", "column_1"])
    assert next(iter(source.as_dataloader(device="meta")))[0].is_meta


def test_workers_get_their_info_and_a_fresh_dataset_for_worker_init_fn():
    class Range(IterableDataset):
        start, stop = 0, 12

        def __iter__(self):
            worker = get_worker_info()
            return ((n, worker.id, worker.seed % 2**31, random.random()) for n in range(self.start, self.stop))

    def narrow(worker_id):
        dataset = get_worker_info().dataset
        share = (dataset.stop - dataset.start) // 2
        dataset.start += share * worker_id
        dataset.stop = dataset.start + share

    loader = pf.from_dataloader(DataLoader(Range(), None, num_workers=2, worker_init_fn=narrow)).as_dataloader()
    epochs = list(loader), list(loader)
    for epoch in epochs:
        assert [row[:2] for row in epoch] == [[n // 2 + n % 2 * 6, n % 2] for n in range(12)]
    assert len({row[2] for epoch in epochs for row in epoch}) == 4
    assert len({row[3] for epoch in epochs for row in epoch}) == 24


@pytest.mark.parametrize("kind", [Rows, Stream])
def test_a_worker_that_dies_is_replaced(kind, tmp_path):
    def make(n):
        if n == 17 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), 9)
        return n

    with pytest.warns(pf.PipeflowWarning, match="replaced"):
        batches = list(pf.from_dataloader(DataLoader(kind(30, make), 2, num_workers=2)).as_dataloader())
    assert sorted(torch.cat(batches).tolist()) == list(range(30))


@pytest.mark.parametrize("more", [lambda source: source, lambda source: source.take(99)])
@pytest.mark.parametrize("kind", [Rows, Stream])
@pytest.mark.parametrize("error", [KeyError, StopIteration])
def test_an_error_names_its_place_and_loses_no_batch(kind, error, more):
    failures = [error("bad row")]

    def make(n):
        if n == 6 and failures:
            raise failures.pop()
        return n

    batches = more(pf.from_dataloader(DataLoader(kind(10, make), 4))).create_tuple_iterator()
    assert next(batches)[0].tolist() == [0, 1, 2, 3]
    with raises(KeyError if error is KeyError else RuntimeError, "row 6" if kind is Rows else "batch 1"):
        next(batches)
    assert [x.tolist() for (x,) in batches] == [[4, 5, 6, 7], [8, 9]]


def test_the_timeout_does_not_count_the_start_of_workers():
    slow = Rows(8, lambda n: time.sleep(30 if n == 5 else 0) or torch.tensor(n))
    batches = iter(pf.from_dataloader(DataLoader(slow, 4, num_workers=1, timeout=1)).as_dataloader())
    assert next(batches).tolist() == [0, 1, 2, 3]
    with raises(TimeoutError, "1.0 seconds"):
        next(batches)


@pytest.mark.parametrize("more", [lambda source: source, lambda source: source.prefetch()])
def test_a_collate_fn_may_reuse_its_buffer(more):
    buffer = torch.zeros(2, dtype=torch.int64)
    loader = DataLoader(range(40), 2, collate_fn=lambda rows: buffer.copy_(torch.tensor(rows)))
    assert torch.cat(list(more(pf.from_dataloader(loader)).as_dataloader())).tolist() == list(range(40))


def test_a_stream_that_shuffles_with_a_global_generator_resumes():
    class Shuffled(IterableDataset):
        def __iter__(self):
            left = list(range(40))
            while left:
                yield left.pop(random.randrange(len(left)))

    batches, resumed = (pf.from_dataloader(DataLoader(Shuffled(), 4)).create_tuple_iterator() for _ in range(2))
    before, first = random.getstate(), [next(batches) for _ in range(3)]
    resumed.load_state_dict(through_json(batches))
    assert sorted(torch.cat([x for (x,) in [*first, *resumed]]).tolist()) == list(range(40))
    assert random.getstate() == before


def test_the_users_own_set_epoch_wins():
    def loader():
        return DataLoader(range(20), 20, sampler=data.DistributedSampler(range(20), 1, 0))

    theirs, original = loader(), loader()
    ours = pf.from_dataloader(original).as_dataloader()
    for epoch in (7, 8, 3):
        theirs.sampler.set_epoch(epoch)
        original.sampler.set_epoch(epoch)
        assert_same([list(ours), list(ours)], [list(theirs), list(theirs)])
    for each in (ours, theirs):
        each.sampler.set_epoch(1)
    assert_same(list(ours), list(theirs))


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_keep_their_edits_only_if_they_are_persistent(persistent):
    boxes = np.ones((2, 1000))
    rows = Rows(2, lambda n: np.multiply(boxes[n], 2, out=boxes[n])[0])
    loader = pf.from_dataloader(DataLoader(rows, 2, num_workers=1, persistent_workers=persistent)).as_dataloader()
    assert [batch.tolist() for _ in range(2) for batch in loader] == [[2, 2], [4, 4] if persistent else [2, 2]]


def test_the_draws_of_monai_resume_on_other_workers():
    monai = pytest.importorskip("monai")

    def build(workers):
        rows = monai.data.Dataset(
            [torch.zeros(1, 2)] * 40, monai.transforms.Compose([monai.transforms.RandGaussianNoise(1)])
        )
        return pf.from_dataloader(
            monai.data.DataLoader(rows, batch_size=2, num_workers=workers)
        ).create_tuple_iterator()

    batches, resumed = build(2), build(1)
    next(batches)
    resumed.load_state_dict(through_json(batches))
    rest = [x.flatten().tolist() for (x,) in batches]
    assert rest == [x.flatten().tolist() for (x,) in resumed] and len(set(map(tuple, rest))) == 19


def test_a_loader_that_no_trainer_would_shard_warns_that_it_is_sharded(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    source = pf.from_dataloader(DataLoader(range(4), 2))
    with pytest.warns(pf.PipeflowWarning, match=r"shard\(1, 0\)"):
        assert torch.cat(list(source.as_dataloader())).tolist() == [2, 3]
    assert torch.cat(list(source.shard(1, 0).as_dataloader())).tolist() == [0, 1, 2, 3]
    with raises(ValueError, "3 batches of one row"):
        next(iter(pf.RangeDataset(3).batch(1).as_dataloader()))


def test_the_loader_stands_in_for_the_original():
    rows = Rows(10, int)
    loader = pf.from_dataloader(DataLoader(rows, 4, sampler=[1, 2, 3])).as_dataloader()
    assert (loader.dataset.count, loader.dataset[7], list(loader.sampler), len(loader.sampler)) == (10, 7, [1, 2, 3], 3)
    assert isinstance(loader.dataset, Rows) and len(iter(loader)) == 1
    assert len(pickle.loads(cloudpickle.dumps(loader)).dataset) == 10
    loader.dataset.make, loader.batch_sampler.batch_size = lambda n: -n, 2
    assert next(iter(loader)).tolist() == [-1, -2]
    with raises(ValueError, "collate_fn"):
        loader.collate_fn = list


@pytest.mark.parametrize(
    ("chain", "rows"),
    [
        (lambda d: d.shuffle().batch(4, True).map(abs).prefetch(), 10),
        (lambda d: d.shard(2, 0).batch(4), 10),
        (lambda d: (d.batch(3) + d.take(4).batch(3)).repeat(2), 28),
        (lambda d: d.batch(4).take(2), 8),
        (lambda d: d.filter(bool).batch(4), None),
        (lambda d: d.batch(4).skip(1), None),
    ],
)
def test_the_dataset_of_a_loader_counts_rows_or_raises(chain, rows):
    dataset = chain(pf.RangeDataset(10)).as_dataloader().dataset
    with raises(TypeError, "not known") if rows is None else tuned():
        assert len(dataset) == rows


def test_what_cannot_be_converted_faithfully_raises():
    class Doubling(DataLoader):
        def __iter__(self):
            return (2 * batch for batch in super().__iter__())

    with raises(TypeError, "Doubling", "__iter__"):
        pf.from_dataloader(Doubling(range(4)))
    with raises(TypeError, "DataLoader", "list"):
        pf.from_dataloader([1])


def test_objects_move_to_a_device_in_their_own_way():
    class Batch:
        def __init__(self, rows):
            self.x = torch.tensor(rows)

        def to(self, device):
            self.x = self.x.to(device)

    def collate(rows):
        return {"packed": torch.nn.utils.rnn.pack_sequence([torch.ones(2), torch.ones(1)]), "own": Batch(rows)}

    chains = (
        pf.from_dataloader(DataLoader([1, 2], 2, collate_fn=collate)),
        pf.GeneratorDataset([1, 2]).batch(2, collate_fn=collate),
    )
    for chain in chains:
        batch = next(chain.create_dict_iterator(device="meta"))
        assert batch["packed"].data.is_meta and batch["own"].x.is_meta
        assert batch["packed"].batch_sizes.tolist() == [2, 1]
