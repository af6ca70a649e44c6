"""Buckets that give a batch whenever one is full: `bucket_by_shape`, and `bucket_by_length` with boundaries."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pipeflow import checks
from pipeflow.columns.base import counting_within, offsets_of, spans
from pipeflow.columns.chunk import START, Chunk, Position, join, measures_of
from pipeflow.columns.memory import Array
from pipeflow.ops.batching.batch import Batching
from pipeflow.ops.batching.collate import Stack
from pipeflow.plan.protocol.context import Context
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.step import NO_COLUMNS, Step
from pipeflow.plan.protocol.task import Task
from pipeflow.randomness.keys import scramble

_MOST_OPEN_IN_STATE = 64  # with more buckets open, the checkpoint stays behind so that a saved state stays small


@dataclasses.dataclass
class _Waiting:
    """The rows whose buckets are not yet full, with their numbers in the input."""

    rows: list[Chunk] = dataclasses.field(default_factory=list)
    numbers: Array = dataclasses.field(default_factory=lambda: np.zeros(0, np.int64))
    firsts: dict[int, Position] = dataclasses.field(default_factory=dict)  # by the number of each bucket's first row


class Buckets(Batching):
    """Arranges rows by the integer that its `measure` step gives each. All other steps can wait."""

    class Checkpoint(NamedTuple):
        position: Position = START  # of the oldest waiting row
        oldest: int = 0  # that row's number
        next: int = 0  # the number of the first row that had not been read
        firsts: list[int] = []  # noqa: RUF012  # the number of each open bucket's first row

    def bucket_of(self, measures: Array) -> Array:
        return measures

    def capacity(self, buckets: Array) -> Array:
        return np.full(len(buckets), self.batch_size)

    def labels(self, buckets: Array) -> Array | None:
        return None

    def stream(self, context: Context, checkpoint: Checkpoint) -> Iterator[Chunk]:
        _, number, resumed_at, resumed_firsts = checkpoint
        waiting, emitted = _Waiting(), 0
        reopened: dict[int, int] = {}
        for chunk in context.input().open(checkpoint.position):
            if number >= resumed_at and len(waiting.firsts) <= _MOST_OPEN_IN_STATE:
                oldest = min(waiting.firsts, default=number)
                position = waiting.firsts.get(oldest, chunk.position)
                checkpoint, emitted = self.Checkpoint(position, oldest, number, list(waiting.firsts)), 0
            numbers, fresh = np.arange(number, number + len(chunk)), chunk
            if number < resumed_at:
                kept = self._still_waiting(chunk, numbers, resumed_at, resumed_firsts, reopened)
                numbers, fresh = numbers[kept], chunk.take(kept)
            batches, firsts = self._fill(waiting, fresh, numbers, flush=False)
            waiting.firsts = {
                first: waiting.firsts.get(first) or chunk.position_after(first - number) for first in firsts
            }
            number += len(chunk)
            if len(batches):
                yield batches.positioned(checkpoint, emitted)
                emitted += len(batches)
        if len(waiting.numbers) and not self.drops_remainder:
            rest, _ = self._fill(waiting, waiting.rows[0].slice(0, 0), waiting.numbers[:0], flush=True)
            yield rest.positioned(checkpoint, emitted)

    def _still_waiting(
        self, chunk: Chunk, numbers: Array, until: int, firsts: list[int], opened: dict[int, int]
    ) -> Array:
        """Of rows that are read again on resuming: those that no batch had taken when the state was saved."""
        buckets = self.bucket_of(measures_of(chunk))
        opened.update(
            (int(buckets[first - numbers[0]]), first) for first in firsts if numbers[0] <= first <= numbers[-1]
        )
        kept = numbers >= until
        for bucket, first in opened.items():
            kept |= (buckets == bucket) & (numbers >= first)
        return np.flatnonzero(kept)

    def _fill(self, waiting: _Waiting, chunk: Chunk, numbers: Array, flush: bool) -> tuple[Chunk, list[int]]:
        """The batches that the new rows complete, and the first row of each bucket that is left waiting."""
        rows, numbers = join([*waiting.rows, chunk]), np.concatenate([waiting.numbers, numbers])
        of_rows = self.bucket_of(measures_of(rows))
        order = np.argsort(of_rows, kind="stable")
        starts = np.flatnonzero(np.diff(of_rows[order], prepend=-1))
        buckets, counts = of_rows[order[starts]], np.diff(starts, append=len(order))
        capacities = counts if flush else self.capacity(buckets)
        full, left = np.divmod(counts, capacities)
        sizes = np.repeat(capacities, full)
        firsts = np.repeat(starts, full) + counting_within(full) * sizes
        turn = np.arange(len(sizes)) if flush else np.argsort(order[firsts + sizes - 1])
        batches = rows.measured(None).take(order[spans(firsts[turn], sizes[turn])])
        rest = order[spans(starts + counts - left, left)]
        waiting.rows, waiting.numbers = [rows.take(rest)], numbers[rest]
        opening = waiting.numbers[offsets_of(left)[:-1][left > 0]].tolist()
        return batches.grouped(sizes[turn], self.labels(np.repeat(buckets, full)[turn])), opening


class HashShape(Step):
    label, counted, writes, measures, needs_types = "bucket_by_shape", False, NO_COLUMNS, True, True

    def __init__(self, name: str) -> None:
        self.name, self.reads = name, frozenset([name])

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        def work(part: Chunk, _: int) -> Chunk:
            shapes = part.columns[self.name].shapes()
            if shapes is None:
                raise ValueError(f"column {self.name!r} must hold arrays to be bucketed by their shape")
            hashes = np.zeros(len(part), np.uint64)
            for sizes in shapes.T:
                hashes = scramble(hashes, sizes + 1)
            return part.measured((hashes >> np.uint64(1)).astype(np.int64))

        checks.present([self.name], chunk.columns)
        return task.on_elements(chunk, work)


class BucketByShape(Buckets):
    def __init__(self, source: Node, column: str, batch_size: int, drop_remainder: bool) -> None:
        checks.present([column], source.columns)
        name = "bucket_by_shape"
        super().__init__(name, source, Stack(name), drop_remainder, column=column, batch_size=batch_size)
        self.batch_size, self.measure = batch_size, HashShape(column)
