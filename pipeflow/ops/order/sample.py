"""Rows of an indexed source, as a sampler chooses them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pipeflow.columns.chunk import KEY, Chunk
from pipeflow.columns.memory import Array
from pipeflow.plan.protocol.context import Context, RandomAccess
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.step import NO_COLUMNS, Columns
from pipeflow.randomness.keys import scramble

Picker = Callable[[Array, int], Array]  # from element numbers and a salt to the input's element numbers


class Picking(Node):
    """Each element is one of the input's. Subclasses define `count` and `picker`, and `stream` if they take one."""

    reads: Columns = NO_COLUMNS
    count_follows = keeps_rows = True

    def __init__(self, name: str, source: Node, **arguments: Any) -> None:
        super().__init__(name, source, **arguments)
        self.indexed = source.indexed

    def count(self, size: int) -> int:
        return size

    def picker(self, context: Context, size: int) -> Picker:
        raise NotImplementedError

    def length(self, context: Context) -> int | None:
        size = context.input().length()
        return None if size is None else self.count(size)

    def access(self, context: Context) -> RandomAccess:
        size, at = context.input().access()
        pick = self.picker(context, size)
        return RandomAccess(self.count(size), lambda numbers, salt: at(pick(numbers, salt), salt))


def row_numbers(indices: Any, size: int | None, what: str) -> Array:
    array = np.asarray(indices)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(f"{what} must give integer row numbers, not {array.dtype} of shape {array.shape}")
    outside = (array < 0) if size is None else (array < 0) | (array >= size)
    if outside.any():
        among = "" if size is None else f", but the dataset has {size} rows"
        raise IndexError(f"{what} asks for row {array[outside][0]}{among}")
    return array.astype(np.int64)


def with_new_draws(chunk: Chunk, occurrences: Array) -> Chunk:
    """A row that is drawn twice gets new random draws. No step has run yet, so its key is still unused."""
    chunk.ids[:, KEY] = scramble(chunk.ids[:, KEY], occurrences)
    return chunk


class Sample(Picking):
    """With a built-in sampler, which can tell any of its draws without making the earlier ones."""

    def __init__(self, source: Node, sampler: Any) -> None:
        super().__init__("sample", source, sampler=sampler)
        self.sampler = sampler
        self.shuffled = self.reshuffled = sampler.random

    def count(self, size: int) -> int:
        return int(self.sampler.count(size))

    def picker(self, context: Context, size: int) -> Picker:
        return lambda numbers, salt: self.sampler.pick(numbers, size, context.seed(salt))

    def access(self, context: Context) -> RandomAccess:
        access = super().access(context)
        return access._replace(at=lambda numbers, salt: with_new_draws(access.at(numbers, salt), numbers))
