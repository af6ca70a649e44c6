"""Chunks as the dicts or tuples that users get, a few at a time."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from pipeflow import progress
from pipeflow.columns.base import OutputFormat
from pipeflow.columns.chunk import Chunk, Position
from pipeflow.columns.history import CutChunkError, TypeHistory, Types

_OBJECTS_AT_ONCE = 400  # more live objects than this would only make work for the garbage collector


class OutputBuffer(NamedTuple):
    """Some elements of one chunk, as the user gets them once `finish` has seen each."""

    items: list[Any]
    position: Position
    stride: int
    finish: Callable[[Any], Any] | None = None


def with_types(chunks: Iterator[Chunk], types: Types) -> Iterator[Chunk]:
    """Empty lists take the type of earlier elements. A chunk is cut where the first typed one follows such lists."""
    for chunk in chunks:
        waiting = [chunk]
        while waiting:
            part, history = waiting.pop(), TypeHistory(types)
            try:
                columns = {name: history.settle(name, column, 1, True) for name, column in part.columns.items()}
            except CutChunkError as cut:
                waiting += part.slice(cut.row, len(part)), part.slice(0, cut.row)
                continue
            types = {**types, **history.learned} if history.learned else types
            position = part.position._replace(types={**(part.position.types or {}), **types} or None)
            yield part.holding(columns).at(position, part.stride)


def in_buffers(
    chunks: Iterator[Chunk], unpack: Callable[..., Iterator[Any]], form: OutputFormat
) -> Iterator[OutputBuffer]:
    for chunk in chunks:
        objects = sum(column.objects_each() for column in chunk.columns.values())
        items, step = unpack(chunk.columns, form), max(1, int(_OBJECTS_AT_ONCE / max(objects, 1)))
        for start in range(0, len(chunk), step):
            yield OutputBuffer(list(itertools.islice(items, step)), chunk.position_after(start), chunk.stride)


def with_bar(buffers: Iterator[OutputBuffer], epoch: int, total: int | None) -> Iterator[OutputBuffer]:
    with progress.bar(desc=f"epoch {epoch}", total=total) as bar:
        for buffer in buffers:

            def count(item: Any, finish: Callable[[Any], Any] | None = buffer.finish) -> Any:
                bar.update()
                return finish(item) if finish else item

            yield buffer._replace(finish=count)
