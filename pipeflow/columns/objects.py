"""Columns of text, bytes and Python objects."""

import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from pipeflow.columns.base import Column, Concat, OutputFormat, cut
from pipeflow.columns.cells import IMMUTABLE, is_image, size_of, snapshot
from pipeflow.columns.memory import Array

_LARGE_BYTES, _BYTES_AT_ONCE = 2**12, 2**17


def object_array(items: Sequence[Any]) -> Array:
    return np.fromiter(items, object, len(items))


class Objects(Column):
    """Python objects, strings among them. If some are `mutable`, such as lists and images, `take` copies those."""

    __slots__ = ("items", "mutable")

    def __init__(self, items: Array, mutable: bool = False) -> None:
        self.items, self.mutable = items, mutable

    @classmethod
    def of(cls, items: Sequence[Any]) -> Self:
        return cls(object_array(items), not IMMUTABLE.issuperset(map(type, items)))

    def __len__(self) -> int:
        return len(self.items)

    def take(self, indices: Array) -> Self:
        items = self.items[indices]
        for image in filter(is_image, items) if self.mutable else ():
            image.load()  # or else it could not be copied, and an edit would reach its source
        return type(self)(items, self.mutable).copy()

    def slice(self, start: int, stop: int) -> Self:
        return type(self)(self.items[start:stop], self.mutable)

    def copy(self) -> Self:
        return type(self)(object_array(list(map(snapshot, self.items))), True) if self.mutable else self

    def each(self, form: OutputFormat) -> Iterable[Any]:
        cells: list[Any] = self.items.tolist()
        return cells

    def runs(self, bounds: list[int], form: OutputFormat) -> Iterable[Any]:
        return cut(self.each(form), bounds)

    def as_text_array(self) -> Array | None:
        return self.items if set(map(type, self.items.tolist())) <= {str} else None

    def row_bytes(self) -> Array:
        items = self.items.tolist()
        classes = set(map(type, items))
        if classes == {str} and not all(map(str.isascii, items)):
            items = map(str.encode, items, itertools.repeat("utf-8"), itertools.repeat("surrogatepass"))
        return np.fromiter(map(len if classes in ({str}, {bytes}) else size_of, items), np.int64, len(self))

    def nbytes(self) -> int:
        sample = type(self)(self.items[:: 1 + len(self) // 64])
        return int(sample.row_bytes().sum() * len(self) // max(1, len(sample)))

    def nulls(self) -> Array:
        return np.array([item is None for item in self.items], bool)

    @classmethod
    def join(cls, parts: Sequence[Self], concat: Concat) -> Column | None:
        return cls(np.concatenate([part.items for part in parts]), any(part.mutable for part in parts))


class HugeIntegers(Objects):
    """Integers that need over 64 bits. Their own class makes a batch with other numbers raise, and not be a list."""

    __slots__ = ()


class Strings(Column):
    """Text or bytes in an Arrow array with 64-bit offsets."""

    __slots__ = ("array",)

    def __init__(self, array: pa.Array) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def __reduce__(self) -> tuple[Any, ...]:
        return Strings, (pa.concat_arrays([self.array]),)  # a pickled slice would carry its whole parent

    def cell_type(self) -> Hashable:
        return Objects.__name__

    def take(self, indices: Array) -> "Strings":
        buffer = pa.py_buffer(np.ascontiguousarray(indices, np.int64))
        return Strings(self.array.take(pa.Array.from_buffers(pa.int64(), len(indices), [None, buffer])))

    def slice(self, start: int, stop: int) -> "Strings":
        return Strings(self.array[start:stop])

    def each(self, form: OutputFormat) -> Iterable[Any]:
        return self.array.to_numpy(zero_copy_only=False).tolist()  # type: ignore[no-any-return]

    def runs(self, bounds: list[int], form: OutputFormat) -> Iterable[Any]:
        """Converts only as much at a time as fits the processor's cache, which takes half as long as all at once."""
        step = max(1, _BYTES_AT_ONCE * len(bounds) // (self.nbytes() + 64 * len(self) + 1))
        for first in range(0, len(bounds) - 1, step):
            own = bounds[first : first + step + 1]
            cells = self.slice(own[0], own[-1]).each(form)
            yield from cut(cells, [bound - own[0] for bound in own])

    def as_text_array(self) -> Array | None:
        is_text = self.array.type == pa.large_string() and not self.array.null_count
        return self.array.to_numpy(zero_copy_only=False) if is_text else None

    def offsets(self) -> Array:
        if not len(self):
            return np.zeros(1, np.int64)
        return np.frombuffer(self.array.buffers()[1], np.int64, len(self) + 1, 8 * self.array.offset)

    def data(self) -> Array:
        """The bytes of all cells."""
        offsets = self.offsets()
        return np.frombuffer(self.array.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]

    def row_bytes(self) -> Array:
        return np.diff(self.offsets())

    def nbytes(self) -> int:
        offsets = self.offsets()
        return int(offsets[-1] - offsets[0])

    def nulls(self) -> Array:
        return np.asarray(self.array.is_null())

    @classmethod
    def join(cls, parts: Sequence[Self], concat: Concat) -> Column | None:
        if len({part.array.type for part in parts}) > 1:
            return None
        if parts[0].array.type == pa.large_binary() and parts[0].nbytes() > _LARGE_BYTES * len(parts[0]):
            cells = [cell for part in parts for cell in part.each(OutputFormat.PYTHON)]  # as they must become anyway
            return Objects(object_array(cells))
        return Strings(pa.concat_arrays([part.array for part in parts]))


def as_strings(column: Column) -> Strings | None:
    """The column in Arrow's form, if it holds only text or only bytes, with or without nulls."""
    if isinstance(column, Strings):
        return column
    kinds = set(map(type, column.items)) - {type(None)} if isinstance(column, Objects) else set()
    if not isinstance(column, Objects) or kinds not in ({str}, {bytes}):
        return None
    try:
        return Strings(pa.array(column.items, pa.large_string() if str in kinds else pa.large_binary()))
    except UnicodeError:  # a lone surrogate
        return None
