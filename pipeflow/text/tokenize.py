"""`Tokenize`."""

import hashlib
import itertools
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from pipeflow import checks
from pipeflow.columns.arrays import Dense, Ragged
from pipeflow.columns.base import Column
from pipeflow.extras import require
from pipeflow.randomness.draws import Draws
from pipeflow.text.words import text_in
from pipeflow.transforms.base import Transform


class Tokenize(Transform):
    """From text, or two columns of it, to int64 ids. It never pads; that is for the batching step.

    `tokenizer` is one from `tokenizers` or `transformers`, its name on the Hugging Face Hub, or its file or folder.

    >>> text.Tokenize("gpt2")("Hello world")
    array([15496,   995])
    """

    heavy = True

    def __init__(self, tokenizer: Any, *, add_special_tokens: bool = True) -> None:
        self.special = checks.flag("add_special_tokens", add_special_tokens)
        named = isinstance(tokenizer, str | os.PathLike)
        name = tokenizer if named else getattr(tokenizer, "name_or_path", "")
        self._arguments = (Path(name).name,), {} if self.special else {"add_special_tokens": False}
        self.tokenizer = _own_copy(tokenizer)
        self._splits_special_tokens = getattr(self.tokenizer, "encode_special_tokens", False)
        content = json.dumps([_content_of(self.tokenizer), self.special, self._splits_special_tokens], sort_keys=True)
        self._checksum = hashlib.sha256(content.encode()).hexdigest()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._splits_special_tokens:  # pickling a tokenizer loses this setting
            self.tokenizer.encode_special_tokens = True

    def checksum(self) -> str:
        return self._checksum

    def apply(self, columns: list[Column], draws: Draws) -> list[Column]:
        if len(columns) > 2:
            raise ValueError(f"Tokenize takes one column of text or a pair, not {len(columns)}")
        texts = [text_in(column).to_numpy(zero_copy_only=False).tolist() for column in columns]
        if hasattr(self.tokenizer, "encode_batch"):
            inputs = texts[0] if len(texts) == 1 else list(zip(*texts, strict=True))
            encode = getattr(self.tokenizer, "encode_batch_fast", self.tokenizer.encode_batch)
            rows = [encoding.ids for encoding in encode(inputs, add_special_tokens=self.special)]
        else:
            rows = self.tokenizer(*texts, add_special_tokens=self.special)["input_ids"]
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        return [Ragged.of(Dense(np.fromiter(itertools.chain.from_iterable(rows), np.int64, lengths.sum())), lengths)]


def _content_of(tokenizer: Any) -> Any:
    """What decides its ids, without the fields that a new version of its library may write differently."""
    if not hasattr(tokenizer, "to_str"):
        return type(tokenizer).__name__, tokenizer.get_vocab() if hasattr(tokenizer, "get_vocab") else None
    return {name: part for name, part in json.loads(tokenizer.to_str()).items() if name not in ("version", "decoder")}


def _own_copy(tokenizer: Any) -> Any:
    """Copies the tokenizer, since padding and truncation are settings on it, and the user's must stay as they are."""
    kind = require("tokenizers").Tokenizer
    if isinstance(tokenizer, str | os.PathLike):
        path = Path(tokenizer) / "tokenizer.json" if Path(tokenizer).is_dir() else Path(tokenizer)
        copy = kind.from_file(str(path)) if path.is_file() else kind.from_pretrained(os.fspath(tokenizer))
    elif isinstance(backend := getattr(tokenizer, "backend_tokenizer", tokenizer), kind):
        copy = kind.from_str(backend.to_str())
        copy.encode_special_tokens = getattr(tokenizer, "split_special_tokens", backend.encode_special_tokens)
    elif callable(tokenizer):
        return tokenizer
    else:
        raise TypeError(f"tokenizer must be a Hugging Face tokenizer or its name, not {type(tokenizer).__name__}")
    copy.no_padding()
    if not isinstance(tokenizer, kind):  # only a limit set on a bare tokenizer is the user's own choice
        copy.no_truncation()
    return copy
