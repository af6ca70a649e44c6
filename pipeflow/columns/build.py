"""Columns from Python cells. No cell's value or dtype depends on its neighbours: unlike cells make a `Mixed` column."""

import contextlib
import operator
import sys
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from pipeflow.columns.arrays import FROM_LISTS, RAGGED, Arrays, Dense, Ragged, stack_arrays, with_marks
from pipeflow.columns.base import NUMERIC, Column
from pipeflow.columns.cells import (
    IMMUTABLE,
    PYTHON_NUMBERS,
    is_huge,
    is_plain_tensor,
    is_tensor,
    normalise,
    tensor_as_array,
)
from pipeflow.columns.collected import Fields, Lists, Packed, PackedTensors, Stacked
from pipeflow.columns.joining import fill_gaps, interleaved
from pipeflow.columns.lists import ListArray, is_untyped
from pipeflow.columns.memory import Array
from pipeflow.columns.mixed import Mixed
from pipeflow.columns.nested import Layout, Nullable, Struct, Tensors
from pipeflow.columns.nulls import NullColumn
from pipeflow.columns.objects import HugeIntegers, Objects, object_array
from pipeflow.columns.tensor_objects import TensorObjects
from pipeflow.columns.tensor_parts import is_subclassed

LARGE_CELL = 2**16  # bytes from which joining cells would only cost a copy
_SMALL_TENSOR = 2**12
_shape, _dtype = operator.attrgetter("shape"), operator.attrgetter("dtype")


def from_cells(cells: Sequence[Any]) -> Column:
    if not len(cells):
        return NullColumn(0)
    if isinstance(cells, Packed | PackedTensors | Stacked):
        return cells.column()
    if isinstance(cells, Fields):
        return Struct(cells.layout, [from_cells(field) for field in cells.fields.values()])
    kind = type(cells[0])
    alike = isinstance(cells, Lists) or operator.countOf(map(type, cells), kind) == len(cells)
    column = _from_one_class(cells, kind) if alike else None
    return _from_any_classes(cells) if column is None else column


def _from_one_class(cells: Sequence[Any], kind: type) -> Column | None:
    """The common cases, with no Python call for each cell."""
    if kind in (str, bytes):
        return Objects(object_array(cells))
    if kind is type(None):
        return NullColumn(len(cells))
    if kind in IMMUTABLE:
        try:
            return Dense(np.fromiter(cells, PYTHON_NUMBERS.get(kind, kind), len(cells)))
        except OverflowError:
            return None
    if kind in (np.ndarray, ListArray):
        return _from_arrays(cells, FROM_LISTS if kind is ListArray else 0)
    if kind is list:
        return _from_flat_lists(cells)
    return _from_tensors(cells) if is_tensor(cells[0]) else _from_structures(cells)


def _from_arrays(cells: Sequence[Array], marks: int = 0) -> Column | None:
    first, dtype = cells[0], cells[0].dtype
    if operator.countOf(map(_dtype, cells), dtype) < len(cells) or dtype.kind not in NUMERIC + "Mm":
        return None
    alike = operator.countOf(map(_shape, cells), first.shape) == len(cells)
    shapes = {first.shape} if alike else set(map(_shape, cells))
    if len(set(map(len, shapes))) > 1 or not dtype.isnative:
        return None
    if alike and is_untyped(first):
        return NullColumn(len(cells), lists=True)
    column = _in_one_array(cells, shapes)
    return with_marks(Arrays(list(map(np.asarray, cells))) if column is None else column, marks)


def _in_one_array(cells: Sequence[Array], shapes: set[tuple[int, ...]]) -> Column | None:
    """None if the cells are large, or differ beyond their first axis."""
    if len(shapes) == 1:
        return Dense(stack_arrays(cells)) if cells[0].nbytes < LARGE_CELL else None
    if len({shape[1:] for shape in shapes}) > 1:
        return None
    lengths = np.fromiter(map(len, cells), np.int64, len(cells))
    small = lengths.mean() * max(cells, key=len)[:1].nbytes < LARGE_CELL
    return Ragged.of(Dense(np.asarray(np.concatenate(cells))), lengths) if small else None


def _from_flat_lists(cells: Sequence[list[Any]]) -> Column | None:
    lists = Lists.of(cells)
    if not (items := lists.flat()):
        return NullColumn(len(cells), lists=True)
    kind = type(items[0])
    if kind not in IMMUTABLE or kind in (bytes, type(None)) or operator.countOf(map(type, items), kind) < len(items):
        return None
    if (values := _from_one_class(items, kind)) is None:
        return None
    lengths = lists.lengths()
    empty = lengths == 0
    ragged = Ragged.of(values, lengths[~empty], FROM_LISTS)
    if empty.any():
        return Mixed([ragged, NullColumn(int(empty.sum()), lists=True)], empty.astype(np.int64))
    return ragged.as_dense() or ragged


def _from_tensors(cells: Sequence[Any]) -> Column | None:
    if len(set(map(_dtype, cells))) > 1 or not is_plain_tensor(cells[0]):
        return None
    torch, first = sys.modules["torch"], cells[0]
    if is_subclassed(first):
        return TensorObjects(list(cells), from_cells)
    with contextlib.suppress(RuntimeError):  # their shapes differ after all
        if first.nbytes < _SMALL_TENSOR and first.shape == cells[-1].shape == cells[len(cells) // 2].shape:
            stacked, viewed_as = tensor_as_array(torch.stack(list(cells)))
            return Tensors(Dense(stacked), viewed_as)
    if first.nbytes < _SMALL_TENSOR and operator.countOf(map(torch.Tensor.dim, cells), 1) == len(cells):
        values, viewed_as = tensor_as_array(torch.cat(list(cells)))
        lengths = np.fromiter(map(torch.Tensor.numel, cells), np.int64, len(cells))
        return Tensors(Ragged.of(Dense(values), lengths), viewed_as)
    arrays, names = zip(*map(tensor_as_array, cells), strict=True)
    inner = _from_arrays(arrays)
    return None if inner is None else Tensors(inner, names[0])


def _from_structures(cells: Sequence[Any]) -> Column | None:
    layout = Layout.of(cells[0])
    if layout is None or not layout.fields:
        return None
    if hasattr(cells[0], "__len__") and len(set(map(len, cells))) > 1:
        return None
    try:
        fields = [layout.read(cells, field) for field in layout.fields]
    except KeyError:
        return None
    return Struct(layout, [from_cells(field) for field in fields])


def _signature(cell: Any) -> Hashable:
    """Equal for cells in their normal form that can share a typed column."""
    if cell is None:
        return "null"
    if isinstance(cell, np.ndarray | np.generic):
        return "empty" if is_untyped(cell) else ("array", cell.dtype, cell.ndim)
    if is_plain_tensor(cell):
        return "tensor", id(type(cell)), cell.dtype, cell.ndim
    if (layout := Layout.of(cell)) and layout.fields:
        return "structure", layout.kind, frozenset(layout.fields)
    return "huge" if is_huge(cell) else "object"


def _from_any_classes(cells: Sequence[Any]) -> Column:
    present = [cell for cell in cells if cell is not None]
    if len(present) < len(cells):
        return _with_none(from_cells(present), cells)
    groups: dict[Hashable, list[int]] = {}
    for row, cell in enumerate(cells := list(map(normalise, present))):
        groups.setdefault(_signature(cell), []).append(row)
    parts = [_from_alike([cells[row] for row in rows], signature) for signature, rows in groups.items()]
    return parts[0] if len(parts) == 1 else interleaved(parts, list(map(np.array, groups.values())))


def _with_none(present: Column, cells: Sequence[Any]) -> Column:
    missing = np.array([cell is None for cell in cells])
    gaps = NullColumn(len(cells) - len(present))
    parts = [present, gaps.untyped() if type(present) is Objects else gaps]
    return interleaved(parts, [np.flatnonzero(~missing), np.flatnonzero(missing)])


def _from_alike(cells: list[Any], signature: Hashable) -> Column:
    first = cells[0]
    if signature in ("null", "empty"):
        return NullColumn(len(cells), lists=signature == "empty")
    if signature in ("object", "huge"):
        return Objects.of(cells) if signature == "object" else HugeIntegers(object_array(cells))
    if isinstance(first, np.generic):
        return Dense(np.array(cells, first.dtype))
    if isinstance(first, np.ndarray) and first.dtype.kind == "T":
        return _from_text_arrays(cells)
    return _from_one_class(cells, type(first)) or Objects.of(cells)


def _from_text_arrays(cells: list[Array]) -> Column:
    if cells[0].ndim > 1:
        return Arrays([cell.astype(object) for cell in cells])
    words = Objects(np.concatenate(cells).astype(object))
    return Ragged.of(words, np.fromiter(map(len, cells), np.int64, len(cells)))


def as_stored(column: Column) -> Column:
    """A source's whole column, whose cells may take their type from one another as those of a file do."""
    column = with_nan(fill_gaps(column))
    if isinstance(column, Struct | Tensors | Nullable | Mixed) and not isinstance(column, TensorObjects):
        return column.with_each(as_stored)
    shapes = column.shapes() if isinstance(column, Ragged | Arrays) else None
    return with_marks(column, RAGGED) if shapes is not None and (shapes != shapes[:1]).any() else column


def with_nan(column: Column) -> Column:
    """NaN in place of the nulls among floats, and NaT among dates."""
    if not isinstance(column, Nullable) or not isinstance(column.inner, Dense):
        return column
    values = column.inner.array
    if values.ndim > 1 or values.dtype.kind not in "fcMm":
        return column
    return Dense(np.where(column.valid, values, np.array("NaT" if values.dtype.kind in "Mm" else np.nan, values.dtype)))


def from_array(array: Any) -> Column:
    """A column over the first axis of an array or tensor, which it borrows."""
    if not isinstance(array, np.ndarray):
        data, viewed_as = tensor_as_array(array)
        return Tensors(from_array(data), viewed_as)
    dtype = array.dtype
    if dtype.kind not in NUMERIC + "MmV" or (type(array) is not np.ndarray and np.ma.is_masked(array)):
        return from_cells(array.tolist())
    view = (array if dtype.isnative else array.astype(dtype.newbyteorder("="))).view(np.ndarray)
    view.setflags(write=False)
    return Dense(view)


def from_batch(batch: Any) -> Column:
    """The rows of one batch, as a function returned it: an array, a tensor, a list or a structure of them."""
    if isinstance(batch, np.ndarray) or is_plain_tensor(batch):
        if batch.ndim:
            return with_gaps(from_array(batch))
    elif isinstance(batch, list | range):
        return from_cells(batch)
    elif (layout := Layout.of(batch)) and layout.fields:
        children = list(map(from_batch, layout.values(batch)))
        if len(set(map(len, children))) == 1:
            return Struct(layout, children)
    raise ValueError(f"expected an array or a list with one entry for each row, not {batch!r:.80}")


def with_gaps(rows: Column) -> Column:
    """The rows of a batch that had only untyped empty lists are untyped again."""
    untyped = isinstance(rows, Dense) and rows.array.shape[1:] == (0,) and rows.array.dtype == np.float64
    return NullColumn(len(rows), lists=True) if untyped else rows
