"""Columns from Python cells, and from other columns.

No cell's value or dtype depends on its neighbours here: unlike cells stay apart in a `Mixed` column until a batch
needs them in one array. Only nulls and empty lists take their type from the cells around them.
"""

import contextlib
import operator
import sys
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from pipeflow.columns import memory
from pipeflow.columns.arrays import Arrays, Batches, Dense, Ragged, array_views, stack_arrays
from pipeflow.columns.base import NUMERIC, Column, OutputFormat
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
from pipeflow.columns.memory import Array
from pipeflow.columns.nested import Layout, Nullable, Struct, Tensors
from pipeflow.columns.nulls import NullColumn
from pipeflow.columns.objects import Objects

LARGE_CELL = 2**16  # bytes from which joining cells would only cost a copy
_SMALL_TENSOR = 2**12
_shape, _dtype = operator.attrgetter("shape"), operator.attrgetter("dtype")


class Mixed(Objects):
    """Cells of unlike types, each already in its normal form."""

    __slots__ = ()

    def each(self, form: OutputFormat) -> Iterable[Any]:
        return [cell if is_huge(cell) else from_cells([cell]).cells(form)[0] for cell in self.items]

    def row_bytes(self) -> Array:
        return np.array([8 if is_huge(cell) else from_cells([cell]).nbytes() for cell in self.items], np.int64)

    def nulls(self) -> Array:
        return np.array([cell is None or (isinstance(cell, np.floating) and cell != cell) for cell in self.items], bool)

    def shapes(self) -> Array | None:
        shapes = [getattr(cell, "shape", None) for cell in self.items]
        return None if None in shapes or len(set(map(len, shapes))) != 1 else np.array(shapes, np.int64)  # type: ignore[arg-type]


def from_cells(cells: Sequence[Any]) -> Column:
    if not len(cells):
        return NullColumn(0)
    if isinstance(cells, Packed | PackedTensors | Stacked):
        return cells.column()
    if isinstance(cells, Fields):
        return Struct(cells.layout, [from_cells(field) for field in cells.fields.values()])
    kind = type(cells[0])
    alike = isinstance(cells, Lists) or operator.countOf(map(type, cells), kind) == len(cells)
    column = _from_one_kind(cells, kind) if alike else None
    return _from_any_kinds([normalise(cell) for cell in cells]) if column is None else column


def _from_one_kind(cells: Sequence[Any], kind: type) -> Column | None:
    """The common cases, with no Python call for each cell."""
    if kind is str or kind is bytes:
        return Objects.of(cells)
    if kind is type(None):
        return NullColumn(len(cells))
    if kind in IMMUTABLE:
        try:
            return Dense(np.fromiter(cells, PYTHON_NUMBERS.get(kind, kind), len(cells)))
        except OverflowError:
            return None
    if kind is np.ndarray:
        return _from_arrays(cells)
    if kind is list:
        return _from_flat_lists(cells)
    if is_tensor(cells[0]):
        return _from_tensors(cells)
    return _from_structures(cells)


def _from_arrays(cells: Sequence[Array]) -> Column | None:
    first = cells[0]
    if (
        operator.countOf(map(_dtype, cells), first.dtype) < len(cells)
        or first.dtype.kind not in NUMERIC + "Mm"
        or not first.dtype.isnative
    ):
        return None
    alike = operator.countOf(map(_shape, cells), first.shape) == len(cells)
    shapes = {first.shape} if alike else set(map(_shape, cells))
    if len(set(map(len, shapes))) > 1:
        return None
    if shapes == {(0,)} and first.dtype == np.float64:  # what NumPy makes of an empty list
        return NullColumn(len(cells), lists=True)
    if len(shapes) == 1:
        return Dense(stack_arrays(cells)) if first.nbytes < LARGE_CELL else Arrays(list(cells))
    if len({shape[1:] for shape in shapes}) == 1:
        lengths = np.fromiter(map(len, cells), np.int64, len(cells))
        if lengths.mean() * max(cells, key=len)[:1].nbytes < LARGE_CELL:
            return Ragged.of(Dense(np.concatenate(cells)), lengths)
    return Arrays(list(cells))


def _from_flat_lists(cells: Sequence[list[Any]]) -> Column | None:
    lists = Lists.of(cells)
    if not (items := lists.flat()):
        return NullColumn(len(cells), lists=True)
    kind = type(items[0])
    if kind not in IMMUTABLE or kind in (bytes, type(None)) or operator.countOf(map(type, items), kind) < len(items):
        return None
    values = _from_one_kind(items, kind)
    if values is None:
        return None
    ragged = Ragged.of(values, lists.lengths())
    return ragged.as_dense() or ragged


def _from_tensors(cells: Sequence[Any]) -> Column | None:
    if len(set(map(_dtype, cells))) > 1 or not is_plain_tensor(cells[0]):
        return None
    torch, first = sys.modules["torch"], cells[0]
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
    """Equal for cells that can share a typed column."""
    if cell is None:
        return "null"
    if isinstance(cell, np.ndarray | np.generic):
        return "empty" if cell.shape == (0,) and cell.dtype == np.float64 else ("array", cell.dtype, cell.ndim)
    if is_plain_tensor(cell):
        return "tensor", cell.dtype, cell.ndim
    if (layout := Layout.of(cell)) and layout.fields:
        return "structure", layout.kind, frozenset(layout.fields)
    return "huge" if is_huge(cell) else "object"


def _from_any_kinds(cells: list[Any]) -> Column:
    signatures = [_signature(cell) for cell in cells]
    groups: dict[Hashable, list[int]] = {}
    for row, signature in enumerate(signatures):
        groups.setdefault(signature, []).append(row)
    if "huge" in groups or len(groups.keys() - {"null", "empty"}) > 1:
        return Mixed.of(cells)
    if "object" in groups:
        return Objects.of([[] if kind == "empty" else cell for cell, kind in zip(cells, signatures, strict=True)])
    parts = [_from_alike([cells[row] for row in rows], signature) for signature, rows in groups.items()]
    joined = _join(parts)
    if joined is None:
        return Mixed.of(cells)
    return joined if len(parts) == 1 else joined.take(np.argsort(np.concatenate(list(groups.values()))))


def _from_alike(cells: list[Any], signature: Hashable) -> Column:
    first = cells[0]
    if signature in ("null", "empty"):
        return NullColumn(len(cells), lists=signature == "empty")
    if isinstance(first, np.generic):
        return Dense(np.array(cells, first.dtype))
    if isinstance(first, np.ndarray) and first.dtype.kind == "T":
        if first.ndim > 1:
            return Arrays([cell.astype(object) for cell in cells])
        return _from_flat_lists([cell.tolist() for cell in cells]) or Objects.of(cells)
    return _from_one_kind(cells, type(first)) or Objects.of(cells)


def concat(columns: Sequence[Column]) -> Column:
    """The rows of columns of any kinds, one after another."""
    parts = [column for column in columns if len(column)] or [columns[0]]
    joined = _join(parts)
    return (
        from_cells([cell for part in parts for cell in part.cells(OutputFormat.FUNCTION)]) if joined is None else joined
    )


def _join(parts: Sequence[Column]) -> Column | None:
    if len(parts) == 1:
        return parts[0]
    kinds = set(map(type, parts))
    if len(kinds) == 1 and (joined := type(parts[0]).join(parts, concat)) is not None:
        return joined
    if NullColumn in kinds:
        example = next(part for part in parts if not isinstance(part, NullColumn))
        typed = [part.like(example) if isinstance(part, NullColumn) else part for part in parts]
        return None if None in typed else _join([part for part in typed if part is not None])
    if Nullable in kinds:
        padded = [part if isinstance(part, Nullable) else Nullable(part, np.ones(len(part), bool)) for part in parts]
        return Nullable.join(padded, concat)
    if not kinds <= {Dense, Ragged, Batches, Arrays} or any(isinstance(p, Dense) and p.array.ndim < 2 for p in parts):
        return None
    if kinds <= {Dense, Ragged}:
        ragged = [part.as_ragged() if isinstance(part, Dense) else part for part in parts]
        if len({type(getattr(part, "values", None)) for part in ragged}) > 1:
            return None
        if (joined := Ragged.join(ragged, concat)) is not None:  # type: ignore[arg-type]
            return joined
    views = [array_views(part) for part in parts]
    return None if None in views else Arrays.join([Arrays(view) for view in views if view], concat)


def interleaved(parts: Sequence[Column], rows: Sequence[Array]) -> Column:
    """One column in which the cells of each part stand at its `rows`."""
    arrays = [part.array for part in parts if isinstance(part, Dense)]
    if len(arrays) < len(parts) or len({(array.dtype, array.shape[1:]) for array in arrays}) > 1:
        return concat(parts).take(np.argsort(np.concatenate(rows)))
    result = memory.empty((sum(map(len, rows)), *arrays[0].shape[1:]), arrays[0].dtype)
    for array, own in zip(arrays, rows, strict=True):
        result[own] = array
    return Dense(result)


def with_nulls(values: Column, valid: Array) -> Column:
    """The values in the rows that are valid, and nulls in the others."""
    return concat([values, NullColumn(1)]).take(np.where(valid, np.cumsum(valid) - 1, len(values)))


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
            return from_array(batch)
    elif isinstance(batch, list | range):
        return from_cells(batch)
    elif (layout := Layout.of(batch)) and layout.fields:
        children = [from_batch(layout.read([batch], field)[0]) for field in layout.fields]
        if len(set(map(len, children))) == 1:
            return Struct(layout, children)
    raise ValueError(f"expected an array or a list with one entry for each row, not {batch!r:.80}")
