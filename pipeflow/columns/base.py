"""What every kind of column can do."""

import enum
import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from pipeflow.columns import memory
from pipeflow.columns.memory import Array

Concat = Callable[[Sequence["Column"]], "Column"]

NUMERIC = "biufc"
_BLOCK = 2**15


class OutputFormat(enum.Enum):
    """Who receives cells, which decides their types."""

    FUNCTION = enum.auto()
    PYTHON = enum.auto()
    NUMPY = enum.auto()
    TORCH = enum.auto()
    PINNED = enum.auto()


class Column:  # not an ABC, whose isinstance is several times slower
    """One cell for each row.

    Cells that leave a column are the receiver's to change. So memory that belongs to a source is either read-only
    or marked as borrowed, and is copied on the way out; `take` always gives a column that is safe to hand out.
    """

    __slots__ = ()

    def __len__(self) -> int:
        raise NotImplementedError

    def cell_type(self) -> Hashable:
        """Equal for columns whose cells can share one column without being converted."""
        return type(self).__name__

    def take(self, indices: Array) -> "Column":
        raise NotImplementedError

    def slice(self, start: int, stop: int) -> "Column":
        raise NotImplementedError

    def each(self, form: OutputFormat) -> Iterable[Any]:
        """The cells, made lazily where possible, so that few are alive at once for the garbage collector to visit."""
        raise NotImplementedError

    def row_bytes(self) -> Array:
        """The size of each cell's data, which must not depend on how the rows were cut into chunks."""
        raise NotImplementedError

    @classmethod
    def join(cls, parts: Sequence[Self], concat: Concat) -> "Column | None":
        """Parts of this class and of one cell type as one column, or None if this class cannot hold them all."""
        raise NotImplementedError

    def nbytes(self) -> int:
        """About the sum of `row_bytes`. It sizes tasks, and decides no result."""
        return int(self.row_bytes().sum())

    def runs(self, bounds: list[int], form: OutputFormat) -> Iterable[Any]:
        """The rows between each two bounds as one value, as a batch holds them. The bounds span all rows."""
        return in_lists(self.each(form), bounds)

    def cells(self, form: OutputFormat) -> list[Any]:
        return list(self.each(form))

    def whole(self, form: OutputFormat) -> Any:
        (value,) = self.runs([0, len(self)], form)
        return value

    def with_each(self, function: Callable[["Column"], "Column"]) -> "Column":
        """For a column that wraps others: the same around what `function` makes of each."""
        return self

    def copy(self) -> "Column":
        """A column that shares no changeable memory with this one."""
        return self.with_each(lambda inner: inner.copy())

    def shapes(self) -> Array | None:
        """The shape of each cell, as a matrix, if all are arrays with the same number of axes."""
        return None

    def objects_each(self) -> float:
        """About how many Python objects a cell becomes."""
        return 1

    def as_text_array(self) -> Array | None:
        """An array of `str` objects, if every cell is one."""
        return None

    def nulls(self) -> Array:
        return np.zeros(len(self), bool)


def cut(items: Any, bounds: list[int]) -> list[Any]:
    """`items[start:stop]` between each two bounds."""
    return [items[start:stop] for start, stop in itertools.pairwise(bounds)]


def in_lists(cells: Iterable[Any], bounds: list[int]) -> Iterator[list[Any]]:
    """`cut` for cells that are made as they are wanted."""
    pending = iter(cells)
    return (list(itertools.islice(pending, stop - start)) for start, stop in itertools.pairwise(bounds))


def export(arrays: Iterable[Array], dtype: np.dtype[Any], form: OutputFormat) -> Iterable[Any]:
    """Writable arrays of one dtype, as their receiver wants them. Arrays of objects hold text."""
    if dtype.kind == "O":
        as_strings = operator.methodcaller("astype", np.dtypes.StringDType())
        return map(as_strings if form is OutputFormat.FUNCTION else np.ndarray.tolist, arrays)
    if dtype.kind not in NUMERIC or form is OutputFormat.FUNCTION or form is OutputFormat.NUMPY:
        return arrays
    if form is OutputFormat.PYTHON:
        return map(np.ndarray.tolist, arrays)
    import torch

    return map(torch.from_numpy if form is OutputFormat.TORCH else memory.pinned_tensor, arrays)


def offsets_of(lengths: Array) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=offsets[1:])
    return offsets


def spans(starts: Array, lengths: Array) -> Array:
    """`range(start, start + length)` for each pair, joined."""
    offsets = offsets_of(lengths)
    indices: Array = (starts - offsets[:-1]).repeat(lengths)
    for start in range(0, len(indices), _BLOCK):  # a second array of the whole size would cost fresh pages
        block = indices[start : start + _BLOCK]
        block += np.arange(start, start + len(block))
    return indices


def counting_within(lengths: Array) -> Array:
    """`range(length)` for each, joined."""
    return spans(np.zeros_like(lengths), lengths)
