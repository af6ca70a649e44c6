"""Copying rows of unequal shape into padded batches."""

import math
from typing import Any

import numpy as np

from pipeflow.columns import memory
from pipeflow.columns.arrays import LONG_ROW, Arrays, Dense, Ragged, array_views
from pipeflow.columns.base import Column, offsets_of
from pipeflow.columns.memory import Array


def text_as_arrays(column: Column) -> Column:
    """Lists of strings as arrays of objects, which pad like numbers."""
    if isinstance(column, Ragged) and hasattr(values := column.flat(), "as_text_array"):
        text = values.as_text_array()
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
    if isinstance(column, Dense):
        column = column.as_ragged()
    if isinstance(column, Ragged) and isinstance(column.values, Dense):
        values = column.values.array
        short = column.lengths.sum() * math.prod(values.shape[1:]) < LONG_ROW * len(column)
        if short and (shapes[:, 1:] == values.shape[1:]).all():
            return _pad_short_rows(column, values, sizes, shapes[:, 0], value, left)
    views = array_views(column) or []
    batches = []
    for start, size, shape in zip(offsets_of(sizes).tolist(), sizes.tolist(), shapes.tolist(), strict=False):
        batch = memory.empty((size, *shape), views[0].dtype)
        batch.fill(value)
        for target, row in zip(batch, views[start : start + size], strict=True):
            if row.ndim == 1 and not left:
                target[: len(row)] = row
            else:
                target[tuple(slice(w - n, w) if left else slice(n) for w, n in zip(shape, row.shape, strict=True))] = (
                    row
                )
        batches.append(batch)
    return batches


def _pad_short_rows(column: Ragged, values: Array, sizes: Array, widths: Array, value: Any, left: bool) -> list[Array]:
    """All batches in one block, by one gather and one scatter."""
    lengths, row_widths = column.lengths, np.repeat(widths, sizes)
    slots, packed = offsets_of(row_widths), offsets_of(lengths)
    block = memory.empty((int(slots[-1]), *values.shape[1:]), values.dtype)
    block.fill(value)
    counting = np.arange(packed[-1])
    sources = np.repeat(column.starts - packed[:-1], lengths)
    sources += counting
    targets = np.repeat((slots[1:] - lengths if left else slots[:-1]) - packed[:-1], lengths)
    targets += counting
    block[targets] = memory.gather(values, sources)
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
