"""Copying rows of unequal shape into padded batches."""

import functools
import itertools
import math
from typing import Any

import numpy as np

from pipeflow.columns import memory
from pipeflow.columns.arrays import LONG_ROW, Arrays, Dense, Ragged, array_views
from pipeflow.columns.base import Column, offsets_of, spans
from pipeflow.columns.memory import Array

_MANY_ROWS, _WIDEST = 24, 4096


def text_as_arrays(column: Column) -> Column:
    """Lists of strings as arrays of objects, which pad like numbers."""
    if isinstance(column, Ragged) and not isinstance(column.values, Dense):
        text = column.flat().as_text_array()
        return column if text is None else Ragged.of(Dense(text), column.lengths)
    return column


def truncated(column: Column, axis: int, limit: int, side: str) -> Column:
    """Rows cut to at most `limit` along `axis`."""
    if isinstance(column, Ragged) and axis == 0:
        lengths = np.minimum(column.lengths, limit)
        return Ragged(column.values, column.starts + (column.lengths - lengths) * (side == "left"), lengths)
    window = (*[slice(None)] * axis, slice(limit) if side == "right" else slice(-limit, None))
    return Arrays([view[window] for view in array_views(column) or []])


def pad(column: Column, sizes: Array, shapes: Array, value: Any, left: bool) -> list[Array]:
    """One array for each batch. `shapes` gives, for each batch, the shape that its rows are padded to."""
    if isinstance(column, Dense) and len(sizes) == 1:
        batch = memory.empty((len(column), *shapes[0].tolist()), column.array.dtype)
        batch.fill(value)
        batch[_corner(batch, column.array, left)] = column.array
        return [batch]
    if isinstance(column, Dense):
        column = column.as_ragged()
    if isinstance(column, Ragged) and isinstance(column.values, Dense):
        values, widths = column.values.array, shapes[:, 0]
        if _suits_windows(column, values, sizes, widths):
            return _pad_by_windows(column, values, sizes, widths, value, left)
        short = column.lengths.sum() * math.prod(values.shape[1:]) < LONG_ROW * len(column)
        if short and (shapes[:, 1:] == values.shape[1:]).all():
            return _pad_short_rows(column, values, sizes, widths, value, left)
    return _pad_row_by_row(array_views(column) or [], sizes, shapes, value, left)


def _pad_row_by_row(views: list[Array], sizes: Array, shapes: Array, value: Any, left: bool) -> list[Array]:
    batches = []
    for start, size, shape in zip(offsets_of(sizes).tolist(), sizes.tolist(), shapes.tolist(), strict=False):
        batch = memory.empty((size, *shape), views[0].dtype)
        batch.fill(value)
        for target, row in zip(batch, views[start : start + size], strict=True):
            target[slice(len(row)) if row.ndim == 1 and not left else _corner(target, row, left)] = row
        batches.append(batch)
    return batches


def _corner(target: Array, part: Array, left: bool) -> tuple[slice, ...]:
    return tuple(slice(w - n, w) if left else slice(n) for w, n in zip(target.shape, part.shape, strict=True))


def _suits_windows(column: Ragged, values: Array, sizes: Array, widths: Array) -> bool:
    """Whether `_pad_by_windows` can work and is fastest. It loses if most of a batch is padding."""
    if values.ndim > 1 or values.dtype.kind not in "biuf" or values.itemsize > 8 or not values.flags.c_contiguous:
        return False
    if len(column) < _MANY_ROWS * len(sizes) or not 0 < widths.min() <= widths.max() <= min(len(values), _WIDEST):
        return False
    return bool(widths @ sizes < (3 if column.exclusive else 8) * column.lengths.sum())


def _pad_by_windows(column: Ragged, values: Array, sizes: Array, widths: Array, value: Any, left: bool) -> list[Array]:
    """Copies a full width of values for each row, and then masks those that belong to its neighbours.

    Each step is one `memcpy` for each row, where an index for each value would take two to three times as long.
    """
    bits, row_widths = values.view(f"u{values.itemsize}"), widths.repeat(sizes)
    fill, edge = np.asarray(value, values.dtype).view(bits.dtype)[()], _mask_row(bits.dtype, left)
    wanted = column.starts + column.lengths - row_widths if left else column.starts
    firsts = np.minimum(np.maximum(wanted, 0), len(values) - row_widths)
    edges = _WIDEST - (row_widths - column.lengths if left else column.lengths)
    batches, bounds = [], offsets_of(sizes)
    for (start, stop), width in zip(itertools.pairwise(bounds.tolist()), widths.tolist(), strict=True):
        batch, mask = _windows(bits, width)[firsts[start:stop]], _windows(edge, width)[edges[start:stop]]
        batch &= mask
        if fill:
            batch |= np.bitwise_and(np.invert(mask, out=mask), fill, out=mask)
        batches.append(batch.view(values.dtype))
    for row in np.flatnonzero(firsts != wanted).tolist():  # its window would reach past an end of the values
        number, start, length = int(bounds.searchsorted(row, "right")) - 1, column.starts[row], column.lengths[row]
        target = batches[number][row - bounds[number]]
        target[len(target) - length if left else 0 :][:length] = values[start : start + length]
    return batches


@functools.cache
def _mask_row(dtype: np.dtype[Any], left: bool) -> Array:
    """A row of all-ones and all-zeros values. A window of it is the bit mask for a row of any length."""
    return np.repeat(np.array([0, np.iinfo(dtype).max][:: 1 if left else -1], dtype), _WIDEST)


def _windows(values: Array, width: int) -> Array:
    return np.ndarray((len(values) - width + 1, width), values.dtype, values.data, 0, (values.itemsize,) * 2)


def _pad_short_rows(column: Ragged, values: Array, sizes: Array, widths: Array, value: Any, left: bool) -> list[Array]:
    """Pads all batches in one block of memory, with one gather and one scatter, which suits short rows."""
    slots, flat = offsets_of(widths.repeat(sizes)), column.flat()
    assert isinstance(flat, Dense)
    block = memory.empty((int(slots[-1]), *values.shape[1:]), values.dtype)
    block.fill(value)
    block[spans(slots[1:] - column.lengths if left else slots[:-1], column.lengths)] = flat.array
    return _cut(block, sizes, widths)


def masks(lengths: Array, widths: Array, sizes: Array, left: bool) -> list[Array]:
    """For each batch, a (rows, width) array that is true on data."""
    gaps = np.repeat(widths, sizes) - lengths
    runs = np.stack([gaps, lengths] if left else [lengths, gaps], axis=1).ravel()
    return _cut(np.repeat(np.tile([not left, left], len(lengths)), runs), sizes, widths)


def _cut(block: Array, sizes: Array, widths: Array) -> list[Array]:
    bounds, trailing = offsets_of(sizes * widths).tolist(), block.shape[1:]
    return [
        block[start:stop].reshape(size, width, *trailing)
        for start, stop, size, width in zip(bounds, bounds[1:], sizes.tolist(), widths.tolist(), strict=False)
    ]
