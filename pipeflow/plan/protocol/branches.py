"""Rows of several inputs in one chunk, each still owing the steps of its own input."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from pipeflow import checks
from pipeflow.columns.base import Column, Concat, OutputFormat, offsets_of
from pipeflow.columns.build import interleaved
from pipeflow.columns.chunk import Chunk, join
from pipeflow.columns.memory import Array
from pipeflow.columns.rows import unlike_names
from pipeflow.plan.protocol.step import Owed, Step
from pipeflow.plan.protocol.task import Task, whole_elements


class Lane(Column):
    """The elements of `inner`, spread over the rows where `present` is true."""

    __slots__ = ("inner", "present")

    def __init__(self, inner: Chunk, present: Array) -> None:
        self.inner, self.present = inner, present

    def __len__(self) -> int:
        return len(self.present)

    def take(self, indices: Array) -> "Lane":
        present = self.present[indices]
        return Lane(self.inner.take(offsets_of(self.present)[indices[present]]), present)

    def slice(self, start: int, stop: int) -> "Lane":
        first, present = int(np.count_nonzero(self.present[:start])), self.present[start:stop]
        return Lane(self.inner.slice(first, first + int(np.count_nonzero(present))), present)

    def each(self, form: OutputFormat) -> Iterable[Any]:
        raise AssertionError("lanes are merged before any cell is read")

    def row_bytes(self) -> Array:
        sizes = np.zeros(len(self), np.int64)
        sizes[self.present] = self.inner.element_bytes()
        return sizes

    @classmethod
    def join(cls, parts: Sequence[Self], concat: Concat) -> Column | None:
        return Lane(join([part.inner for part in parts]), np.concatenate([part.present for part in parts]))


_NOTHING = Chunk({}, np.empty((0, 4), np.uint64))


def interleave(parts: Sequence[Chunk | None], which: Array) -> Chunk:
    """Row i is the next element of `parts[which[i]]`."""
    ids = np.empty((len(which), 4), np.uint64)
    lanes: dict[str, Column] = {}
    for number, part in enumerate(parts):
        lane = lanes[str(number)] = Lane(part or _NOTHING, which == number)
        ids[lane.present] = lane.inner.element_ids()
    return Chunk(lanes, ids)


def side_by_side(parts: Sequence[Chunk]) -> Chunk:
    """Row i is element i of every part."""
    everywhere = np.ones(len(parts[0]), bool)
    lanes: dict[str, Column] = {str(number): Lane(part, everywhere) for number, part in enumerate(parts)}
    return Chunk(lanes, parts[0].element_ids(), parts[0].position, parts[0].stride)


def owed_in_lanes(owed: Sequence[Sequence[Owed]], merge: Owed) -> tuple[Owed, ...]:
    inner = [debt._replace(lane=(number, *debt.lane)) for number, debts in enumerate(owed) for debt in debts]
    return *inner, merge


def in_lane(chunk: Chunk, path: tuple[int, ...], work: Callable[[Chunk], Chunk]) -> Chunk:
    """Applies `work` to one lane. If it comes back short, because a row failed, the chunk ends there too."""
    if not path:
        return work(chunk)
    name = str(path[0])
    lane = _lanes(chunk)[path[0]]
    if not len(lane.inner):
        return chunk
    done = in_lane(lane.inner, path[1:], work)
    if len(done) < len(lane.inner):
        chunk = whole_elements(chunk, int(np.flatnonzero(lane.present)[len(done)]))
    present = lane.present[: chunk.rows]
    return chunk.holding(chunk.columns | {name: Lane(done.slice(0, int(present.sum())), present)})


def _lanes(chunk: Chunk) -> list[Lane]:
    return [column for column in chunk.columns.values() if isinstance(column, Lane)]


class Merge(Step):
    """Ends `interleave`."""

    def __init__(self, label: str) -> None:
        self.label = label

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        lanes = [lane for lane in _lanes(chunk) if len(lane.inner)]
        if len(lanes) == 1:
            return chunk.holding(lanes[0].inner.columns)
        for lane in lanes:
            if lane.inner.columns.keys() != lanes[0].inner.columns.keys():
                raise unlike_names(list(lane.inner.columns), list(lanes[0].inner.columns))
        rows, names = [np.flatnonzero(lane.present) for lane in lanes], lanes[0].inner.columns
        return chunk.holding({name: interleaved([lane.inner.columns[name] for lane in lanes], rows) for name in names})


class Unite(Step):
    """Ends `side_by_side`."""

    def __init__(self, label: str) -> None:
        self.label = label

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        named = [item for lane in _lanes(chunk) for item in lane.inner.columns.items()]
        checks.distinct([name for name, _ in named])
        return chunk.holding(dict(named))
