"""Tasks: what a step may know of its pass, and how it calls functions and reports the rows that fail."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeflow.columns.base import Column
from pipeflow.columns.builder import ColumnBuilder
from pipeflow.columns.chunk import KEY, Chunk, join
from pipeflow.columns.compiled import Expected
from pipeflow.columns.history import CutChunkError, TypeHistory
from pipeflow.columns.memory import Array
from pipeflow.columns.nulls import NullColumn
from pipeflow.columns.originals import OriginalsBuilder
from pipeflow.errors import blame, blamed_row
from pipeflow.randomness.current import Calls, seed_global_generators

Work = Callable[[Chunk, int], Chunk]


class Failure(NamedTuple):
    error: BaseException
    label: str
    ids: Array
    node_id: int

    @classmethod
    def of(cls, error: BaseException, label: str, ids: Array, node_id: int) -> "Failure":
        if isinstance(error, StopIteration):  # it would end the epoch, unnoticed
            cause, error = error, blame(RuntimeError("a function raised StopIteration"), blamed_row(error))
            error.__cause__ = cause
        return cls(error, label, ids, node_id)


class StoppedError(BaseException):
    """The pass was closed."""


class NoMoreBatchesError(Exception):
    """A source that makes its batches on delivery has ended."""


class CancelToken:
    """Tells running work that its pass was closed. Reading it costs less than an Event."""

    cancelled = False

    def __reduce__(self) -> tuple[Any, ...]:
        return CancelToken, ()


@dataclasses.dataclass(slots=True)
class Task:
    """What a step may know of the pass that it runs in, and how it reports rows that failed."""

    epoch: int
    token: CancelToken
    frozen: str | None = None  # why random draws are refused
    pin: bool = False
    shown_node: int | None = None  # the node whose output is for `preview`
    device: Any = None  # for steps on a device: the one whose copy stream they run on, in a real pass
    seed: int = 0  # of the pass
    seeds_globals: bool = False
    stacks: bool = False  # one of its steps does
    history: TypeHistory = dataclasses.field(default_factory=lambda: TypeHistory({}))
    limit_bytes: int | None = None  # None if it has one element, and so cannot be cut
    peak_bytes: int = 0

    # Of the step that is running.
    node_id: int = 0
    key: str = ""
    label: str = ""

    failure: Failure | None = None
    skipped: list[Failure] = dataclasses.field(default_factory=list)
    counts: dict[tuple[int, str], float] = dataclasses.field(default_factory=dict)

    def fresh(self) -> "Task":
        """A copy of a task that has not yet run."""
        return dataclasses.replace(self, history=TypeHistory(self.history.known), skipped=[], counts={})

    @property
    def most_bytes(self) -> int:
        return self.limit_bytes or 2**62

    def count(self, what: str, amount: float) -> None:
        key = self.node_id, what
        self.counts[key] = self.counts.get(key, 0) + amount

    def stop_if_cancelled(self) -> None:
        if self.token.cancelled:
            raise StoppedError

    def reserve(self, size: int) -> None:
        """For a step that makes rows of unknown size. Past the limit, the task is cut up and run again."""
        self.peak_bytes = max(self.peak_bytes, size)
        if self.limit_bytes is not None and size > self.limit_bytes:
            raise CutChunkError(0)

    def typed(self, chunk: Chunk, name: str, for_cells: bool = False) -> Column:
        """A column whose `None` and `[]` have the type of earlier rows."""
        first_rows = None if self.limit_bytes is None else 1 if chunk.bounds is None else int(chunk.bounds[1])
        return self.history.settle(f"{self.key} {name}", chunk.columns[name], first_rows, for_cells)

    def argument(self, chunk: Chunk, name: str, for_cells: bool = True) -> Column:
        """A column for a user's function. It is a copy, so that the rows can be run again whatever that does."""
        return self.typed(chunk, name, for_cells).copy()

    def report(self, error: BaseException, ids: Array, skip: bool) -> bool:
        """Whether the row is skipped, so that the work goes on."""
        failure = Failure.of(error, self.label, ids, self.node_id)
        if skip and not (self.frozen and self.frozen in error.args):
            self.skipped.append(failure)
            return True
        self.failure = failure
        return False

    def call_each(
        self,
        function: Callable[..., Any],
        chunk: Chunk,
        arguments: Sequence[Iterable[Any]],
        skip: bool = False,
        builder: OriginalsBuilder | None = None,
    ) -> tuple[Chunk, Sequence[Any]]:
        """Calls a function with each row's cell of every argument. Returns the rows that got through, and results.

        The results are copies, unless a `builder` is given.
        """
        expected = Expected(chunk.rows, self.stacks, self.pin, self.most_bytes)
        results = ColumnBuilder(expected) if builder is None else builder
        unpack = len(arguments) > 1  # Python runs `function(cell)` faster than `function(*cells)`
        if skip:  # a cell that fails to be made would leave the others out of step
            arguments = list(map(list, arguments))
        pending = zip(*arguments, strict=True) if unpack else iter(arguments[0])
        failed: list[int] = []
        with Calls(chunk.keys, self.node_id, results, self.frozen):
            for start, stop in self.seeded_runs(chunk):
                run = pending if stop == chunk.rows else itertools.islice(pending, stop - start)
                while len(results) < stop:
                    self.stop_if_cancelled()
                    try:
                        results.extend(function, run, unpack, self.token)
                    except Exception as error:
                        if not self.report(error, chunk.ids[len(results)], skip):
                            return _before(chunk, len(results), failed, results.rows)
                        failed.append(len(results))
                        results.skipped += 1
                    self.reserve(results.size)
        return _before(chunk, chunk.rows, failed, results.rows)

    def seeded_runs(self, chunk: Chunk) -> Iterable[tuple[int, int]]:
        """Ranges of rows. A worker process seeds the global generators for each element, whatever task it falls in."""
        if not self.seeds_globals:
            yield 0, chunk.rows
            return
        for start, stop in itertools.pairwise(range(chunk.rows + 1) if chunk.bounds is None else chunk.bounds.tolist()):
            seed_global_generators(chunk.ids.item(start, KEY), self.node_id)
            yield start, stop

    def on_rows(self, chunk: Chunk, work: Work, skip: bool = False) -> Chunk:
        """`on_elements` for work that sees rows, also where they are already grouped."""
        if chunk.bounds is None:
            return self.on_elements(chunk, work, skip)
        return _regrouped(chunk, self.on_elements(chunk.ungrouped(), work))

    def call_on_many(self, function: Callable[[Chunk], Chunk], chunk: Chunk, no_rng: str, skip: bool = False) -> Chunk:
        """`on_rows` for a user's code. In a worker process, each batch gets a call, and a seed, of its own."""

        def work(part: Chunk, _: int) -> Chunk:
            with Calls(part.keys, self.node_id, (), no_rng):
                return function(part)

        if not self.seeds_globals or chunk.bounds is None:
            next(iter(self.seeded_runs(chunk)))
            return self.on_rows(chunk, work, skip)
        rows, done = chunk.ungrouped(), []
        for start, stop in self.seeded_runs(chunk):
            done.append(self.on_elements(rows.slice(start, stop), work))
            if done[-1].rows < stop - start:
                break
        return _regrouped(chunk, join(done))

    def on_elements(self, chunk: Chunk, work: Work, skip: bool = False) -> Chunk:
        """Runs `work(part, start of part)` on all at once. If that raises, it finds the culprits by halving."""
        done: list[Chunk] = []
        if len(chunk):
            self._attempt(chunk, 0, work, skip, done)
        if not done:
            return chunk.slice(0, 0).ungrouped().holding({name: NullColumn(0) for name in chunk.columns})
        return join(done).at(chunk.position, chunk.stride)

    def _attempt(self, part: Chunk, start: int, work: Work, skip: bool, done: list[Chunk]) -> bool:
        """Adds to `done`, and tells whether the elements after these may go on."""
        count, middle, skipped = len(done), len(part) // 2, len(self.skipped)
        try:
            done.append(work(part, start))
            return True
        except Exception as caught:
            error = caught
        if middle:
            for first, stop in ((0, middle), (middle, len(part))):
                if not self._attempt(part.slice(first, stop), start + first, work, skip, done):
                    return False
            if len(self.skipped) > skipped:
                return True
            del done[count:]  # only the whole fails, so no row is to blame and none may be skipped
        return self.report(error, part.ids[min(blamed_row(error), part.rows - 1)], skip and not middle)


def _regrouped(chunk: Chunk, done: Chunk) -> Chunk:
    kept = chunk if done.rows == chunk.rows else chunk.slice(0, chunk.elements_within(done.rows))
    done = done.slice(0, kept.rows)
    return kept.holding(done.columns).with_originals(done.originals)


def _before(chunk: Chunk, rows: int, failed: list[int], results: Sequence[Any]) -> tuple[Chunk, Sequence[Any]]:
    if failed:
        return chunk.take(np.delete(np.arange(rows), failed)), results
    if rows == chunk.rows:
        return chunk, results
    kept = chunk.slice(0, chunk.elements_within(rows))
    return kept, results[: kept.rows]
