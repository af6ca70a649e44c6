import gzip
from pydoc_data.topics import topics

import numpy as np
import pyarrow as pa
import pytest
import torch
from helpers import of_cells, plain, raises, rows, values
from hypothesis import given
from hypothesis import strategies as st

import pipeflow as pf
from pipeflow import text, transforms

LINES = [*topics["assignment"].split("\n")[:200], "naïve 東京 🙂", "<|endoftext|> [MASK]", "word " * 2000]


@pytest.mark.parametrize("name", ["gpt2", "bert-base-uncased"])
def test_tokenize_agrees_with_the_tokenizer_called_directly(name):
    from transformers import AutoTokenizer

    direct = AutoTokenizer.from_pretrained(name)
    expected, pairs = direct(LINES)["input_ids"], direct(LINES[:9], LINES[9:18])["input_ids"]
    direct(["it remembers this"], truncation=True, max_length=3)
    for tokenizer in (name, direct):
        assert values(of_cells(*LINES).map(text.Tokenize(tokenizer))) == expected
    both = pf.NumpySlicesDataset({"a": LINES[:9], "b": LINES[9:18]}).map(text.Tokenize(direct), ["a", "b"], "x")
    assert values(both) == pairs


@given(st.lists(st.text("ab \t\n\x1c\xa0\u2003é", max_size=9), min_size=1, max_size=9))
def test_splitting_equals_pythons(lines):
    for source in (of_cells(*lines), pf.ArrowDataset(pa.table({"x": lines}))):
        assert values(source.map(text.WhitespaceTokenizer())) == [line.split() for line in lines]


@pytest.mark.parametrize(
    ("token", "dtype"),
    [
        ("0x1F", np.int64),
        ("300", np.uint8),
        ("1.5", np.int32),
        ("", np.int64),
        ("16777217", np.float32),
        ("1e60", np.float32),
        ("+-1", np.int8),
    ],
)
def test_to_number_raises_rather_than_change_a_value(token, dtype):
    assert plain(text.ToNumber(dtype)(["007", " +8 "])) == [7, 8]
    with raises(ValueError, repr(token), "row 2"):
        rows(of_cells(["1"], [], ["2", token]).map(text.ToNumber(dtype)))


def test_a_vocabulary_from_a_dataset_looks_tokens_up_before_or_after_batching():
    words = of_cells("b a b", "", "c b a").map(text.WhitespaceTokenizer())
    vocab = text.Vocab.from_dataset(words, "x", freq_range=(2, None), special_tokens=["", "<unk>"])
    assert vocab.ids_to_tokens([0, 1, 2, 3]) == ["", "<unk>", "b", "a"]
    lookup, expected = text.Lookup(vocab, "<unk>"), [[[2, 3, 2], [0, 0, 0], [1, 2, 3]]]
    assert values(words.map(lookup).padded_batch(3)) == values(words.padded_batch(3).map(lookup)) == expected
    assert values(words.map([text.AddToken("a"), text.Truncate(2), lookup])) == [[3, 2], [3], [3, 1]]
    with raises(ValueError, "'c'", "unknown_token", "row 2"):
        rows(words.map(text.Lookup(vocab)))


@pytest.mark.parametrize(
    ("transform", "in_numpy"),
    [
        (transforms.TypeCast(torch.float16), lambda x: x.astype(np.float16)),
        (transforms.OneHot(5), lambda x: np.eye(5, dtype=np.int16)[x]),
        (transforms.Fill(2), lambda x: np.full_like(x, 2)),
        (transforms.PadEnd([5], 9), lambda x: np.pad(x, (0, 5 - len(x)), constant_values=9)),
        (transforms.Slice(slice(-2, None)), lambda x: x[-2:]),
        (transforms.Slice(slice(None, None, -2)), lambda x: x[::-2]),
        (
            transforms.Concatenate(0, np.int16([7]), np.int16([8, 9])),
            lambda x: np.concatenate([[7], x, [8, 9]], dtype=np.int16),
        ),
        (text.AddToken(7, begin=False), lambda x: np.append(x, np.int16(7))),
        (text.Truncate(2), lambda x: x[:2]),
    ],
)
@pytest.mark.parametrize("lengths", [[3, 3, 3], [0, 4, 1]])
def test_a_transform_equals_numpy_on_one_cell_on_rows_and_on_batches(transform, in_numpy, lengths):
    cells = [np.arange(length, dtype=np.int16) for length in lengths]
    data = pf.NumpySlicesDataset({"x": cells})
    batched = data.batch(3, ragged={"x": "list"}).map(transform).unbatch()
    for results in (
        map(transform, cells),
        *([x for (x,) in d.create_tuple_iterator(None, 1, True)] for d in (data.map(transform), batched)),
    ):
        for result, cell in zip(results, cells, strict=True):
            np.testing.assert_array_equal(result, in_numpy(cell), strict=True)


def test_transforms_raise_rather_than_change_a_value():
    for action, words in [
        (lambda: transforms.TypeCast(np.uint8)([1, 256]), "256"),
        (lambda: transforms.TypeCast(np.int64)([np.nan]), "nan"),
        (lambda: transforms.Stack()(2**53 + 1, 0.5), "would change"),
        (lambda: transforms.OneHot(3)(-1), "num_classes"),
        (lambda: transforms.PadEnd([1])([1, 2]), "Slice"),
        (lambda: rows(of_cells(1, None).map(transforms.Stack())), "fill_null"),
    ]:
        with raises(ValueError, words):
            action()


def test_mnist_may_be_gzipped_and_a_cut_file_is_named(tmp_path):
    images = np.array([2051, 2, 28, 28], ">u4").tobytes() + bytes(range(196)) * 8
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
    (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(np.array([2049, 2], ">u4").tobytes() + b"\3\4"))
    (batch,) = pf.MnistDataset(tmp_path).batch(2)
    assert (
        batch["image"].shape == (2, 28, 28, 1)
        and batch["label"].dtype == torch.int64
        and batch["label"].tolist() == [3, 4]
    )
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(images[:-1]))
    (tmp_path / "test_batch.bin").write_bytes(bytes(4000))
    for source, name in ((pf.MnistDataset, "train-images"), (pf.Cifar10Dataset, "test_batch.bin")):
        with raises(ValueError, name, "cut off"):
            rows(source(tmp_path))


@given(
    texts=st.lists(st.text("0123456789   ", max_size=24) | st.text("19 \t-+x", max_size=5), min_size=1, max_size=6),
    dtype=st.sampled_from([np.int64, np.uint64, np.int16]),
)
def test_lists_of_integers_parse_as_their_tokens_do(texts, dtype):
    split, parse = text.WhitespaceTokenizer(), text.ToNumber(dtype)
    data = pf.NumpySlicesDataset({"x": texts}).map([split, parse])
    try:
        expected = [parse(split(line)).tolist() for line in texts]
    except ValueError as error:
        with raises(ValueError, str(error)):
            values(data)
    else:
        assert expected == [list(map(int, line.split())) for line in texts] == values(data)
        assert data.output_types() == [dtype]
