"""Columns as the arguments of a function with `batched=True`.

A column's container must not depend on which rows share a call. Text, objects, tensor subclasses and columns that are
ragged at their source are always lists. All others are always arrays, so rows of unlike type or shape get calls of
their own.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pipeflow.columns.arrays import (
    RAGGED,
    Arrays,
    Dense,
    Ragged,
    array_views,
    dtype_of,
    guarded,
    marks_of,
    stack_arrays,
)
from pipeflow.columns.base import NUMERIC, Column, OutputFormat
from pipeflow.columns.memory import Array
from pipeflow.columns.mixed import Mixed
from pipeflow.columns.nested import Nullable, Struct, Tensors
from pipeflow.columns.nulls import NullColumn
from pipeflow.columns.tensor_objects import holds_subclass


def alike_rows(columns: Sequence[Column]) -> list[Array] | None:
    """The rows of each call, or None if one call can take them all."""
    labels = [own for column in columns for own in _labels(column) if (own != own[0]).any()]
    if not labels:
        return None
    groups = np.unique(np.column_stack(labels), axis=0, return_inverse=True)[1].ravel()
    return np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])


def _labels(column: Column) -> Iterator[Array]:
    """Arrays in which two rows differ if their cells cannot stand in one array."""
    if isinstance(column, Struct):
        yield from (labels for child in column.children for labels in _labels(child))
    elif isinstance(column, Tensors):
        yield from () if holds_subclass(column) else _labels(column.inner)
    elif isinstance(column, Mixed):
        yield from _labels_of_parts(column)
    elif isinstance(column, Nullable | Ragged | Arrays) and not _is_listed(column):
        yield from [column.valid, *_labels(column.inner)] if isinstance(column, Nullable) else [column.shapes()]


def _labels_of_parts(column: Mixed) -> Iterator[Array]:
    yield column.which
    for number, part in enumerate(column.parts):
        for labels in _labels(part):
            yield np.where(column.which == number, labels[column.rows % len(part)].T, -1).T


def _is_listed(column: Column) -> bool:
    if isinstance(column, Tensors | Nullable):
        return _is_listed(column.inner)
    if isinstance(column, Dense | Struct):
        return False
    dtype = dtype_of(column)
    nested = isinstance(column, Ragged) and not isinstance(column.values, Dense)
    return nested or dtype is None or dtype.kind not in NUMERIC + "Mm" or bool(marks_of(column) & RAGGED)


def as_argument(column: Column, form: OutputFormat) -> Any:
    """For rows that `alike_rows` put together."""
    if isinstance(column, Struct):
        return column.layout.build([as_argument(child, form) for child in column.children])
    if isinstance(column, Nullable) and not _is_listed(column):
        return np.full(len(column), None)
    value = _stacked(column).whole(form)
    has_rows = isinstance(value, np.ndarray) and value.ndim > 1
    return guarded(value, marks_of(column), form) if has_rows else value


def _stacked(column: Column) -> Column:
    if isinstance(column, Tensors):
        return column if holds_subclass(column) else Tensors(_stacked(column.inner), column.viewed_as)
    if isinstance(column, NullColumn):
        return column.untyped()
    if isinstance(column, Dense) or _is_listed(column):
        return column
    return Dense(stack_arrays(array_views(column) or []))
