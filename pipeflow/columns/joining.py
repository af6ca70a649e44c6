"""Columns from the rows of other columns."""

from collections.abc import Hashable, Sequence

import numpy as np

from pipeflow.columns import memory
from pipeflow.columns.arrays import Arrays, Dense, Ragged, array_views, marks_of
from pipeflow.columns.base import Column, OutputFormat
from pipeflow.columns.memory import Array
from pipeflow.columns.mixed import Mixed
from pipeflow.columns.nested import Nullable
from pipeflow.columns.nulls import NullColumn
from pipeflow.columns.objects import Objects


def concat(columns: Sequence[Column]) -> Column:
    """The rows of columns of any types, one after another."""
    columns = [column for column in columns if len(column)] or [columns[0]]
    if len(columns) == 1:
        return columns[0]
    if len({column.cell_type() for column in columns}) == 1 and not isinstance(columns[0], Mixed):
        return _join_alike(columns)
    return _join_unlike(columns)


def _join_unlike(columns: Sequence[Column]) -> Column:
    groups: dict[Hashable, tuple[int, list[Column]]] = {}

    def add(part: Column) -> int:
        number, parts = groups.setdefault(part.cell_type(), (len(groups), []))
        parts.append(part)
        return number

    which = [
        np.array(list(map(add, column.parts)))[column.which]
        if isinstance(column, Mixed)
        else np.full(len(column), add(column))
        for column in columns
    ]
    return Mixed([concat(parts) for _, parts in groups.values()], np.concatenate(which))


def _join_alike(parts: Sequence[Column]) -> Column:
    """Columns of one cell type may still hold their cells in different ways."""
    classes = set(map(type, parts))
    if len(classes) == 1 and (joined := type(parts[0]).join(parts, concat)) is not None:
        return joined
    if Nullable in classes:
        return Nullable.join([Nullable.around(part) for part in parts], concat)
    if classes <= {Dense, Ragged}:
        ragged = [part.as_ragged() if isinstance(part, Dense) else part for part in parts]
        if (joined := Ragged.join(ragged, concat)) is not None:  # type: ignore[arg-type]
            return joined
    return _join_cell_by_cell(parts)


def _join_cell_by_cell(parts: Sequence[Column]) -> Column:
    views = [array_views(part) for part in parts]
    if None in views:
        return Objects.of([cell for part in parts for cell in part.each(OutputFormat.FUNCTION)])
    return Arrays([view for own in views for view in own or ()], marks=marks_of(*parts))


def interleaved(parts: Sequence[Column], rows: Sequence[Array]) -> Column:
    """One column in which the cells of each part stand at its `rows`."""
    arrays = [part.array for part in parts if isinstance(part, Dense)]
    if len(arrays) < len(parts) or len({(array.dtype, array.shape[1:]) for array in arrays}) > 1:
        return concat(parts).take(np.argsort(np.concatenate(rows)))
    result = memory.empty((sum(map(len, rows)), *arrays[0].shape[1:]), arrays[0].dtype)
    for array, own in zip(arrays, rows, strict=True):
        result[own] = array
    return Dense(result, marks_of(*parts))


def with_nulls(values: Column, valid: Array) -> Column:
    """The values in the rows that are valid, and nulls of their type in the others."""
    joined = concat([values, NullColumn(1)])
    return fill_gaps(joined).take(np.where(valid, np.cumsum(valid) - 1, len(values)))


def fill_gaps(column: Column, example: Column | None = None) -> Column:
    """Gives untyped nulls and empty lists the type of `example`, or else that of the column's other cells."""
    if isinstance(column, NullColumn):
        return column if example is None else column.like(example)
    if not isinstance(column, Mixed):
        return column
    typed = [part for part in column.parts if not isinstance(part, NullColumn)]
    if len(typed) == len(column.parts):
        return column
    if example is None:
        example = typed[0] if typed else NullColumn(1, lists=True).untyped()
    return interleaved([fill_gaps(part, example) for part in column.parts], column.rows_of_parts())
