"""What the random chains do not reach: options, distributions, and how little work is done."""

import collections
import gc
import threading

import numpy as np
import pyarrow as pa
import pytest
import torch
from helpers import flat, numbers, of_cells, raises, rows, stream, values

import pipeflow as pf
from pipeflow.ops.order import cache, shuffle


def sequences(lengths):
    return pf.NumpySlicesDataset({"x": np.arange(len(lengths)), "ids": [np.full(n, n) for n in lengths]})


def counted(calls):
    return lambda x: calls.append(int(x)) or x


def test_padding_options():
    data = sequences([3, 1, 5])
    options = {"max_length": 4, "truncate": "left", "pad_side": "left", "masks": True, "lengths": {"ids": "n"}}
    (batch,) = rows(data.padded_batch(3, pad_info={"ids": (None, -1)}, time_major=True, **options))
    assert np.transpose(batch["ids"]).tolist() == [[-1, 3, 3, 3], [-1, -1, -1, 1], [5, 5, 5, 5]]
    assert batch["ids_mask"] == (np.array(batch["ids"]) > 0).tolist() and batch["n"] == [3, 1, 4]
    assert [np.shape(ids) for ids in values(data.padded_batch(2, pad_to_multiple_of=4, max_length=6), "ids")] == [
        (2, 4),
        (1, 6),
    ]
    nested = of_cells({"ids": [1], "label": 0}, {"ids": [2, 2], "label": 1}).padded_batch(2, masks=True)
    assert rows(nested) == [{"x": {"ids": [[1, 0], [2, 2]], "label": [0, 1]}, "x_mask": [[True, False], [True, True]]}]
    assert values(of_cells([1], [2.5, 3]).padded_batch(2, lengths=True), "x_length") == [[1, 2]]


def test_ragged_forms_along_another_axis():
    made = [np.full((2, n), n, np.float32) for n in (1, 3)]
    (packed,), (nested,) = (of_cells(*made).batch(2, ragged={"x": (form, 1)}) for form in ("packed", "nested"))
    assert np.array_equal(packed["x"], np.hstack(made)) and packed["x_offsets"].tolist() == [0, 1, 4]
    assert [row.tolist() for row in nested["x"].unbind()] == [row.tolist() for row in made]


def test_a_token_budget_holds_with_boundaries_and_with_durations():
    lengths = np.random.default_rng(0).integers(1, 200, 500)
    bounded = rows(sequences(lengths).bucket_by_length("ids", [10, 50], max_tokens=400, pad_to_multiple_of=8))
    assert sorted(flat(values(bounded))) == list(range(500)) and 300 < max(np.size(b["ids"]) for b in bounded) <= 400
    calls = []
    timed = pf.NumpySlicesDataset({"x": np.arange(500), "seconds": lengths / 10}).map(counted(calls), "x")
    batches = timed.map(lambda x: [x], "x").bucket_by_length("x", length_column="seconds", max_tokens=60)
    assert batches.get_dataset_size() > 80 and not calls
    assert max(len(seconds) * max(seconds) for seconds in values(batches, "seconds")) <= 60


def test_many_open_buckets_keep_a_state_small_and_exact():
    data = (
        sequences(np.random.default_rng(0).integers(1, 300, 3000)).filter(lambda x, ids: True).bucket_by_shape("ids", 3)
    )
    whole, iterator = values(data), data.create_dict_iterator()
    for _ in range(700):
        next(iterator)
    iterator.load_state_dict(state := iterator.state_dict())
    assert len(str(state)) < 1000 and values(iterator) == whole[700:]


def test_only_what_is_needed_is_mapped():
    calls = []
    data = sequences([2] * 100).map(counted(calls), "x")
    for chain in (
        data.shuffle().take(5),
        data.filter(lambda ids: True, "ids").skip(95),
        data.map(abs, "ids").shuffle().bucket_by_length("ids", batch_size=5).shard(20, 3),
    ):
        calls.clear()
        assert sorted(np.ravel(values(chain))) == sorted(calls) and len(calls) == 5
    calls.clear()
    assert len(flat(values((data + data).shuffle().padded_batch(5).prefetch().shard(20, 0)))) == len(calls) == 10


def test_one_rank_of_1024_maps_only_its_share():
    calls = []
    mine = flat(values(numbers(1024 * 16).map(counted(calls)).shuffle().batch(8).shard(1024, 1000)))
    assert mine == calls and len(mine) == 16


def test_spreading_batches_that_are_already_collated_and_rows_that_were_repeated():
    for build in (
        lambda *rank: numbers(14).batch(4).filter(len).shard(*rank),
        lambda *rank: numbers(7).shard(*rank).repeat(2).batch(4),
    ):
        ranks = [values(build(3, rank)) for rank in range(3)]
        assert len(set(map(len, ranks))) == 1 and len(flat(flat(ranks))) == 14
    with raises(ValueError, "drop", "keep"):
        rows(numbers(14).batch(4).shard(2, 0).filter(len))
    with raises(ValueError, "torch.distributed"):
        rows(numbers(14).shard(2, 0, uneven="drop").filter(bool))
    assert [len(values(stream(9).shard(2, rank, uneven="drop").batch(4))) for rank in range(2)] == [1, 1]
    assert len(values(stream(9).shard(2, 1).batch(2).repeat().take(7))) == 7


def test_a_stratified_split_keeps_the_proportions():
    labels = ["rare"] * 10 + ["some"] * 90 + ["many"] * 900
    parts = pf.NumpySlicesDataset({"x": np.arange(1000), "label": labels}).split([0.7, 0.2, 0.1], stratify="label")
    assert [collections.Counter(values(part, "label"))["rare"] for part in parts] == [7, 2, 1]
    assert sorted(flat(map(values, parts))) == list(range(1000))


def test_no_row_leaks_between_parts():
    fixed = numbers(100).shuffle(reshuffle=False)
    repeated = stream(100).filter(lambda x: pf.rng().random() < 0.9).repeat(2)
    for first, second in ((fixed.take(50), fixed.skip(50)), fixed.split([50, 50]), repeated.split([0.5, 0.5])):
        assert not set(values(first, seed=1)) & set(values(second, seed=2))


def test_branches_of_one_shuffle_stay_in_step_and_two_shuffles_do_not():
    once = numbers(50).shuffle()
    assert all(row["x"] == row["y"] for row in rows(once.zip(once.rename("x", "y"))))
    assert not all(row["x"] == row["y"] for row in rows(once.zip(numbers(50).shuffle().rename("x", "y"))))
    with pytest.warns(pf.PipeflowWarning, match="rows left"):
        assert len(rows(stream(3).zip(pf.RangeDataset(4)))) == 3
    assert len(numbers(3).zip(pf.RangeDataset(2).repeat())) == 3


def test_a_streams_default_buffer_is_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(shuffle, "DEFAULT_BYTES", 80)
    order = values(stream(100).shuffle())
    assert order != sorted(order) and [x // 10 for x in order] == [x // 10 for x in range(100)]


def test_a_row_that_comes_twice_draws_anew():
    def draw(x):
        return pf.rng().integers(2**60)

    for data in (
        numbers(2, sampler=[0] * 8),
        numbers(2, sampler=iter([0] * 8)),
        numbers(4).batch(2).unbatch().repeat(2),
        numbers(4) + numbers(4),
    ):
        assert len(set(values(data.map(draw)))) == 8
    with raises(RuntimeError, "inside a function"):
        pf.rng()


def test_rng_works_in_sources():
    class Noise:
        def __len__(self):
            return 6

        def __getitem__(self, row):
            return {"x": pf.rng().random()}

    def generate():
        generator = pf.rng()
        return ({"x": generator.random()} for _ in range(6))

    for source in (Noise(), torch.utils.data.Subset(Noise(), range(6)), generate):
        drawn = values(pf.GeneratorDataset(source), seed=1)
        assert len(set(drawn)) == 6 and drawn == values(
            pf.GeneratorDataset(source).map(lambda x: x + 0 * pf.rng().random()), seed=1
        )


def test_samplers():
    class Endless(pf.Sampler):
        def __iter__(self):
            while True:
                yield from reversed(range(self.dataset_size))

    assert values(numbers(3, sampler=Endless(5))) == [2, 1, 0, 2, 1]
    firsts = values(numbers(3, sampler=pf.WeightedRandomSampler([1, 3, 6], 1, replacement=False)).repeat(1000), seed=0)
    assert np.allclose(np.bincount(firsts) / 1000, [0.1, 0.3, 0.6], atol=0.05)
    source = torch.utils.data.TensorDataset(torch.arange(4), torch.arange(4) * 2)
    data = pf.GeneratorDataset(source, batch_sampler=[[3, 0], [1]], collate_fn=torch.utils.data.default_collate)
    assert rows(data.create_tuple_iterator()) == [[[3, 0], [6, 0]], [[1], [2]]] and len(data) == 2


def test_a_cache_on_disk_lasts_as_long_as_its_dataset(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_SEGMENT_BYTES", 30_000)
    source = stream(20).map(lambda x: (np.full((x + 1, 100), x), str(x), torch.tensor(x)), "x", ["x", "word", "tensor"])
    cached = source.cache(tmp_path / "new")
    assert "not counted" in repr(cached) and not (tmp_path / "new").exists()
    assert sorted(rows(cached.shuffle()), key=lambda row: row["tensor"]) == rows(source)
    assert len(cached) == 20 and len(list((tmp_path / "new").iterdir())) == 1
    del cached
    gc.collect()
    assert not list((tmp_path / "new").iterdir())


def test_prefetch_moves_work_off_the_calling_thread_also_before_a_shuffle():
    data = numbers(4).map(lambda _: threading.get_ident()).prefetch()
    assert threading.get_ident() not in values(data) + values(data.shuffle())


def test_nulls_inside_lists_and_structures():
    data = pf.ArrowDataset(pa.table({"x": [[1, None], None, [3]], "s": [{"a": 1}, None, {"a": None}]}))
    assert values(data.drop_null("x")) == [[3]] and values(data.drop_null("s")) == [[1, None]]
    assert values(data.fill_null({"x": []}).fill_null({"x": 0})) == [[1, 0], [], [3]]
    assert values(data.fill_null({"s": 0}), "s") == [{"a": 1}, {"a": 0}, {"a": 0}]


def test_packing_whole_sequences_fills_the_rows():
    lengths = np.random.default_rng(0).lognormal(4.5, 0.6, 20_000).astype(int).clip(1, 2048)
    packed = [row["segment_ids"] for row in sequences(lengths).project("ids").shuffle().pack("ids", 2048, split=False)]
    assert (torch.stack(packed) > 0).sum() == lengths.sum() > 0.98 * 2048 * len(packed)
