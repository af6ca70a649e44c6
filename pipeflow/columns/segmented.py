"""Columns that are too large to join, read as one."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pipeflow.columns.base import Column, OutputFormat, offsets_of
from pipeflow.columns.joining import concat
from pipeflow.columns.memory import Array


class Segmented(Column):
    """Several columns end to end, such as those of memory-mapped files. It is for sources: rows leave by `take`."""

    __slots__ = ("offsets", "parts")

    def __init__(self, parts: Sequence[Column]) -> None:
        self.parts = parts
        self.offsets = offsets_of(np.array([len(part) for part in parts], np.int64))

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def take(self, indices: Array) -> Column:
        order = np.argsort(indices, kind="stable")
        ranked = indices[order]
        cuts = np.searchsorted(ranked, self.offsets)
        taken = [
            self.parts[part].take(ranked[cuts[part] : cuts[part + 1]] - self.offsets[part])
            for part in np.flatnonzero(np.diff(cuts)).tolist() or [0]
        ]
        return concat(taken).take(np.argsort(order))

    def slice(self, start: int, stop: int) -> Column:
        return self.take(np.arange(start, min(stop, len(self))))

    def each(self, form: OutputFormat) -> Iterable[Any]:
        return self.slice(0, len(self)).each(form)

    def row_bytes(self) -> Array:
        return np.concatenate([part.row_bytes() for part in self.parts])

    def nbytes(self) -> int:
        return sum(part.nbytes() for part in self.parts)

    def copy(self) -> Column:
        return self.slice(0, len(self))
