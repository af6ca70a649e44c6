"""Chunks as the dicts or tuples that users get, a few at a time."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from pipeflow import progress
from pipeflow.columns.base import OutputFormat
from pipeflow.columns.chunk import Chunk, Position
from pipeflow.columns.collated import named_parts
from pipeflow.columns.history import CutChunkError, TypeHistory, Types
from pipeflow.columns.originals import tensors_as_arrays
from pipeflow.columns.rows import Positional, as_dicts, as_tuples, check_same_names, names_in

_OBJECTS_AT_ONCE = 400  # more live objects than this would only make work for the garbage collector

Unpack = Callable[[Chunk, OutputFormat], Iterator[Any]]


class OutputBuffer(NamedTuple):
    """Some elements of one chunk, as the user gets them once `finish` has seen each."""

    items: list[Any]
    position: Position
    stride: int
    finish: Callable[[Any], Any] | None = None
    chunk: Chunk | None = None  # that they come from

    def nbytes(self) -> float:
        return 0 if self.chunk is None else self.chunk.nbytes() * len(self.items) / len(self.chunk)

    def split(self, count: int) -> tuple["OutputBuffer", "OutputBuffer"]:
        later = self.position._replace(offset=self.position.offset + count * self.stride)
        return self._replace(items=self.items[:count]), self._replace(items=self.items[count:], position=later)

    def then(self, later: Callable[[Any], Any]) -> "OutputBuffer":
        earlier = self.finish
        return self._replace(finish=later if earlier is None else lambda item: later(earlier(item)))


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


def dicts(chunk: Chunk, form: OutputFormat) -> Iterator[Any]:
    return as_dicts(chunk.columns, form)


def tuples(chunk: Chunk, form: OutputFormat) -> Iterator[Any]:
    return as_tuples(chunk.columns, form)


def originals(chunk: Chunk, form: OutputFormat) -> Iterator[Any]:
    """The batches of a DataLoader, as its `collate_fn` returned them."""
    assert chunk.originals is not None
    batches = iter(chunk.originals.each(form))
    return map(tensors_as_arrays, batches) if form is OutputFormat.NUMPY else batches


def like_a_loader(chunk: Chunk, form: OutputFormat) -> Iterator[Any]:
    """For such batches once a step has changed them: parts that still have no name of their own get none here."""
    if all(isinstance(name, Positional) for name in chunk.columns):
        return map(list, tuples(chunk, form))
    return iter(chunk.columns["column_0"].each(form)) if list(chunk.columns) == ["column_0"] else dicts(chunk, form)


def for_each(unpack: Unpack, form: OutputFormat) -> Callable[[Any], Any]:
    """What `unpack` would give for a single batch of a DataLoader, without the detour through columns."""
    names: list[str] = []

    def shaped(batch: Any) -> Any:
        if form is OutputFormat.NUMPY:
            batch = tensors_as_arrays(batch)
        if unpack is originals:
            return batch
        parts = named_parts(batch)
        if list(parts) != names:
            names[:] = names or map(str, names_in(parts))
            check_same_names(parts, names)
            parts = {name: parts[name] for name in names}
        return parts if unpack is dicts else tuple(parts.values())

    return shaped


def in_buffers(chunks: Iterator[Chunk], unpack: Unpack, form: OutputFormat) -> Iterator[OutputBuffer]:
    for chunk in chunks:
        objects = sum(column.objects_each() for column in chunk.columns.values())
        items, step = unpack(chunk, form), max(1, int(_OBJECTS_AT_ONCE / max(objects, 1)))
        for start in range(0, len(chunk), step):
            yield OutputBuffer(
                list(itertools.islice(items, step)), chunk.position_after(start), chunk.stride, None, chunk
            )


def with_bar(buffers: Iterator[OutputBuffer], epoch: int, total: int | None) -> Iterator[OutputBuffer]:
    with progress.bar(desc=f"epoch {epoch}", total=total) as bar:

        def count(item: Any) -> Any:
            bar.update()
            return item

        for buffer in buffers:
            yield buffer.then(count)
