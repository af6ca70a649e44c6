import dataclasses
import json
import pickle
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import PROCESSES, flat, numbers, raises, rows, stream, through_json, values

import pipeflow as pf


def test_a_loop_after_break_goes_on_and_loops_past_the_last_epoch_are_empty():
    iterator = numbers(4).create_dict_iterator(num_epochs=2)
    assert next(iter(iterator))["x"] == 0
    assert [values(iterator) for _ in range(3)] == [[1, 2, 3], [0, 1, 2, 3], []]


def test_looking_draws_no_seed_and_uses_no_epoch():
    def first_pass(look):
        torch.manual_seed(0)
        look(data := numbers(50).shuffle().filter(bool))
        return values(data)

    assert first_pass(lambda d: (d.get_dataset_size(), d.preview(), d.output_types(), repr(d))) == first_pass(id)


def test_an_iterable_that_does_not_start_afresh_raises():
    once = iter([{"x": 1}])
    data = pf.GeneratorDataset(lambda: once)
    assert values(data) == [1]
    with raises(RuntimeError, "start afresh"):
        rows(data)


def test_shapes_and_types_of_ragged_text_and_batches():
    data = pf.NumpySlicesDataset({"ids": [[1], [2, 2]], "word": ["a", "b"]})
    assert data.output_shapes(estimate=True) == [[None], []]
    assert data.padded_batch(2).output_shapes() == [[2, 2], [2]] and data.output_types() == [np.int64, np.dtype(str)]
    assert data.bucket_by_length("ids", max_tokens=4).get_batch_size() == -1
    assert rows(pickle.loads(pickle.dumps(data.map(abs, num_parallel_workers=2)))) == rows(data)


def test_a_state_on_the_last_batch_and_one_after_the_loop():
    data = numbers(6).shuffle().batch(3)
    iterator = data.create_dict_iterator(num_epochs=2)
    next(iterator), next(iterator)
    on_last = through_json(iterator)
    assert values(iterator) == []
    after, second = through_json(iterator), values(iterator)
    for state, expected in ((on_last, [[], second, []]), (after, [second, [], []])):
        resumed = numbers(6).shuffle().batch(3).create_dict_iterator(num_epochs=2)
        resumed.load_state_dict(state)
        assert [values(resumed) for _ in range(3)] == expected


def test_a_newer_damaged_or_foreign_state_is_refused():
    iterator = numbers(6).batch(2).create_dict_iterator()
    state = through_json(iterator)
    for change, words in (({"format": 3}, "upgrade"), ({"epoch": 5}, "damaged"), ({"format": None}, "not a state")):
        with raises(ValueError, words):
            iterator.load_state_dict(state | change)
    with raises(ValueError, "other arguments", "batch"):
        numbers(6).batch(3).create_dict_iterator().load_state_dict(state)


def chains_of_format_1():
    ragged = pf.NumpySlicesDataset({"x": [[n] * (n % 7 + 1) for n in range(90)]})
    return {
        "large shuffle": pf.RangeDataset(10**9)
        .rename("index", "x")
        .shuffle()
        .map(lambda x: x + pf.rng().bit_generator.random_raw() % 9)
        .batch(2),
        "stream": pf.mix([stream(60).shuffle(9), numbers(9).repeat(3)]).skip(0).batch(3).shard(2, 1),
        "pools": ragged.shuffle().bucket_by_length("x", max_tokens=12, pool_size=30),
        "boundaries": ragged.shuffle().bucket_by_length("x", [3], [2, 3]),
        "pack": ragged.map(pf.transforms.RandomApply([pf.text.Truncate(2)])).pack("x", 5),
    }


@pytest.mark.parametrize("name", chains_of_format_1())
def test_states_of_format_1_go_on_with_the_same_batches(name):
    saved = json.loads(Path(__file__).with_name("states-format-1.json").read_text())[name]
    iterator = chains_of_format_1()[name].create_dict_iterator()
    iterator.load_state_dict(saved["state"])
    assert [next(iterator)["x"].tolist() for _ in range(3)] == saved["next"]


def test_a_dataloader_shards_once_sets_epochs_and_resumes(monkeypatch):
    loader = numbers(12).shuffle().batch(2).as_dataloader(["x"], seed=3)
    first, second = rows(loader), rows(loader)
    loader.set_epoch(0)
    assert first != second and rows(loader) == first
    next(batches := iter(loader))
    loader.load_state_dict(loader.state_dict())
    assert rows(loader) == rows(batches) == second[1:]
    monkeypatch.setenv("WORLD_SIZE", "2")
    for build in (lambda d: d, lambda d: d.shard()):
        seen = []
        for rank in "01":
            monkeypatch.setenv("RANK", rank)
            loader = build(numbers(12).shuffle().batch(2)).as_dataloader()
            assert len(loader) == 3
            seen += flat(values(loader))
        assert sorted(seen) == list(range(12))


def pause(x):
    time.sleep(0.002)
    return x


def slow_rows():
    return ({"x": pause(x)} for x in range(100))


@pytest.mark.parametrize(
    ("data", "consume", "bottleneck", "advice"),
    [
        (pf.GeneratorDataset(slow_rows).map(abs), abs, "GeneratorDataset", "one reader"),
        (pf.GeneratorDataset(slow_rows).map(abs).prefetch(), abs, "GeneratorDataset", "one reader"),
        (stream(100).map(abs).map(pause).filter(bool), abs, "map(pause)", "num_parallel_workers"),
        (numbers(100).map(abs).map(pause, num_parallel_workers=2), abs, "map(pause)", "python_multiprocessing"),
        (numbers(100).map(lambda x: time.sleep(0.002) or x, **PROCESSES), abs, "map(<lambda>)", '"auto"'),
        (numbers(100).map(abs), lambda x: time.sleep(0.03), "your loop", "training step"),
    ],
)
def test_stats_name_the_planted_bottleneck(data, consume, bottleneck, advice, capsys):
    iterator = data.batch(10).create_dict_iterator()
    for batch in iterator:
        consume(batch["x"])
    stats = iterator.stats()
    assert stats.bottleneck == bottleneck and advice in stats.advice and stats.steps[0].rows == 100
    assert f"Bottleneck: {bottleneck}" in capsys.readouterr().out and json.dumps(dataclasses.asdict(stats))


def test_stats_count_padding_and_a_bar_shows_the_total(capsys):
    iterator = pf.NumpySlicesDataset({"x": [[1], [1] * 7] * 3}).padded_batch(2).create_dict_iterator(progress=True)
    assert len(rows(iterator)) == 3 and "3/3" in capsys.readouterr().err
    assert iterator.stats().steps[-1].padding == pytest.approx(6 / 14)


def test_slow_work_shows_a_bar_on_a_terminal_only(capsys, monkeypatch):
    monkeypatch.setattr("pipeflow.progress._A_MOMENT", 0)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    assert stream(5).get_dataset_size() == 5 and capsys.readouterr().err == ""
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert len(rows(stream(5).cache())) == 5 and "cache" in capsys.readouterr().err
