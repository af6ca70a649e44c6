"""Rows to batches and back, without padding."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pipeflow.columns.arrays import Arrays, Batches, Dense, Ragged, array_views, dtype_of, stack_arrays
from pipeflow.columns.base import NUMERIC, Column, OutputFormat, offsets_of
from pipeflow.columns.build import from_batch, from_cells, with_gaps, with_nan
from pipeflow.columns.casting import promote
from pipeflow.columns.cells import is_tensor
from pipeflow.columns.joining import concat, fill_gaps
from pipeflow.columns.memory import Array
from pipeflow.columns.mixed import Mixed
from pipeflow.columns.nested import Layout, Nullable, Struct, Tensors
from pipeflow.columns.nulls import NullColumn
from pipeflow.columns.objects import Objects
from pipeflow.columns.originals import Verbatim
from pipeflow.columns.tensor_objects import holds_subclass
from pipeflow.errors import blame

# Makes one cell for each batch from a column of one plain type: (name, column, batch sizes).
LeafCollator = Callable[[str, Column, Array], Column]


def collate(name: str, column: Column, sizes: Array, leaf: LeafCollator) -> Column:
    """Batches of any column: looks through structures and tensors, settles types, and leaves the rest to `leaf`."""
    if isinstance(column, Verbatim):
        column = from_cells(column.items.tolist())
    if leaf is as_lists and holds_subclass(column):
        return Batches.of(column, sizes)
    if isinstance(column, Struct):
        fields = zip(column.layout.fields, column.children, strict=True)
        return Struct(column.layout, [collate(f"{name}.{field}", child, sizes, leaf) for field, child in fields])
    if isinstance(column, Tensors):
        return Tensors(collate(name, column.inner, sizes, leaf), column.viewed_as)
    if isinstance(column, Mixed):
        return concat([collate(name, unify(name, rows), np.array([len(rows)]), leaf) for rows in split(column, sizes)])
    if isinstance(column, NullColumn) and column.lists and leaf is not as_lists:
        column = column.untyped()
    return leaf(name, _without_nulls(name, column), sizes)


def _without_nulls(name: str, column: Column) -> Column:
    """Among floats they become NaN, and text and objects keep `None`. All other nulls raise."""
    if isinstance(column, Ragged) and isinstance(column.values, Nullable):  # these rows may have none of the nulls
        column = column.of(column.flat(), column.lengths)
    column = with_nan(column)
    cells = column.values if isinstance(column, Ragged) else column
    if not isinstance(cells, Nullable):
        return column
    row = np.argmax(cells.nulls())
    if isinstance(column, Ragged):
        row = np.cumsum(column.lengths).searchsorted(row, "right")
    error = ValueError(f"column {name!r} has nulls, which a tensor cannot hold; use fill_null or drop_null first")
    raise blame(error, int(row))


def split(column: Column, sizes: Array) -> list[Column]:
    bounds = offsets_of(sizes).tolist()
    return [column.slice(start, stop) for start, stop in itertools.pairwise(bounds)]


def unify(name: str, column: Column) -> Column:
    """Cells of several dtypes in one, as long as no value changes."""
    if not isinstance(column := fill_gaps(column), Mixed):
        return column
    cells = column.cells(OutputFormat.NUMPY)
    typed = [cell for cell in cells if cell is not None]
    if not all(isinstance(cell, np.ndarray | np.generic) for cell in typed):
        return _as_objects(name, column.cells(OutputFormat.FUNCTION))
    promoted = iter(_promoted(name, typed))
    if isinstance(column := fill_gaps(from_cells([None if cell is None else next(promoted) for cell in cells])), Mixed):
        shapes = {cell.ndim: cell.shape for cell in typed}
        raise ValueError(f"column {name!r} has cells with unlike numbers of axes: {list(shapes.values())}")
    return column


def _promoted(name: str, arrays: list[Any]) -> list[Any]:
    if len({array.dtype.kind in NUMERIC for array in arrays if array.size}) > 1:
        raise ValueError(f"column {name!r} mixes numbers and dates in one batch; map its cells to one type")
    try:
        return promote(arrays)
    except ValueError as error:
        raise ValueError(f"column {name!r} mixes dtypes in one batch, and {error}") from None


def _as_objects(name: str, cells: list[Any]) -> Column:
    """Nested lists that make an array in some rows and not in others all become lists. Any other mixture raises."""
    present = [cell for cell in cells if cell is not None]
    if all(isinstance(cell, list | np.ndarray) for cell in present):
        return Objects.of([cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in cells])
    kinds = dict.fromkeys(map(_describe, present))
    raise ValueError(f"column {name!r} mixes {' and '.join(kinds)} in one batch; map its cells to one type")


def _describe(cell: Any) -> str:
    if type(cell) is int:
        return f"the integer {cell}, which needs over 64 bits,"
    layout = Layout.of(cell)
    return type(cell).__name__ + (f" of {list(layout.fields)}" if layout else "")


def stack(name: str, column: Column, sizes: Array) -> Column:
    """The leaf collator of `batch`: rows of a batch must have one shape."""
    if isinstance(column, Ragged) and (dense := column.as_dense()):
        column = dense
    views = None if isinstance(column, Dense) else array_views(column)
    if views is None:
        return Batches.of(column, sizes)
    batches = []
    for start, size in zip(offsets_of(sizes).tolist(), sizes.tolist(), strict=False):
        rows = views[start : start + size]
        for number, row in enumerate(rows):
            if row.shape != rows[0].shape:
                message = (
                    f"column {name!r} has rows of shapes {rows[0].shape} and {row.shape} in one batch; use "
                    f"padded_batch, bucket_by_length or bucket_by_shape, or batch(ragged={{{name!r}: 'list'}})"
                )
                raise blame(ValueError(message), number)
        batches.append(stack_arrays(rows))
    return Arrays(batches, borrowed=False)


def as_lists(name: str, column: Column, sizes: Array) -> Column:
    """The leaf collator of `ragged="list"`."""
    views = array_views(column) if isinstance(column, Dense) and column.array.ndim > 1 else None
    return Batches.of(column if views is None else Arrays(views, borrowed=False), sizes)


def pack_along(axis: int, name: str, column: Column, sizes: Array) -> Column:
    """The leaf collator of `ragged="packed"`: each batch is its rows, joined along `axis`."""
    if isinstance(column, Dense) and column.array.ndim > 1 and axis == 0:
        column = column.as_ragged()
    if isinstance(column, Ragged) and axis == 0:
        return Batches.of(column.flat(), np.diff(offsets_of(column.lengths)[offsets_of(sizes)]))
    try:
        return Arrays([np.concatenate(array_views(rows) or [], axis) for rows in split(column, sizes)], borrowed=False)
    except ValueError as error:
        raise ValueError(f"column {name!r} must hold arrays that differ along axis {axis} only: {error}") from None


def _is_listed(batches: Column) -> bool:
    inner = batches.inner if isinstance(batches, Tensors) else batches
    return isinstance(inner, Batches) and not isinstance(inner.values, Dense)


def restack(name: str, rows: Column, sizes: Array, original: Column) -> Column:
    """Undoes `unstack(original)` for new rows: a list of arrays stays a list."""
    listed = _is_listed(original) and (isinstance(original, Tensors) or dtype_of(original) is not None)
    return collate(name, rows, sizes, as_lists if listed else stack)


def holds_lists(column: Column) -> bool:
    """Whether its cells are batches that are lists, or have such a field."""
    if isinstance(column, Struct | Mixed):
        return any(map(holds_lists, column.children if isinstance(column, Struct) else column.parts))
    return _is_listed(column)


def like_batches(cells: Sequence[Any], original: Column) -> Column | None:
    """What a function returned for batches that were lists, as lists again, even where their rows would stack."""
    if not holds_lists(original):
        return None
    if isinstance(original, Struct) and all(Layout.of(cell) == original.layout for cell in cells):
        fields = [original.layout.read(cells, field) for field in original.layout.fields]
        pairs = zip(fields, original.children, strict=True)
        return Struct(original.layout, [like_batches(field, child) or from_cells(field) for field, child in pairs])
    return concat(list(map(_as_listed_batch, cells)))


def _as_listed_batch(cell: Any) -> Column:
    if type(cell) is not list or not cell or not all(getattr(row, "ndim", 0) for row in cell):
        return from_cells([cell])
    rows, size = from_cells(cell), np.array([len(cell)])
    return collate("", rows, size, as_lists) if isinstance(rows, Tensors) else as_lists("", rows, size)


def lengths_along(name: str, column: Column, axis: int = 0) -> Array:
    shapes = column.shapes()
    if shapes is not None and shapes.shape[1] > axis:
        return shapes[:, axis]
    if column.nulls().any():
        raise ValueError(f"column {name!r} has nulls, which have no length; use fill_null or drop_null first")
    lengths = _longest_field(column, axis) if isinstance(column, Struct) else None
    if lengths is None and axis == 0 and shapes is None:
        lengths = _lengths_of_objects(column.cells(OutputFormat.FUNCTION))
    if lengths is None:
        raise ValueError(f"column {name!r} has no axis {axis} to measure: its cells must be sequences or arrays")
    return lengths


def _longest_field(column: Struct, axis: int) -> Array | None:
    fields = [child.shapes() for child in column.children]
    lengths = [shapes[:, axis] for shapes in fields if shapes is not None and shapes.shape[1] > axis]
    return np.max(lengths, axis=0) if lengths else None


def _lengths_of_objects(cells: list[Any]) -> Array | None:
    sized = all(isinstance(cell, str | bytes | list) or getattr(cell, "ndim", 0) for cell in cells)
    return np.array([len(cell) for cell in cells], np.int64) if sized else None


def unstack(name: str, column: Column) -> tuple[Column, Array]:
    """The entries of every cell along its first axis, as rows, and how many each cell had."""
    if isinstance(column, Dense) and column.array.ndim > 1:
        column = column.as_ragged()
    if isinstance(column, Ragged):
        return with_gaps(column.flat()), column.lengths
    if isinstance(column, Tensors):
        rows, sizes = unstack(name, column.inner)
        return Tensors(rows, column.viewed_as), sizes
    try:
        parts = [from_batch(list(cell) if _is_nested(cell) else cell) for cell in column.cells(OutputFormat.FUNCTION)]
    except ValueError as error:
        raise ValueError(f"column {name!r} cannot be taken apart into rows: {error}") from None
    return concat(parts), np.array([len(part) for part in parts], np.int64)


def unstack_all(columns: dict[str, Column]) -> tuple[dict[str, Column], Array]:
    """`unstack` for columns that must agree on the number of rows in each batch."""
    parts = {name: unstack(name, column) for name, column in columns.items()}
    first, (_, sizes) = next(iter(parts.items()))
    for name, (_, other) in parts.items():
        if (other != sizes).any():
            at = np.argmax(other != sizes)
            raise ValueError(f"column {first!r} has {sizes[at]} rows where column {name!r} has {other[at]}")
    return {name: rows for name, (rows, _) in parts.items()}, sizes


def _is_nested(cell: Any) -> bool:
    return is_tensor(cell) and cell.is_nested
