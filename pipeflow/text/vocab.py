"""`Vocab` and `Lookup`."""

import collections
import hashlib
import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipeflow import checks
from pipeflow.columns.arrays import Dense
from pipeflow.columns.base import Column, OutputFormat
from pipeflow.columns.objects import Objects
from pipeflow.randomness.draws import Draws
from pipeflow.text.words import on_tokens, text_in
from pipeflow.transforms.base import Transform
from pipeflow.transforms.kernel_tools import converted, numeric_dtype


class Vocab:
    """Tokens, numbered from 0.

    >>> text.Vocab(["a", "b"]).vocab()
    {'a': 0, 'b': 1}
    """

    def __init__(self, tokens: Iterable[str]) -> None:
        self._tokens = list(tokens)
        if isinstance(tokens, str) or not all(isinstance(token, str) for token in self._tokens):
            raise TypeError("a vocabulary is a list of strings")
        self.ids = {str(token): number for number, token in enumerate(self._tokens)}
        if len(self.ids) < len(self._tokens):
            raise ValueError(f"the vocabulary has {collections.Counter(self._tokens).most_common(1)[0][0]!r} twice")

    @classmethod
    def from_list(
        cls, word_list: Sequence[str], special_tokens: Sequence[str] | None = None, special_first: bool = True
    ) -> "Vocab":
        """The words in order, after the special tokens, or before them for `special_first=False`.

        >>> text.Vocab.from_list(["b", "a"], ["<pad>"]).tokens_to_ids(["a", "<pad>"])
        [2, 0]
        """
        if isinstance(word_list, str) or isinstance(special_tokens, str):
            raise TypeError("word_list and special_tokens must be lists of strings, not one string")
        special = special_tokens or ()
        return cls([*special, *word_list] if special_first else [*word_list, *special])

    @classmethod
    def from_file(
        cls,
        file_path: str | os.PathLike[str],
        delimiter: str = "",
        vocab_size: int | None = None,
        special_tokens: Sequence[str] | None = None,
        special_first: bool = True,
        *,
        encoding: str = "utf-8-sig",
    ) -> "Vocab":
        """One word on each line that is not empty: all of it, or what stands before `delimiter`.

        >>> _ = Path("words.txt").write_text("the,90\\ncat,4\\n")
        >>> text.Vocab.from_file("words.txt", ",").vocab()
        {'the': 0, 'cat': 1}
        """
        lines = filter(None, Path(file_path).read_text(encoding).split("\n"))
        words = [line.partition(delimiter)[0] if delimiter else line for line in lines]
        return cls.from_list(words[: checks.optional_integer("vocab_size", vocab_size)], special_tokens, special_first)

    @classmethod
    def from_dataset(
        cls,
        dataset: Any,
        columns: checks.Names | None = None,
        freq_range: tuple[int | None, int | None] | None = None,
        top_k: int | None = None,
        special_tokens: Sequence[str] | None = None,
        special_first: bool = True,
    ) -> "Vocab":
        """The tokens of some columns (default: all), the most frequent first, and ties in alphabetical order.

        >>> words = pf.NumpySlicesDataset({"text": ["b a b", "c b a"]}).map(text.WhitespaceTokenizer())
        >>> text.Vocab.from_dataset(words, top_k=2).vocab()
        {'b': 0, 'a': 1}
        """
        counts: collections.Counter[str] = collections.Counter()
        chosen = dataset.take() if columns is None else dataset.project(columns)
        for row in chosen.create_tuple_iterator(num_epochs=1, output_numpy=True, seed=0):
            for cell in row:
                counts.update(_tokens_in(cell))
        least, most = freq_range or (None, None)
        words = [word for word, count in counts.items() if (least or 0) <= count <= (most or count)]
        words = sorted(set(words).difference(special_tokens or ()), key=lambda word: (-counts[word], word))
        return cls.from_list(words[: checks.optional_integer("top_k", top_k)], special_tokens, special_first)

    def vocab(self) -> dict[str, int]:
        """Each token's id.

        >>> text.Vocab(["a"]).vocab()
        {'a': 0}
        """
        return dict(self.ids)

    def tokens_to_ids(self, tokens: str | Sequence[str]) -> Any:
        """The id of a token, or of each of a list. An unknown one gives -1.

        >>> text.Vocab(["a"]).tokens_to_ids(["a", "z"])
        [0, -1]
        """
        return self.ids.get(tokens, -1) if isinstance(tokens, str) else [self.ids.get(token, -1) for token in tokens]

    def ids_to_tokens(self, ids: Any) -> Any:
        """The token of an id, or of each of a list.

        >>> text.Vocab(["a", "b"]).ids_to_tokens([1, 0])
        ['b', 'a']
        """
        if np.ndim(ids):
            return [self.ids_to_tokens(number) for number in ids]
        if not 0 <= ids < len(self):
            raise IndexError(f"the id {ids} is not in a vocabulary of {len(self)} tokens")
        return self._tokens[ids]

    def __len__(self) -> int:
        return len(self._tokens)

    def __repr__(self) -> str:
        return f"<Vocab of {len(self):,} tokens, {hashlib.sha256(ascii(self._tokens).encode()).hexdigest()[:6]}>"


def _tokens_in(cell: Any) -> Any:
    tokens = [cell] if isinstance(cell, str) else cell
    if not isinstance(tokens, list) and np.size(tokens):
        raise TypeError(f"a vocabulary is made from text, not {cell!r:.60}; name the columns")
    while len(tokens) and isinstance(tokens[0], list):
        tokens = list(itertools.chain.from_iterable(tokens))
    return tokens


class Lookup(Transform):
    """From tokens to their ids. Without `unknown_token`, a token outside the vocabulary raises.

    >>> text.Lookup(text.Vocab(["<unk>", "red"]), "<unk>")(["red", "blue"])
    array([1, 0])
    """

    def __init__(self, vocab: Vocab, unknown_token: str | None = None, data_type: Any = np.int64) -> None:
        if not isinstance(vocab, Vocab):
            raise TypeError(f"vocab must be a text.Vocab, not {type(vocab).__name__}")
        if unknown_token is not None and unknown_token not in vocab.ids:
            raise ValueError(f"unknown_token {unknown_token!r} is not in the vocabulary; add it to special_tokens")
        self.ids, self.dtype = vocab.ids, numeric_dtype("data_type", data_type)
        self.unknown = -1 if unknown_token is None else vocab.ids[unknown_token]

    def column(self, column: Column, draws: Draws) -> Column:
        return on_tokens(column, self._look_up)

    def _look_up(self, tokens: Column) -> Column:
        if type(tokens) is Objects:
            words, which = tokens.cells(OutputFormat.PYTHON), slice(None)
        else:  # only the distinct tokens become Python strings, which is faster
            encoded = text_in(tokens).dictionary_encode()
            words, which = encoded.dictionary.to_numpy(zero_copy_only=False).tolist(), encoded.indices.to_numpy()
        ids = np.fromiter(map(self.ids.get, words, itertools.repeat(-1)), np.int64, len(words))
        if len(missing := np.flatnonzero(ids < 0)):
            text_in(Objects.of([words[index] for index in missing.tolist()]))  # raises for a null, which is no token
            if self.unknown < 0:
                token = words[missing[0]]
                raise ValueError(f"the token {token!r} is not in the vocabulary; give Lookup an unknown_token")
            ids[missing] = self.unknown
        return Dense(converted(ids, self.dtype)[which])
