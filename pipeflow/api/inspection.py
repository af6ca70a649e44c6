"""Questions about a dataset that use up no epoch."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeflow import progress
from pipeflow.api.epochs import Passes
from pipeflow.columns.base import OutputFormat
from pipeflow.columns.chunk import Chunk, join
from pipeflow.ops.order.repeat import Repeat
from pipeflow.ops.order.sample import Picker, Picking
from pipeflow.ops.order.take import Take
from pipeflow.plan.protocol.context import Context
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.protocol.step import NO_COLUMNS
from pipeflow.runtime.output import with_types


def count(passes: Passes, node: Node) -> int:
    if node.endless:
        raise ValueError("an endless dataset has no size; ask before repeat(), or after take()")
    with passes.looking(node, needs=NO_COLUMNS) as context:
        length = context.length()
        return sum(map(len, progress.watched(context.open(), "counting", None))) if length is None else length


class _Head(Take):
    """Unlike `take`, it leaves the plan before it as a whole pass would have it."""

    one_to_one = True

    def uses_index(self, request: Request) -> bool:
        return False


def head(passes: Passes, node: Node, count: int, shown: bool = False) -> Chunk | None:
    """If `shown`, a padding step also gives its masks, provided that no later step would see them."""
    last = node
    while last.step is None and len(last.inputs) == 1 and last.count_follows and not last.indexed:
        last = last.input
    with passes.looking(_Head(node, count), shown=last if shown else None) as context:
        found = list(with_types(context.open(), {}))
    return join(found) if found else None


class _Element(Picking):
    def __init__(self, source: Node, index: int) -> None:
        super().__init__("d[i]", source)
        self.index = index

    def count(self, size: int) -> int:
        if not -size <= self.index < size:
            raise IndexError(f"row {self.index} is out of range for a dataset of {size} rows")
        return 1

    def picker(self, context: Context, size: int) -> Picker:
        return lambda numbers, salt: numbers + self.index % size


def element(passes: Passes, node: Node, index: int) -> Chunk:
    with passes.looking(_Element(node, index)) as context:
        (chunk,) = context.open()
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


def _first_inputs(node: Node) -> Iterator[Node]:
    yield node
    while node.inputs:
        yield (node := node.input)


def batch_size(node: Node) -> int:
    batching = (own for own in _first_inputs(node) if hasattr(own, "batch_size") and own.batched == node.batched)
    return next((own.batch_size for own in batching), None) or -1 if node.batched else 1


def repeat_count(node: Node) -> int:
    return next((own.count or -1 for own in _first_inputs(node) if isinstance(own, Repeat)), 1)
