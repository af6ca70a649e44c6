"""Rows of several inputs in one chunk, where each can still wait for the steps of its own input."""

import functools
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from pipeflow import checks
from pipeflow.columns.base import Column, Concat
from pipeflow.columns.chunk import START, Chunk, join
from pipeflow.columns.memory import Array
from pipeflow.plan.protocol.step import Step
from pipeflow.plan.protocol.task import Task


class Branches(Column):
    """Row i is element `rows[i]` of `parts[which[i]]`. Without `rows`, it is the next element of that part.

    Only the inputs that have rows here have a part, so a chunk costs no more if there are very many.
    """

    def __init__(self, parts: Mapping[int, Chunk], which: Array, rows: Array | None = None) -> None:
        self.parts, self.which, self._rows = parts, which, rows

    def __len__(self) -> int:
        return len(self.which)

    def __reduce__(self) -> tuple[type, tuple[Mapping[int, Chunk], Array]]:
        return Branches, (self.compact().parts, self.which)

    @functools.cached_property
    def places(self) -> dict[int, Array]:
        """For each input that has rows here, which they are."""
        return (
            {number: np.arange(len(self)) for number in self.parts} if len(self.parts) == 1 else places_of(self.which)
        )

    @functools.cached_property
    def rows(self) -> Array:
        if self._rows is not None:
            return self._rows
        return self.gathered({number: np.arange(len(places)) for number, places in self.places.items()})

    def gathered(self, values: Mapping[int, Array]) -> Array:
        result = np.empty(len(self), np.int64)
        for number, places in self.places.items():
            result[places] = values[number]
        return result

    def compact(self) -> "Branches":
        """The same rows, with parts that hold no others."""
        if self._rows is None:
            return self
        parts = {number: self.parts[number].take(self._rows[places]) for number, places in self.places.items()}
        compact = Branches(parts, self.which)
        compact.places = self.places
        return compact

    def take(self, indices: Array) -> "Branches":
        return Branches(self.parts, self.which[indices], self.rows[indices])

    def slice(self, start: int, stop: int) -> "Branches":
        if len(self.parts) == 1 and self._rows is None:
            return Branches({n: part.slice(start, stop) for n, part in self.parts.items()}, self.which[start:stop])
        return Branches(self.parts, self.which[start:stop], self.rows[start:stop])

    def row_bytes(self) -> Array:
        return self.gathered({number: part.element_bytes() for number, part in self.compact().parts.items()})

    def nbytes(self) -> int:
        parts = self.parts.values()
        return sum(part.nbytes() for part in parts) * len(self) // max(1, sum(map(len, parts)))

    @classmethod
    def join(cls, parts: Sequence[Self], concat: Concat) -> Column | None:
        chunks: dict[int, list[Chunk]] = {}
        for column in parts:
            for number, chunk in column.compact().parts.items():
                chunks.setdefault(number, []).append(chunk)
        return Branches({n: join(own) for n, own in chunks.items()}, np.concatenate([part.which for part in parts]))


def places_of(which: Array) -> dict[int, Array]:
    """For each number that occurs, where it does."""
    order = np.argsort(which.astype(np.int16) if which.max(initial=0) < 2**15 else which, kind="stable")  # by radix
    starts = np.flatnonzero(np.diff(which[order], prepend=-1)).tolist()
    return {int(which[order[a]]): order[a:b] for a, b in zip(starts, [*starts[1:], len(which)], strict=False)}


def interleave(parts: Mapping[int, Chunk], which: Array, places: dict[int, Array] | None = None) -> Chunk:
    """Row i is the next element of `parts[which[i]]`."""
    column = Branches({number: part.at(START) for number, part in parts.items()}, which)
    column.places = places or column.places
    if len(parts) == 1:
        return Chunk({"0": column}, next(iter(parts.values())).element_ids())
    ids = np.empty((len(which), 4), np.uint64)
    for number, own in column.places.items():
        ids[own] = parts[number].element_ids()
    return Chunk({"0": column}, ids)


def side_by_side(parts: Sequence[Chunk]) -> Chunk:
    """Row i is element i of every part."""
    columns: dict[str, Column] = {
        str(number): Branches({number: part.at(START)}, np.full(len(part), number)) for number, part in enumerate(parts)
    }
    return Chunk(columns, parts[0].element_ids(), parts[0].position, parts[0].stride)


def as_rows(chunk: Chunk) -> Chunk:
    """For an operator that `groups`: batches that are not yet collated become rows, and still wait for their steps."""
    return chunk if chunk.bounds is None else side_by_side([chunk])


def branches_in(chunk: Chunk) -> dict[str, Branches]:
    return {name: column for name, column in chunk.columns.items() if isinstance(column, Branches)}


class Unite(Step):
    """Ends `side_by_side`."""

    counted = False

    def __init__(self, label: str) -> None:
        self.label = label

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        parts = [part for column in branches_in(chunk).values() for part in column.compact().parts.values()]
        named = [item for part in parts for item in part.columns.items()]
        checks.distinct([name for name, _ in named])
        return chunk.holding(dict(named)).with_originals(parts[0].originals)
