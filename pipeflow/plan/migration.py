"""All that is kept for states of earlier formats. Such a state finishes its epoch by the rules it was saved under."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from pipeflow.columns.arrays import Dense, Ragged
from pipeflow.columns.base import Column, offsets_of
from pipeflow.columns.build import with_nan
from pipeflow.columns.cells import size_of
from pipeflow.columns.chunk import Chunk, Position
from pipeflow.columns.joining import fill_gaps
from pipeflow.columns.memory import Array
from pipeflow.columns.nested import Struct
from pipeflow.columns.objects import Objects
from pipeflow.plan.protocol.branches import Branches
from pipeflow.plan.protocol.graph import CURRENT, Rules


def _element_bytes(chunk: Chunk) -> Array:
    sizes = sum(map(_row_bytes, chunk.columns.values()), np.zeros(chunk.rows, np.int64))
    return sizes if chunk.bounds is None else np.diff(offsets_of(sizes)[chunk.bounds])


def _row_bytes(column: Column) -> Array:
    """Format 1 counted Python's text in characters, its other objects without their contents, and `None` as NaN."""
    column = with_nan(fill_gaps(column))
    if isinstance(column, Branches):
        return column.gathered({number: _element_bytes(part) for number, part in column.compact().parts.items()})
    if isinstance(column, Struct):
        return np.asarray(sum(map(_row_bytes, column.children)))
    if isinstance(column, Ragged) and not isinstance(column.values, Dense):
        return np.diff(offsets_of(_row_bytes(column.flat()))[offsets_of(column.lengths)])
    return np.array(list(map(_object_bytes, column.items))) if isinstance(column, Objects) else column.row_bytes()


def _object_bytes(item: Any) -> int:
    if isinstance(item, str | bytes):
        return len(item)
    return size_of(item) if item is None or hasattr(item, "getbands") else sys.getsizeof(item)


_FORMAT_1 = Rules(
    version=1,
    shuffles_before_filters=False,
    counts_filters_together=False,
    sees_through_prefetch=False,
    merges_past_other_columns=False,
    weighs_whole_rows=False,
    narrows_joined_inputs=False,
    spreads_ready_batches=False,
    seeds_samplers=False,
    compares_tokenizers=False,
    weigh=_element_bytes,
)


def rules_of(saved: Mapping[str, Any]) -> Rules:
    return _FORMAT_1 if saved.get("rules", saved["format"]) == 1 else CURRENT


def nested_position(saved: Mapping[str, Any]) -> Position:
    """Format 1 stored a position as nested lists, and no types."""
    return Position(*saved["position"])
