"""Questions about a dataset that use up no epoch."""

from typing import Any

import numpy as np

from pipeflow import progress
from pipeflow.api.epochs import Passes
from pipeflow.columns.base import OutputFormat
from pipeflow.columns.chunk import Chunk, join
from pipeflow.ops.order.take import limited
from pipeflow.plan.protocol.node import Flow, Node
from pipeflow.runtime.scheduler import force


def count(passes: Passes, node: Node) -> int:
    if node.endless:
        raise ValueError("an endless dataset has no size; ask before repeat(), or after take()")
    with passes.looking(node) as context:
        length = node.length(context)
        return (
            sum(map(len, progress.watched(node.open(context).chunks, "counting", None))) if length is None else length
        )


def head(passes: Passes, node: Node, count: int, shown: bool = False) -> Chunk | None:
    """If `shown`, a padding step also gives its masks, provided that no later step would see them."""
    with passes.looking(node) as context:
        last = node
        while last.step is None and len(last.inputs) == 1 and last.count_follows and not last.indexed:
            last = last.input
        context.run.shown_node = context.id_of(last) if shown else None
        chunks, owed = node.open(context)
        found = list(force(Flow(limited(chunks, 0, count), owed), context.run))
    return join(found) if found else None


def element(passes: Passes, node: Node, index: int) -> Chunk:
    with passes.looking(node) as context:
        size, at, owed = node.access(context)
        if not -size <= index < size:
            raise IndexError(f"row {index} is out of range for a dataset of {size} rows")
        (chunk,) = force(Flow(iter([at(np.array([index % size]), context.salt)]), owed), context.run)
    return chunk


def first_cells(passes: Passes, node: Node, count: int = 1) -> dict[str, list[Any]]:
    chunk = head(passes, node, count)
    return {name: column.cells(OutputFormat.NUMPY) for name, column in chunk.columns.items()} if chunk else {}


def shapes(passes: Passes, node: Node, count: int) -> list[Any]:
    return [_common_shape(cells) for cells in first_cells(passes, node, count).values()]


def _common_shape(cells: list[Any]) -> list[int | None]:
    return [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*map(_shape_of, cells), strict=False)]


def _shape_of(cell: Any) -> list[int | None]:
    return [len(cell), *_common_shape(cell)] if isinstance(cell, list) else list(getattr(cell, "shape", ()))


def dtype_of(cell: Any) -> np.dtype[Any]:
    if isinstance(cell, list) and cell:
        return dtype_of(cell[0])
    return np.dtype(type(cell) if isinstance(cell, str | bytes) else getattr(cell, "dtype", object))


def batch_size(node: Node) -> int:
    while node.batched and not (node.step and node.step.collates and node.batched > node.input.batched):
        node = node.input
    return node.batch_size or -1 if node.batched else 1


def repeat_count(node: Node) -> int:
    while node.repeat_count is None and node.inputs:
        node = node.input
    return node.repeat_count or 1
