"""Transforms that cut, join and copy cells."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeflow import checks
from pipeflow.columns import padding
from pipeflow.columns.arrays import Dense, Ragged, dtype_of
from pipeflow.columns.base import Column
from pipeflow.columns.build import from_cells
from pipeflow.columns.casting import fitted, promote
from pipeflow.columns.joining import concat
from pipeflow.columns.memory import Array
from pipeflow.columns.stacking import unify
from pipeflow.randomness.draws import Draws
from pipeflow.transforms import kernel_tools as tools
from pipeflow.transforms.base import Transform


class PadEnd(Transform):
    """Pads each cell to a shape, in which `None` keeps an axis as it is. A larger cell raises.

    >>> transforms.PadEnd([4], pad_value=-1)([1, 2])
    array([ 1,  2, -1, -1])
    """

    expands = True

    def __init__(self, pad_shape: Sequence[int | None], pad_value: Any = None) -> None:
        self.shape = [checks.optional_integer("each of pad_shape", size) for size in pad_shape]
        self.sizes, self.value = np.array([size or 0 for size in self.shape], np.int64), pad_value

    def column(self, column: Column, draws: Draws) -> Column:
        column = tools.as_arrays(padding.text_as_arrays(column))
        shapes, dtype = column.shapes(), dtype_of(column)
        if shapes is None or dtype is None or shapes.shape[1] != len(self.shape):
            raise ValueError(f"pad_shape has {len(self.shape)} axes, and the cells must have as many")
        targets = np.where(self.sizes, self.sizes, shapes)
        if (shapes > targets).any():
            raise ValueError(f"a cell of shape {shapes.max(0).tolist()} is over pad_shape={self.shape}; Slice it first")
        value = ("" if dtype.kind == "O" else 0) if self.value is None else fitted("pad_value", self.value, dtype)
        alike = bool((targets == targets[0]).all())
        sizes = np.array([len(column)]) if alike else np.ones(len(column), np.int64)
        return concat([Dense(batch) for batch in padding.pad(column, sizes, targets[: len(sizes)], value, False)])


class Slice(Transform):
    """Indexes each cell, with a slice, an integer, a list of integers or `None` for each axis. No axis is removed.

    >>> transforms.Slice(slice(1, None))([5, 6, 7])
    array([6, 7])
    """

    def __init__(self, *slices: slice | int | Sequence[int] | None) -> None:
        self.slices = [tools.ALL if item is None else item for item in slices]
        if not slices:
            raise ValueError("Slice needs a slice for at least one axis")

    def column(self, column: Column, draws: Draws) -> Column:
        first, *others = self.slices
        if isinstance(column, Ragged) and not others and isinstance(first, slice) and first.step in (None, 1):
            start = _clipped(first.start or 0, column.lengths)
            stop = column.lengths if first.stop is None else _clipped(first.stop, column.lengths)
            return Ragged(column.values, column.starts + start, np.maximum(stop - start, 0))
        return tools.on_stacks(padding.text_as_arrays(column), self._index)

    def _index(self, stack: Array, _: slice) -> Array:
        for axis, item in enumerate(self.slices, 1):
            stack = stack[(tools.ALL,) * axis + (item if isinstance(item, slice) else np.atleast_1d(item),)]
        return stack


def _clipped(index: int, lengths: Array) -> Array:
    return np.minimum(index, lengths) if index >= 0 else np.maximum(lengths + index, 0)


class Concatenate(Transform):
    """Joins the input cells along their first axis, between `prepend` and `append`.

    >>> transforms.Concatenate(prepend=np.array([0]))([1, 2], [3])
    array([0, 1, 2, 3])
    """

    def __init__(self, axis: int = 0, prepend: Any = None, append: Any = None) -> None:
        self.axis, self.prepend, self.append = checks.integer("axis", axis, None), prepend, append

    def apply(self, columns: list[Column], draws: Draws) -> list[Column]:
        parts = [*_in_each_row(self.prepend, len(columns[0])), *columns, *_in_each_row(self.append, len(columns[0]))]
        if self.axis:
            rows = zip(*map(tools.cell_arrays, parts), strict=True)
            return [from_cells([np.concatenate(promote(cells), self.axis) for cells in rows])]
        joined = tools.end_to_end([tools.as_sequences(part) for part in parts])
        return [Ragged.of(unify("the result of Concatenate", joined.values), joined.lengths)]


def _in_each_row(values: Any, rows: int) -> list[Column]:
    return [] if values is None else [tools.as_sequences(from_cells([values])).take(np.zeros(rows, np.int64))]


class Duplicate(Transform):
    """Gives its input twice, for two `output_columns`.

    >>> transforms.Duplicate()([1, 2])
    (array([1, 2]), array([1, 2]))
    """

    def apply(self, columns: list[Column], draws: Draws) -> list[Column]:
        return [*columns, *(column.copy() for column in columns)]


class Stack(Transform):
    """Several columns of numbers or vectors as one feature vector. Without `dtype`, no value may change.

    >>> transforms.Stack(np.float32)(30, [1.5, 2.5])
    array([30. ,  1.5,  2.5], dtype=float32)
    """

    def __init__(self, dtype: Any = None) -> None:
        self.dtype = None if dtype is None else tools.numeric_dtype("dtype", dtype)

    def apply(self, columns: list[Column], draws: Draws) -> list[Column]:
        arrays = [tools.as_arrays(column) for column in columns]
        if len(stacks := [column.array for column in arrays if isinstance(column, Dense)]) == len(arrays):
            return [Dense(self._joined(stacks))]
        rows = zip(*map(tools.cell_arrays, arrays), strict=True)
        return [from_cells([self._joined([cell[None] for cell in cells])[0] for cells in rows])]

    def _joined(self, stacks: list[Array]) -> Array:
        stacks = promote(stacks) if self.dtype is None else [tools.converted(stack, self.dtype) for stack in stacks]
        return np.concatenate([stack.reshape(len(stack), -1) for stack in stacks], axis=1)
