"""Hugging Face datasets and tokenizers, HDF5 and Zarr, each held to its own library."""

import pickle

import datasets
import numpy as np
import pytest
import tokenizers
import torch
from helpers import PROCESSES, flat, plain, raises, rows, through_json, values

import pipeflow as pf


def table():
    features = {"n": datasets.Value("int32"), "half": datasets.Value("float64"), "word": datasets.Value("string")}
    features |= {"ids": datasets.List(datasets.Value("int16")), "label": datasets.ClassLabel(num_classes=2)}
    content = [{"n": n, "half": n / 3, "word": "ab"[n % 2], "ids": [n] * (n % 3 + 1), "label": n % 2} for n in range(9)]
    return datasets.Dataset.from_list(content, datasets.Features(features)).shuffle(seed=0)


FORMATS = {
    "torch": lambda d: d.with_format("torch"),
    "numpy": lambda d: d.with_format("numpy", ["half", "ids"]),
    "columns": lambda d: d.with_format(None, ["word", "n"]),
    "dtype": lambda d: d.with_format("torch", ["half"], dtype=torch.float16),
    "all columns": lambda d: d.with_format("torch", ["half"], output_all_columns=True),
    "transform": lambda d: d.with_transform(lambda batch: {"twice": [torch.tensor(ids) * 2 for ids in batch["ids"]]}),
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_dataset_keeps_its_format(name):
    dataset, given = FORMATS[name](table()), []
    assert rows(pf.ArrowDataset(dataset).map_rows(lambda row: given.append(row) or row)) == list(map(plain, dataset))
    for column, cell in dataset[0].items():
        if hasattr(cell, "dtype"):
            assert given[0][column].dtype == cell.dtype


def test_a_transform_runs_in_workers_and_a_saved_folder_is_read(tmp_path):
    dataset = FORMATS["transform"](table())
    assert rows(pf.ArrowDataset(dataset, num_parallel_workers=2)) == list(map(plain, dataset))
    datasets.DatasetDict(train=table().with_format("torch", ["half"])).save_to_disk(tmp_path, num_shards={"train": 3})
    saved = next(iter(pf.ArrowDataset(tmp_path / "train").batch(9)))
    assert list(saved) == ["half"] and saved["half"].equal(table().with_format("torch")[:]["half"])
    with raises(ValueError, "['train']"):
        pf.ArrowDataset(tmp_path)


def test_json_features_reach_functions_as_they_were_written():
    content = [{"call": {"a": 2}, "turns": [{"b": [1]}, "c"]}, {"call": {"d": 2.5}, "turns": []}]
    features = datasets.Features(call=datasets.Json(), turns=datasets.List(datasets.Json()))
    dataset = datasets.Dataset.from_list(content, features)
    assert values(pf.ArrowDataset(dataset).map(repr, "call"), "call") == ["{'a': 2}", "{'d': 2.5}"]
    assert next(iter(pf.ArrowDataset(dataset).batch(2))) == dataset[:]


def test_set_epoch_reaches_a_stream_in_persistent_workers():
    def loader():
        stream = table().select_columns("n").to_iterable_dataset(3).shuffle(seed=1)
        return torch.utils.data.DataLoader(stream, 2, num_workers=1, persistent_workers=True)

    ours, theirs = pf.from_dataloader(loader()), loader()
    for epoch in range(3):
        theirs.dataset.set_epoch(epoch)
        assert rows(ours) == list(map(plain, theirs))


@pytest.mark.parametrize("library", ["h5py", "zarr"])
def test_stored_arrays_are_read_by_row(library, tmp_path):
    module, content = pytest.importorskip(library), np.arange(240, dtype=np.int16).reshape(40, 2, 3)
    if library == "h5py":
        stored = module.File(tmp_path / "x.h5", "w").create_dataset("x", data=content)
    else:
        stored = module.create_array(tmp_path / "x.zarr", data=content, chunks=(8, 2, 3))
    ours, expected = (pf.NumpySlicesDataset({"x": x}).repeat(2).shuffle().batch(16) for x in (stored, content))
    assert values(ours, seed=1) == values(expected, seed=1)
    stored[7] = 0
    assert not any(flat(values(pf.NumpySlicesDataset({"x": stored}).skip(7).take(1))[0]))


def word_tokenizer(words):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, words[0]))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return tokenizer


def test_a_state_knows_a_tokenizer_by_its_content(tmp_path):
    def batches(words, name):
        word_tokenizer(words).save(str(tmp_path / name))
        return pf.NumpySlicesDataset(["a b"] * 4).map(pf.text.Tokenize(tmp_path / name)).create_dict_iterator()

    state = through_json(batches(["a", "b"], "first.json"))
    batches(["a", "b"], "second.json").load_state_dict(state)
    with raises(ValueError, "other arguments"):
        batches(["b", "a"], "first.json").load_state_dict(state)


def test_a_tokenizer_splits_special_tokens_in_every_process():
    tokenizer = word_tokenizer(["?", "<", "s", ">"])
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.encode_special_tokens = True
    data, tokenize = pf.NumpySlicesDataset({"x": ["<s>"]}), pf.text.Tokenize(tokenizer)
    assert pickle.loads(pickle.dumps(tokenize))("<s>").tolist() == [1, 2, 3]
    for function in (tokenize, lambda line: tokenizer.encode(line).ids):
        assert values(data.map(function, **PROCESSES)) == [[1, 2, 3]]
