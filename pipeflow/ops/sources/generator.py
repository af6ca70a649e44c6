"""The stream over a user's generator or other iterable."""

import inspect
import itertools
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pipeflow.columns.base import Column
from pipeflow.columns.builder import ColumnBuilder
from pipeflow.columns.cells import snapshot
from pipeflow.columns.chunk import Chunk, new_ids
from pipeflow.columns.compiled import Expected
from pipeflow.columns.originals import WEIGHED_EVERY, Originals, OriginalsBuilder, safe_to_keep
from pipeflow.columns.rows import check_same_names, from_rows, names_in
from pipeflow.ops.rows.nodes import name_of
from pipeflow.ops.sources import conventions
from pipeflow.ops.sources.set_epoch import EpochSetter
from pipeflow.plan.protocol import tuning
from pipeflow.plan.protocol.context import Context, Purpose
from pipeflow.plan.protocol.graph import Graph
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.placement import Place
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.protocol.task import Task
from pipeflow.randomness.current import Calls

_MOST_FAILURES_IN_A_ROW = 10_000


class Restartable:
    """Starts a pass over a user's generator function, generator object or iterable.

    Where the source is its own iterator, the rows that were only looked at are kept for the next real pass.
    """

    def __init__(self, source: Any) -> None:
        self.source, self.set_epoch = source, EpochSetter(source, conventions.DATASET_LINKS)
        self._begun: Iterator[Any] | None = None
        self._seen: list[Any] = []
        self._error: Exception | None = None
        self._used_up = False

    def start(self, context: Context) -> Iterator[Any]:
        if self._used_up:
            raise RuntimeError(
                "the source is a generator object, which an earlier pass used up; give the generator function itself, "
                "or add cache()"
            )
        rows = self._begun
        if rows is None:
            self.set_epoch(context)
            rows = iter(self.source if hasattr(self.source, "__iter__") else self.source())
            if not any(rows is own for own in (self.source, *getattr(self.source, "__dict__", {}).values())):
                return going_on(context.owning(rows))
        if context.purpose is not Purpose.PASS:
            self._begun = rows
            return self._look(rows)
        self._used_up = rows is self.source and conventions.is_spent_by_use(rows)
        seen, error, self._begun, self._seen, self._error = self._seen, self._error, None, [], None
        return itertools.chain(seen, going_on(rows) if error is None else _raising(error))

    def _look(self, rows: Iterator[Any]) -> Iterator[Any]:
        for number in itertools.count():
            if number == len(self._seen):
                if isinstance(self._error, StopIteration):
                    return
                if self._error:
                    raise self._error
                try:
                    self._seen.append(snapshot(next(rows)))
                except Exception as error:
                    self._error = error
                    yield from _raising(error)
                    return
            yield self._seen[number]


def _raising(error: Exception) -> Iterator[Any]:
    if not isinstance(error, StopIteration):
        raise error
    yield from ()


def going_on(rows: Iterator[Any]) -> Iterator[Any]:
    """The same rows, without another call of `__iter__`, which may rewind."""
    return rows if inspect.isgenerator(rows) else map(next, itertools.repeat(rows))


class Generated(Node):
    """It resumes by reading its rows again from the start."""

    runs_on = Place.CALLER

    def __init__(self, source: Any, names: tuple[str, ...] | None, skips: bool = False) -> None:
        super().__init__("GeneratorDataset", source=name_of(source))
        self.columns, self.has_originals, self.skips = names, True, skips
        self.split_by_rank = conventions.is_split_by_rank(source, conventions.ALL_LINKS)
        self.source, self._had_rows, self.users_objects = Restartable(source), False, (source,)

    def identity(self) -> Any:
        return [self.columns, "skip"] if self.skips else self.columns

    def calls_user(self) -> bool:
        return True

    def needs_calling_thread(self, graph: Graph) -> bool:
        return True

    def needs_steady_tasks(self) -> bool:
        return True

    def _rows(self, context: Context, task: Task) -> Iterator[Any]:
        """The source is started only when the first row is wanted."""
        started = map(self.source.start, [context])
        rows: Iterator[Any] = itertools.chain.from_iterable(
            (_skipping(own, task) for own in started) if self.skips else started
        )
        return safe_to_keep(rows) if context.request.originals else rows

    def stream(self, context: Context, checkpoint: Any) -> Iterator[Chunk]:
        task, salt = context.task(f"{self.name}({self.arguments['source']})"), context.seed(context.salt)
        request, source = context.request, self._rows(context, task)
        calls = Calls(np.array([salt], np.uint64), task.node_id, (), task.frozen, lasting=True)
        names: list[str] = []
        done, given, size = 0, 0, (batch_size := min(request.batch_size, tuning.current.planned_rows))
        while size:
            most_bytes = tuning.current.task_limit_bytes * (8 if size == batch_size else 1)  # a batch is held anyway
            pulled = _builder(request, Expected(size, request.stacks, task.pin, most_bytes))
            ids = new_ids(np.arange(done, done + size), task.node_id, 0, salt)
            try:
                with calls:
                    pulled.extend(None, itertools.islice(source, size), False, task.token)
            except Exception as error:
                task.report(error, ids[len(pulled)], skip=False)
            task.stop_if_cancelled()
            convert = self._converter(pulled.rows, names, request)
            chunk = task.on_elements(Chunk({}, ids[: len(pulled)]), convert, self.skips)
            context.warn_of_skipped(task)
            if len(chunk):
                self._had_rows = True
                yield chunk.positioned(None, given)
            if task.failure:
                raise context.explain(task.failure)
            done, given, ended = done + len(pulled), given + len(chunk), len(pulled) < size and not pulled.full
            size = 0 if ended else max(1, tuning.rows_to_pull(chunk, done) // batch_size) * batch_size
        if not done and self._had_rows:
            raise RuntimeError(f"{task.label} gave rows before and none now; it must start afresh for each pass")

    def _converter(self, rows: Sequence[Any], names: list[str], request: Request) -> Callable[[Chunk, int], Chunk]:
        def convert(part: Chunk, start: int) -> Chunk:
            own = rows[start : start + len(part)]
            part = part.with_originals(Originals.of(own)) if request.originals else part
            if request.only_originals:
                return part
            columns: dict[str, Column] = from_rows(own, self.columns)
            names[:] = names or self.columns or names_in(rows[0])
            check_same_names(columns, names)
            return part.holding({name: columns[name] for name in names})

        return convert


def _skipping(rows: Iterator[Any], task: Task) -> Iterator[Any]:
    """Passes over the rows for which `__next__` raises."""
    failures = 0
    for number in itertools.count():
        try:
            row, failures = next(rows), 0
        except StopIteration:
            return
        except Exception as error:
            if (failures := failures + 1) > _MOST_FAILURES_IN_A_ROW or _came_from_a_generator(error):
                error.add_note(
                    'pipeflow: on_error="skip" cannot go on, since this error has ended the source; catch it inside '
                    "the generator, or move the work into a map"
                )
                raise
            task.report(error, new_ids(np.array([number]), task.node_id, 0, 0)[0], skip=True)
        else:
            yield row


def _came_from_a_generator(error: Exception) -> bool:
    """An error ends each generator that it passes through, so the rest of its rows would be lost unnoticed."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)][1:]
    return any(frame.f_code.co_flags & inspect.CO_GENERATOR for frame in frames)


def _builder(request: Request, expected: Expected) -> ColumnBuilder | OriginalsBuilder:
    return OriginalsBuilder(expected.most_bytes, WEIGHED_EVERY) if request.originals else ColumnBuilder(expected)
