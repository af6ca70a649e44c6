"""Columns whose cells are arrays: of one shape, of varying length, or each on its own."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from pipeflow.columns import memory
from pipeflow.columns.base import NUMERIC, Column, Concat, OutputFormat, export, offsets_of, spans
from pipeflow.columns.lists import ListArray
from pipeflow.columns.memory import Array

LONG_ROW = 192  # from this many items in a row, copying whole rows is faster than indexing each item

# The bits of a column's `marks`, which say where its cells came from.
FROM_LISTS = 1  # they were lists, so functions get them as `ListArray`
RAGGED = 2  # their source says that they vary in shape, so a batched function gets a list of them


class Dense(Column):
    """One array, whose first axis is the rows."""

    __slots__ = ("array", "marks")

    def __init__(self, array: Array, marks: int = 0) -> None:
        self.array, self.marks = array, marks

    def __len__(self) -> int:
        return len(self.array)

    def cell_type(self) -> Hashable:
        return "array", self.array.dtype, self.array.ndim - 1

    def take(self, indices: Array) -> "Dense":
        return Dense(memory.gather(self.array, indices), self.marks)

    def slice(self, start: int, stop: int) -> "Dense":
        return Dense(self.array[start:stop], self.marks)

    def writable(self) -> Array:
        flags = self.array.flags
        return self.array if flags.writeable and flags.c_contiguous else memory.copy(self.array)

    def each(self, form: OutputFormat) -> Iterable[Any]:
        array = self.writable()
        if form is OutputFormat.PYTHON and array.dtype.kind in NUMERIC:
            return array.tolist()  # type: ignore[no-any-return]
        if array.ndim > 1:
            return export(iter(guarded(array, self.marks, form)), array.dtype, form)
        if form in (OutputFormat.TORCH, OutputFormat.PINNED) and array.dtype.kind in NUMERIC:
            return export((array[row, ...] for row in range(len(array))), array.dtype, form)
        return iter(array)

    def runs(self, bounds: list[int], form: OutputFormat) -> Iterable[Any]:
        return export(map(self.writable().__getitem__, map(slice, bounds, bounds[1:])), self.array.dtype, form)

    def copy(self) -> "Dense":
        return Dense(memory.copy(self.array), self.marks)

    def row_bytes(self) -> Array:
        return np.full(len(self), self.array[:1].nbytes)

    def nbytes(self) -> int:
        return self.array.nbytes

    def shapes(self) -> Array:
        return np.full((len(self), self.array.ndim - 1), self.array.shape[1:], np.int64)

    def nulls(self) -> Array:
        return np.isnan(self.array) if self.array.ndim == 1 and self.array.dtype.kind in "fcMm" else super().nulls()

    def as_ragged(self) -> "Ragged":
        rows, length, *trailing = self.array.shape
        return Ragged.of(Dense(self.array.reshape(rows * length, *trailing)), np.full(rows, length), self.marks)

    @classmethod
    def join(cls, parts: Sequence[Self], concat: Concat) -> Column | None:
        if len({part.array.shape[1:] for part in parts}) > 1:
            return None
        first = parts[0].array
        joined = memory.empty((sum(map(len, parts)), *first.shape[1:]), first.dtype)
        return Dense(np.concatenate([part.array for part in parts], out=joined), marks_of(*parts))


class Ragged(Column):
    """Each cell is a run of the rows of another column. Taking rows moves no values until they are needed."""

    __slots__ = ("exclusive", "lengths", "marks", "starts", "values")

    def __init__(self, values: Column, starts: Array, lengths: Array, exclusive: bool = False, marks: int = 0) -> None:
        self.values, self.starts, self.lengths, self.marks = values, starts, lengths, marks
        self.exclusive = exclusive  # the runs follow one another, and no other row shares them

    @classmethod
    def of(cls, values: Column, lengths: Array, marks: int = 0) -> Self:
        return cls(values, offsets_of(lengths)[:-1], lengths, True, marks)

    def __len__(self) -> int:
        return len(self.starts)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).of, (self.flat(), self.lengths, self.marks)

    def cell_type(self) -> Hashable:
        match self.values.cell_type():
            case ("array", dtype, int(axes)):
                return "array", dtype, axes + 1
            case other:
                return "lists", other

    def copy(self) -> Self:
        return self.of(self.flat().copy() if self.exclusive else self.flat(), self.lengths, self.marks)

    def take(self, indices: Array) -> Self:
        return type(self)(self.values, self.starts.take(indices), self.lengths.take(indices), False, self.marks)

    def slice(self, start: int, stop: int) -> Self:
        return type(self)(self.values, self.starts[start:stop], self.lengths[start:stop], self.exclusive, self.marks)

    def flat(self) -> Column:
        """The values of these rows, in order."""
        if not len(self):
            return self.values.slice(0, 0)
        if self.exclusive:
            return self.values.slice(int(self.starts[0]), int(self.starts[-1] + self.lengths[-1]))
        if isinstance(self.values, Dense) and self.lengths.sum() > LONG_ROW * len(self):
            values = self.values.array
            joined = memory.empty((int(self.lengths.sum()), *values.shape[1:]), values.dtype)
            return Dense(np.concatenate(self.views(values), out=joined))
        return self.values.take(spans(self.starts, self.lengths))

    def views(self, values: Array) -> list[Array]:
        stops = (self.starts + self.lengths).tolist()
        return [values[start:stop] for start, stop in zip(self.starts.tolist(), stops, strict=True)]

    def each(self, form: OutputFormat) -> Iterable[Any]:
        values = self.flat()
        if form is OutputFormat.FUNCTION and (text := values.as_text_array()) is not None:
            values = Dense(text)
        elif self.marks and isinstance(values, Dense):
            values = Dense(guarded(values.writable(), self.marks, form))
        return values.runs(offsets_of(self.lengths).tolist(), form)

    def row_bytes(self) -> Array:
        if isinstance(self.values, Dense):
            return self.lengths * self.values.array[:1].nbytes
        return np.diff(offsets_of(self.flat().row_bytes())[offsets_of(self.lengths)])

    def nbytes(self) -> int:
        if self.exclusive or isinstance(self.values, Dense):
            return self.flat().nbytes() if self.exclusive else super().nbytes()
        return self.slice(0, 16).flat().nbytes() * max(16, len(self)) // 16

    def shapes(self) -> Array:
        trailing = self.values.array.shape[1:] if isinstance(self.values, Dense) else ()
        shapes = np.empty((len(self), 1 + len(trailing)), np.int64)
        shapes[:, 0], shapes[:, 1:] = self.lengths, trailing
        return shapes

    def objects_each(self) -> float:
        return 1 if isinstance(self.values, Dense) or not len(self) else 1 + self.lengths.mean() / 8  # such as strings

    def as_dense(self) -> Dense | None:
        """The same cells in one array, if they are arrays of one length."""
        if not isinstance(self.values, Dense) or not len(self) or (self.lengths != self.lengths[0]).any():
            return None
        values = self.flat()
        assert isinstance(values, Dense)
        return Dense(values.array.reshape(len(self), int(self.lengths[0]), *values.array.shape[1:]), self.marks)

    @classmethod
    def join(cls, parts: Sequence[Self], concat: Concat) -> Column | None:
        lengths, marks = np.concatenate([part.lengths for part in parts]), marks_of(*parts)
        if all(part.values is parts[0].values for part in parts):
            return cls(parts[0].values, np.concatenate([part.starts for part in parts]), lengths, False, marks)
        dense = [part.values.array for part in parts if isinstance(part.values, Dense)]
        if len({array.shape[1:] for array in dense}) > 1:
            return None
        return cls.of(concat([part.flat() for part in parts]), lengths, marks)


class Batches(Ragged):
    """Each cell is a batch. Unlike in a list of words, strings stay a Python list."""

    __slots__ = ()

    def each(self, form: OutputFormat) -> Iterable[Any]:
        return self.flat().runs(offsets_of(self.lengths).tolist(), form)

    def cell_type(self) -> Hashable:
        return super().cell_type() if isinstance(self.values, Dense) else "listed batches"

    def objects_each(self) -> float:
        rows = int(self.lengths[0])
        return rows * self.values.objects_each() if isinstance(self.values, Ragged | Arrays) else super().objects_each()


class Arrays(Column):
    """Separate arrays of one dtype and rank, which are large or differ beyond their first axis."""

    __slots__ = ("arrays", "borrowed", "marks")

    def __init__(self, arrays: list[Array], borrowed: bool = True, marks: int = 0) -> None:
        self.arrays, self.borrowed, self.marks = arrays, borrowed, marks

    def __len__(self) -> int:
        return len(self.arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling copies, except that it keeps one array that stands in two rows as one.
        return Arrays, (self.arrays, len(set(map(id, self.arrays))) < len(self.arrays), self.marks)

    def cell_type(self) -> Hashable:
        return ("array", self.arrays[0].dtype, self.arrays[0].ndim) if self.arrays else Arrays

    def copy(self) -> "Arrays":
        return Arrays(list(map(memory.copy, self.arrays)), False, self.marks)

    def take(self, indices: Array) -> "Arrays":
        return Arrays([self.arrays[index] for index in indices.tolist()], True, self.marks)

    def slice(self, start: int, stop: int) -> "Arrays":
        return Arrays(self.arrays[start:stop], self.borrowed, self.marks)

    def each(self, form: OutputFormat) -> Iterable[Any]:
        own = (array if not self.borrowed and array.flags.carray else memory.copy(array) for array in self.arrays)
        own = (guarded(array, self.marks, form) for array in own) if self.marks else own
        return export(own, self.arrays[0].dtype, form) if self.arrays else []

    def row_bytes(self) -> Array:
        return np.array([array.nbytes for array in self.arrays], np.int64)

    def shapes(self) -> Array:
        return np.array([array.shape for array in self.arrays], np.int64).reshape(len(self), -1 if self.arrays else 1)

    @classmethod
    def join(cls, parts: Sequence[Self], concat: Concat) -> Column | None:
        arrays = [array for part in parts for array in part.arrays]
        return Arrays(arrays, any(part.borrowed for part in parts), marks_of(*parts))


def guarded(array: Array, marks: int, form: OutputFormat) -> Array:
    """The array as a `ListArray`, if a function is about to get cells of it that were lists of integers."""
    ids = marks & FROM_LISTS and form is OutputFormat.FUNCTION and array.dtype.kind in "iu"
    return array.view(ListArray) if ids else array


def marks_of(*columns: Column) -> int:
    marks = 0
    for column in columns:
        marks |= getattr(column, "marks", 0)
    return marks


def with_marks(column: Column, marks: int) -> Column:
    """Adds marks to a column that has just been made."""
    if isinstance(column, Dense | Ragged | Arrays):
        column.marks |= marks
    return column


def stack_arrays(arrays: Sequence[Array]) -> Array:
    """Arrays of one shape and dtype as one."""
    first = arrays[0]
    if first.nbytes < 2**14 and not first.dtype.hasobject:
        try:  # three times as fast as any of NumPy's ways
            return np.ndarray((len(arrays), *first.shape), first.dtype, bytearray().join(arrays))  # type: ignore[arg-type]
        except (TypeError, ValueError):  # they have gaps, or hold dates
            return np.array(arrays, first.dtype)
    return np.stack(arrays, out=memory.empty((len(arrays), *first.shape), first.dtype))


def array_views(column: Column) -> list[Array] | None:
    """The cells as arrays that are only to be read, if they are arrays."""
    if isinstance(column, Arrays):
        return column.arrays
    if isinstance(column, Dense):
        return list(column.array) if column.array.ndim > 1 else [column.array[row, ...] for row in range(len(column))]
    if isinstance(column, Ragged) and isinstance(column.values, Dense):
        return column.views(column.values.array)
    return None


def dtype_of(column: Column) -> np.dtype[Any] | None:
    if isinstance(column, Ragged):
        return dtype_of(column.values)
    if isinstance(column, Arrays):
        return column.arrays[0].dtype if column.arrays else None
    return column.array.dtype if isinstance(column, Dense) else None
