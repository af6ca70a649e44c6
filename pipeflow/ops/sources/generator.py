"""The stream over a user's generator or other iterable."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pipeflow.columns.base import Column
from pipeflow.columns.builder import ColumnBuilder
from pipeflow.columns.cells import snapshot
from pipeflow.columns.chunk import Chunk, new_ids
from pipeflow.columns.compiled import Intake
from pipeflow.columns.rows import from_rows, names_in, unlike_names
from pipeflow.ops.rows.stepwise import name_of
from pipeflow.plan.protocol.node import Context, Flow, Node
from pipeflow.plan.protocol.task import StoppedError
from pipeflow.randomness.current import Calls
from pipeflow.runtime import run as runs
from pipeflow.runtime.execute import Examples, settle_blanks
from pipeflow.runtime.run import Run
from pipeflow.runtime.sizing import rows_to_pull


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

    def __init__(self, source: Any, names: tuple[str, ...] | None) -> None:
        super().__init__("GeneratorDataset", source=name_of(source))
        self.columns, self._had_rows = names, False
        self.source = _OneShot(source) if isinstance(source, Iterator) and _is_spent_by_use(source) else source

    def identity(self) -> Any:
        return self.columns

    def needs_steady_tasks(self) -> bool:
        return True

    def stream(self, context: Context, checkpoint: Any) -> Flow:
        return Flow(self._chunks(context))

    def _started(self, run: Run) -> Iterator[Iterator[Any]]:
        """Gives the source's iterator, once the first row is wanted."""
        if isinstance(self.source, _OneShot):
            yield self.source.start(run.looking)
        else:
            yield run.owning(iter(self.source if hasattr(self.source, "__iter__") else self.source()))

    def _chunks(self, context: Context) -> Iterator[Chunk]:
        run, node_id, salt = context.run, context.id_of(self), context.seed_for(self, context.salt)
        task, source = run.task(), itertools.chain.from_iterable(self._started(run))
        task.label, task.node_id = f"{self.name}({self.arguments['source']})", node_id
        calls = Calls(np.array([salt], np.uint64), node_id, (), run.frozen, lasting=True)
        names: list[str] = []
        examples: Examples = {}
        batch_size = min(context.hints.batch_size, runs.tuning.planned_rows)
        done, size = 0, batch_size
        while True:
            intake = Intake(size, copy=True, stack=context.hints.stacks, pin=run.pin)
            pulled, ids = ColumnBuilder(intake), new_ids(np.arange(done, done + size), node_id, 0, salt)
            try:
                with calls:
                    pulled.extend(None, itertools.islice(source, size), False, run.switch)
            except Exception as error:
                task.report(error, ids[len(pulled)], skip=False)
            if run.switch.off:
                raise StoppedError
            rows = pulled.rows
            chunk = task.on_elements(Chunk({}, ids[: len(rows)], (None, done)), self._converter(rows, names))
            if len(chunk):
                self._had_rows = True
                yield settle_blanks(chunk, examples, 0)
            if task.failure:
                raise run.explain(task.failure)
            done += len(rows)
            if len(rows) < size:
                break
            size = max(1, rows_to_pull(chunk, done) // batch_size) * batch_size
        if not done and self._had_rows:
            raise RuntimeError(f"{task.label} gave rows before and none now; it must start afresh for each pass")

    def _converter(self, rows: Sequence[Any], names: list[str]) -> Callable[[Chunk, int], Chunk]:
        def convert(part: Chunk, start: int) -> Chunk:
            columns: dict[str, Column] = from_rows(rows[start : start + len(part)], self.columns)
            names[:] = names or self.columns or names_in(rows[0])
            if columns.keys() != set(names):
                raise unlike_names(list(columns), names)
            return part.holding({name: columns[name] for name in names})

        return convert


def _is_spent_by_use(source: Iterator[Any]) -> bool:
    """A class of the user's with `__next__` may rewind in `__iter__`."""
    return not hasattr(type(source).__iter__, "__code__")
