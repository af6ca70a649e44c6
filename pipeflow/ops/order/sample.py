"""Rows of an indexed source, as a sampler chooses them."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

import numpy as np

from pipeflow.columns.chunk import KEY, Chunk
from pipeflow.columns.memory import Array
from pipeflow.ops.rows.nodes import name_of
from pipeflow.plan.protocol.context import Context, Purpose, RandomAccess
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.protocol.step import NO_COLUMNS, Columns
from pipeflow.randomness.keys import scramble

_MOST_AT_ONCE = 4096

Picker = Callable[[Array, int], Array]  # from element numbers and a salt to the input's element numbers


class Picking(Node):
    """Each element is one of the input's. Subclasses define `count` and `picker`, and `stream` if they take one."""

    reads: Columns = NO_COLUMNS
    count_follows = True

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


def _drawn(chunk: Chunk, occurrences: Array) -> Chunk:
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
        return access._replace(at=lambda numbers, salt: _drawn(access.at(numbers, salt), numbers))


class UserSample(Node):
    """With any iterable of row numbers or, if `batches`, of lists of them. It may be endless, so it is read lazily."""

    reads = NO_COLUMNS

    def __init__(self, source: Node, sampler: Iterable[Any], batches: bool = False) -> None:
        self.what = "batch_sampler" if batches else "sampler"
        super().__init__("sample", source, **{self.what: name_of(sampler)})
        self.sampler, self.batches = sampler, batches
        self.shuffled = self.reshuffled = name_of(sampler) != "SequentialSampler"  # nothing says that it is not
        self.sharded = hasattr(getattr(sampler, "sampler", sampler), "num_replicas")
        self._one_shot_used = False

    def ask(self, request: Request) -> Request:
        return super().ask(request)._replace(by_index=True)

    def length(self, context: Context) -> int | None:
        try:
            return len(self.sampler) if isinstance(self.sampler, Sized) else None
        except TypeError:
            return None

    def needs_steady_tasks(self) -> bool:
        return True

    def stream(self, context: Context, checkpoint: Any) -> Iterator[Chunk]:
        access = context.input().access()
        draws, elements, rows, size = self._start(context, access.size), 0, 0, 1 if self.batches else 64
        while block := list(itertools.islice(draws, size)):
            sizes = np.array([len(batch) for batch in block]) if self.batches else None
            if sizes is not None and not sizes.all():
                raise ValueError("batch_sampler gave an empty batch")
            indices = block if sizes is None else list(itertools.chain.from_iterable(block))
            chunk = access.at(row_numbers(indices, access.size, self.what), context.salt)
            chunk = _drawn(chunk, np.arange(rows, rows + len(indices))).positioned(None, elements)
            yield chunk if sizes is None else chunk.grouped(sizes)
            elements, rows = elements + len(block), rows + len(indices)
            size *= 2 if len(indices) < _MOST_AT_ONCE else 1

    def _start(self, context: Context, size: int) -> Iterator[Any]:
        if isinstance(self.sampler, Iterator):
            if context.purpose is not Purpose.PASS:
                self.sampler, draws = itertools.tee(self.sampler)
                return draws
            if self._one_shot_used:
                raise RuntimeError(f"the {self.what} is an iterator that an earlier pass used up; give a list instead")
            self._one_shot_used = True
        if hasattr(self.sampler, "dataset_size"):
            self.sampler.dataset_size = size
        for sampler in (self.sampler, getattr(self.sampler, "sampler", None)):
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(context.epoch)  # type: ignore[union-attr]
        return iter(self.sampler)
