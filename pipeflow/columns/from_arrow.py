"""Columns from Arrow arrays, without copying where the layouts agree."""

import numpy as np
import pyarrow as pa

from pipeflow.columns.arrays import FROM_LISTS, RAGGED, Arrays, Dense, Ragged, with_marks
from pipeflow.columns.base import Column, OutputFormat
from pipeflow.columns.build import from_cells
from pipeflow.columns.joining import fill_gaps
from pipeflow.columns.memory import Array
from pipeflow.columns.nested import Layout, Nullable, Struct, Tensors
from pipeflow.columns.nulls import NullColumn
from pipeflow.columns.objects import Objects, Strings
from pipeflow.columns.segmented import Segmented

MARK = b"pipeflow"  # on the first field of a struct that `save` made of something else
_WORTH_JOINING = 2**28
_types = pa.types


def from_table(table: pa.Table) -> dict[str, Column]:
    if len(set(table.column_names)) < table.num_columns:
        raise ValueError(f"two columns are named {max(table.column_names, key=table.column_names.count)!r}")
    return {name: from_chunked(column) for name, column in zip(table.column_names, table.columns, strict=True)}


def from_chunked(column: pa.ChunkedArray) -> Column:
    chunks = [chunk for chunk in column.chunks if len(chunk)]
    if len(chunks) == 1:
        return from_arrow(chunks[0])
    if column.nbytes > _WORTH_JOINING:
        return Segmented([from_arrow(chunk) for chunk in chunks])
    return from_arrow(column.combine_chunks())


def is_list(kind: pa.DataType) -> bool:
    return bool(_types.is_list(kind) or _types.is_large_list(kind) or _types.is_fixed_size_list(kind))


def from_arrow(array: pa.Array) -> Column:
    kind = array.type
    if isinstance(kind, pa.FixedShapeTensorType) and not array.null_count:
        return Dense(array.to_numpy_ndarray())
    if isinstance(kind, pa.BaseExtensionType):
        return from_arrow(array.storage)
    if _types.is_dictionary(kind):
        return from_arrow(array.dictionary_decode())
    if (column := _with_nulls_of_its_own(array)) is not None:
        return column
    if (column := _with_fillers_for_nulls(array)) is None:
        return Objects.of(array.to_pylist())
    return Nullable(column, np.asarray(array.is_valid())) if array.null_count else column


def _with_nulls_of_its_own(array: pa.Array) -> Column | None:
    kind = array.type
    if _types.is_null(kind):
        return NullColumn(len(array))
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return Strings(array.cast(pa.large_string()))
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or _types.is_fixed_size_binary(kind):
        return Strings(array.cast(pa.large_binary()))
    if _types.is_floating(kind) or _types.is_timestamp(kind) or _types.is_date(kind) or _types.is_duration(kind):
        return Dense(array.to_numpy(zero_copy_only=False))
    return None


def _with_fillers_for_nulls(array: pa.Array) -> Column | None:
    kind = array.type
    if _types.is_integer(kind) or _types.is_boolean(kind):
        whole = array.fill_null(pa.scalar(0).cast(kind)) if array.null_count else array
        return Dense(whole.to_numpy(zero_copy_only=False))
    if is_list(kind) and not _types.is_struct(kind.value_type):
        return _from_lists(array)
    return _from_structs(array) if _types.is_struct(kind) and kind.num_fields else None


def _list_lengths(array: pa.Array) -> Array:
    if _types.is_fixed_size_list(array.type):
        lengths = np.full(len(array), array.type.list_size, np.int64)
    else:
        lengths = np.diff(array.offsets.to_numpy()).astype(np.int64) if len(array) else np.zeros(0, np.int64)
    return lengths * np.asarray(array.is_valid()) if array.null_count else lengths


def _from_lists(array: pa.Array) -> Column:
    values, fixed = from_arrow(array.flatten()), _types.is_fixed_size_list(array.type)
    if not len(values) and isinstance(values, NullColumn):
        return NullColumn(len(array), lists=True)
    if isinstance(values, Ragged):
        values = values.as_dense() or values
    ragged = Ragged.of(values, _list_lengths(array), FROM_LISTS if fixed else FROM_LISTS | RAGGED)
    if isinstance(values, Ragged | Arrays | Objects | NullColumn):
        return _row_by_row(ragged)
    return (fixed and ragged.as_dense()) or ragged


def _row_by_row(nested: Ragged) -> Column:
    """Only a look at each row of nested lists tells whether it is regular, and so an array."""
    form = OutputFormat.PYTHON if isinstance(nested.values, Objects | NullColumn) else OutputFormat.NUMPY
    column = fill_gaps(from_cells(nested.cells(form)))
    return with_marks(column.as_ragged() if isinstance(column, Dense) else column, nested.marks)


def _from_structs(array: pa.Array) -> Column:
    children = [from_arrow(child) for child in array.flatten()]
    mark = (array.type.field(0).metadata or {}).get(MARK, b"").decode()
    if mark == "array":
        return _from_flat_arrays(*children)
    if mark == "bits":
        return Tensors(children[0], array.type.field(0).name)
    if mark == "tuple":
        return Struct(Layout(tuple, tuple(range(len(children)))), children)
    return Struct(Layout(dict, tuple(field.name for field in array.type)), children)


def _from_flat_arrays(data: Column, shapes: Column) -> Column:
    if isinstance(data, Ragged) and isinstance(shapes, Ragged):
        dense, sizes = data.as_dense(), shapes.as_dense()
        if dense and sizes and (sizes.array == sizes.array[0]).all():
            return Dense(dense.array.reshape(len(dense), *sizes.array[0]))
    pairs = zip(data.cells(OutputFormat.FUNCTION), shapes.cells(OutputFormat.PYTHON), strict=True)
    return fill_gaps(from_cells([None if flat is None else np.asarray(flat).reshape(shape) for flat, shape in pairs]))
