"""The stream over a user's generator or other iterable."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pipeflow.columns.base import Column
from pipeflow.columns.builder import ColumnBuilder
from pipeflow.columns.cells import snapshot
from pipeflow.columns.chunk import Chunk, new_ids
from pipeflow.columns.compiled import Expected
from pipeflow.columns.rows import check_same_names, from_rows, names_in
from pipeflow.ops.rows.nodes import name_of
from pipeflow.plan.protocol import tuning
from pipeflow.plan.protocol.context import Context, Purpose
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.placement import Place
from pipeflow.randomness.current import Calls


class _OneShot:
    """A generator object. Rows that were only looked at are kept for its one pass."""

    def __init__(self, rows: Iterator[Any]) -> None:
        self._rows, self._used = rows, False
        self._seen: list[Any] = []
        self._error: Exception | None = None

    def start(self, looking: bool) -> Iterator[Any]:
        if self._used:
            raise RuntimeError(
                "the source is a generator object, which an earlier pass used up; give the generator function itself, "
                "or add cache()"
            )
        self._used = not looking
        return self._look() if looking else itertools.chain(self._drain(), self._rows)

    def _look(self) -> Iterator[Any]:
        for number in itertools.count():
            if number == len(self._seen):
                if self._error:
                    raise self._error
                try:
                    self._seen.append(snapshot(next(self._rows)))
                except StopIteration:
                    return
                except Exception as error:
                    self._error = error
                    raise
            yield self._seen[number]

    def _drain(self) -> Iterator[Any]:
        seen, self._seen = self._seen, []
        yield from seen
        if self._error:
            raise self._error


class Generated(Node):
    """It resumes by reading its rows again from the start."""

    runs_on = Place.CALLER

    def __init__(self, source: Any, names: tuple[str, ...] | None) -> None:
        super().__init__("GeneratorDataset", source=name_of(source))
        self.columns, self._had_rows = names, False
        self.source = _OneShot(source) if isinstance(source, Iterator) and _is_spent_by_use(source) else source

    def identity(self) -> Any:
        return self.columns

    def needs_steady_tasks(self) -> bool:
        return True

    def _started(self, context: Context) -> Iterator[Iterator[Any]]:
        """Gives the source's iterator, once the first row is wanted."""
        if isinstance(self.source, _OneShot):
            yield self.source.start(context.purpose is not Purpose.PASS)
        else:
            yield context.owning(iter(self.source if hasattr(self.source, "__iter__") else self.source()))

    def stream(self, context: Context, checkpoint: Any) -> Iterator[Chunk]:
        task, salt = context.task(f"{self.name}({self.arguments['source']})"), context.seed(context.salt)
        source = itertools.chain.from_iterable(self._started(context))
        calls = Calls(np.array([salt], np.uint64), task.node_id, (), task.frozen, lasting=True)
        names: list[str] = []
        done, size = 0, (batch_size := min(context.request.batch_size, tuning.current.planned_rows))
        while size:
            most_bytes = tuning.current.task_limit_bytes * (8 if size == batch_size else 1)  # a batch is held anyway
            pulled = ColumnBuilder(Expected(size, context.request.stacks, task.pin, most_bytes))
            ids = new_ids(np.arange(done, done + size), task.node_id, 0, salt)
            try:
                with calls:
                    pulled.extend(None, itertools.islice(source, size), False, task.token)
            except Exception as error:
                task.report(error, ids[len(pulled)], skip=False)
            task.stop_if_cancelled()
            chunk = task.on_elements(Chunk({}, ids[: len(pulled)]), self._converter(pulled.rows, names))
            if len(chunk):
                self._had_rows = True
                yield chunk.positioned(None, done)
            if task.failure:
                raise context.explain(task.failure)
            done, ended = done + len(pulled), len(pulled) < size and not pulled.full
            size = 0 if ended else max(1, tuning.rows_to_pull(chunk, done) // batch_size) * batch_size
        if not done and self._had_rows:
            raise RuntimeError(f"{task.label} gave rows before and none now; it must start afresh for each pass")

    def _converter(self, rows: Sequence[Any], names: list[str]) -> Callable[[Chunk, int], Chunk]:
        def convert(part: Chunk, start: int) -> Chunk:
            columns: dict[str, Column] = from_rows(rows[start : start + len(part)], self.columns)
            names[:] = names or self.columns or names_in(rows[0])
            check_same_names(columns, names)
            return part.holding({name: columns[name] for name in names})

        return convert


def _is_spent_by_use(source: Iterator[Any]) -> bool:
    """A class of the user's with `__next__` may rewind in `__iter__`."""
    return not hasattr(type(source).__iter__, "__code__")
