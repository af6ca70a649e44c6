"""Arrow arrays from columns. The type depends on the cells alone, never on how a chunk happens to hold them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from pipeflow.columns.arrays import Dense, Ragged, array_views
from pipeflow.columns.base import Column, OutputFormat, offsets_of
from pipeflow.columns.from_arrow import MARK
from pipeflow.columns.memory import Array
from pipeflow.columns.nested import Nullable, Struct, Tensors
from pipeflow.columns.nulls import NullColumn
from pipeflow.columns.objects import as_strings
from pipeflow.columns.stacking import unify


def to_table(columns: dict[str, Column]) -> pa.Table:
    arrays = {}
    for name, column in columns.items():
        try:
            arrays[str(name)] = to_arrow(name, column)
        except (pa.ArrowException, OverflowError) as error:
            advice = "map it to numbers, arrays, text or bytes"
            raise TypeError(f"column {name!r} cannot be saved; {advice}: {error}") from None
    return pa.table(arrays)


def to_arrow(name: str, column: Column) -> pa.Array:
    column = unify(name, column)
    if isinstance(column, NullColumn):
        return _lists(pa.nulls(0), np.zeros(len(column), np.int64)) if column.lists else pa.nulls(len(column))
    if isinstance(column, Nullable):
        return to_arrow(name, column.inner).take(pa.array(np.arange(len(column)), mask=~column.valid))
    if isinstance(column, Tensors):
        inner = to_arrow(name, column.inner)
        return _struct([column.viewed_as], [inner], "bits") if column.viewed_as else inner
    if isinstance(column, Struct):
        kind, fields = column.layout
        names = [str(field) for field in getattr(kind, "_fields", fields)]
        return _struct(names, [to_arrow(name, child) for child in column.children], "tuple" if kind is tuple else None)
    return _from_values(name, column)


def _from_values(name: str, column: Column) -> pa.Array:
    if isinstance(column, Dense) and column.array.ndim == 1:
        return _flat(column.array)
    if isinstance(column, Ragged) and (not isinstance(column.values, Dense) or column.values.array.ndim == 1):
        return _lists(to_arrow(name, column.flat()), column.lengths)
    if (shapes := column.shapes()) is not None:
        return _from_arrays(column, shapes)
    strings = as_strings(column)
    return pa.array(column.cells(OutputFormat.PYTHON)) if strings is None else strings.array


def _from_arrays(column: Column, shapes: Array) -> pa.Array:
    """Cells with one axis become lists. Those with more become structs of their flat data and their shape."""
    whole = column.flat() if isinstance(column, Ragged) else column
    parts = [whole.array] if isinstance(whole, Dense) else array_views(whole) or []
    data = _lists(_flat(np.concatenate([part.ravel() for part in parts])), shapes.prod(1))
    if shapes.shape[1] == 1:
        return data
    sizes = _lists(pa.array(shapes.ravel()), np.full(len(shapes), shapes.shape[1]))
    return _struct(["data", "shape"], [data, sizes], "array")


def _flat(values: Array) -> pa.Array:
    return pa.array(values, pa.large_string() if values.dtype == object else None)


def _lists(values: pa.Array, lengths: Array) -> pa.Array:
    return pa.LargeListArray.from_arrays(pa.array(offsets_of(lengths)), values)


def _struct(names: Sequence[str], children: list[pa.Array], mark: str | None) -> pa.Array:
    fields = [pa.field(name, child.type) for name, child in zip(names, children, strict=True)]
    if mark:
        fields[0] = fields[0].with_metadata({MARK: mark})
    return pa.StructArray.from_arrays(children, fields=fields)
