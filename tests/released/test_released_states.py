"""A state that the release saved goes on with the rows that the release would have given."""

import itertools
import json

import numpy as np
import pytest
from helpers import through_json
from released import cases

from pipeflow import vision

RECORDED = json.loads((cases.HERE / "states.json").read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    cases.write_files(folder := tmp_path_factory.mktemp("released"))
    return folder


@pytest.fixture(params=cases.CASES)
def name(request, monkeypatch):
    if request.param in cases.BY_BYTES:
        monkeypatch.setattr("pipeflow.ops.order.shuffle.DEFAULT_BYTES", cases.BUFFER_BYTES)
        monkeypatch.setattr("pipeflow.ops.sources.streamed_files.DEFAULT_BYTES", cases.BUFFER_BYTES, raising=False)
    return request.param


def resumed(data, state):
    iterator = data.create_dict_iterator()
    iterator.load_state_dict(state)
    return iterator


def saved_runs(name):
    """Each stored state, with its rank and the digests of the batches that follow it."""
    for saved in RECORDED[name]["states"]:
        assert saved["state"]["format"] == 1
        yield saved["state"], saved["rank"], RECORDED[name]["batches"][saved["rank"]].split()[saved["after"] :]


def test_the_rest_of_the_epoch_is_the_releases(name, folder):
    for state, rank, rest in saved_runs(name):
        with resumed(cases.ranks_of(name, folder)[rank], state) as iterator:
            assert cases.digests(iterator) == rest


def test_the_rest_is_the_same_when_it_is_saved_and_resumed_again_and_again(name, folder):
    for state, rank, rest in saved_runs(name):
        delivered = []
        for count in 0, 2, 1, None:
            with resumed(cases.ranks_of(name, folder)[rank], state) as iterator:
                limit = None if count is None else min(count, len(rest) - len(delivered))
                delivered += cases.digests(itertools.islice(iterator, limit))
                state = through_json(iterator)
        assert delivered == rest


def test_the_next_epoch_holds_every_row_and_follows_the_present_rules(name, folder):
    shares = []
    for data in cases.ranks_of(name, folder):
        with data.create_dict_iterator(seed=cases.SEED) as iterator:
            iterator.set_epoch(1)
            shares.append(list(iterator))
    assert cases.contents(itertools.chain(*shares)) == RECORDED[name]["contents"]
    for state, rank, _ in saved_runs(name):
        with resumed(cases.ranks_of(name, folder)[rank], state) as iterator:
            list(iterator)
            assert cases.digests(iterator) == cases.digests(shares[rank])


def test_a_decode_before_a_prefetch_stays_at_full_scale_for_the_rest_of_the_epoch():
    """Pixels vary with the version of the JPEG library, so they are computed here and not stored."""
    expected = vision.Resize(cases.PHOTO_SIZE)(vision.Decode()(cases.jpeg()))
    with resumed(cases.photos(), RECORDED["photos"]["state"]) as iterator:
        images = [next(iterator)["image"]]
        state = through_json(iterator)
    with resumed(cases.photos(), state) as iterator:
        images += [row["image"] for row in iterator]
        assert [np.array_equal(image, expected) for image in images] == [True] * 3
        assert len(list(iterator)) == 4
