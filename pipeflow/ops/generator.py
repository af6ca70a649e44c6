"""Sources that run a user's code: objects with `__getitem__`, generators and other iterables."""

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pipeflow.columns.base import Column
from pipeflow.columns.build import from_array
from pipeflow.columns.cells import snapshot
from pipeflow.columns.chunk import ROW, Chunk, new_ids
from pipeflow.columns.collector import Collector
from pipeflow.columns.mould import Intake
from pipeflow.columns.rows import default_names, from_rows, names_in, unlike_names
from pipeflow.engine import run as runs
from pipeflow.engine.node import Context, Flow, Node
from pipeflow.engine.run import Run
from pipeflow.engine.sizing import rows_to_pull
from pipeflow.engine.step import Step, StoppedError, Task
from pipeflow.ops.stepwise import name_of
from pipeflow.ops.table import IndexedSource
from pipeflow.randomness.current import Calls
from pipeflow.workers.choice import Place, Workers

NAME = "GeneratorDataset"
_ONE_ROW_ONLY = "pf.rng() belongs to one row"


class Fetch(Step):
    calls_user = names_columns = True

    def __init__(self, source: Any, names: tuple[str, ...] | None, workers: Workers | None) -> None:
        self.label, self.source, self.names = f"{NAME}({name_of(source)})", source, names
        self.place = workers or Place.CALLER

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        if tensors := _plain_tensors(self.source):
            numbers, names = chunk.ids[:, ROW].astype(np.int64), self.names or default_names(len(tensors))
            if len(names) == len(tensors):
                return chunk.holding({n: from_array(t).take(numbers) for n, t in zip(names, tensors, strict=True)})
        if getattr(self.source, "__getitems__", None):
            done = task.call_on_many(self._fetch_many, chunk, _ONE_ROW_ONLY)
            if task.failure is None or _ONE_ROW_ONLY not in task.failure.error.args:
                return done
            task.failure = None  # such as torch's Subset, around a dataset that draws for each row
        chunk, rows = task.call_each(self.source.__getitem__, chunk, [chunk.ids[:, ROW].tolist()])
        return task.on_rows(
            chunk, lambda part, start: part.holding(from_rows(rows[start : start + part.rows], self.names))
        )

    def needs_steady_tasks(self) -> bool:
        return hasattr(self.source, "__getitems__") or super().needs_steady_tasks()

    def _fetch_many(self, chunk: Chunk) -> Chunk:
        numbers = chunk.ids[:, ROW].tolist()
        rows = self.source.__getitems__(numbers)
        if not isinstance(rows, list | tuple) or len(rows) != len(numbers):
            raise ValueError(f"__getitems__ must return a list with one row for each of its {len(numbers)} indices")
        return chunk.holding(from_rows(rows, self.names))


def _plain_tensors(source: Any) -> Any:
    """Those of torch's own `TensorDataset`, whose rows can then be gathered at once."""
    is_one = type(source) is getattr(sys.modules.get("torch.utils.data"), "TensorDataset", None)
    return source.tensors if is_one and all(tensor.is_cpu and not tensor.is_sparse for tensor in source.tensors) else ()


class Fetched(IndexedSource):
    step: Fetch

    def __init__(self, source: Any, names: tuple[str, ...] | None, workers: Workers | None) -> None:
        super().__init__(NAME, source=name_of(source))
        self.columns, self.step = names, Fetch(source, names, workers)

    def identity(self) -> Any:
        return self.columns, len(self.step.source)

    def reader(self, context: Context) -> tuple[int, Step]:
        return len(self.step.source), self.step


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
        super().__init__(NAME, source=name_of(source))
        self.columns, self._had_rows = names, False
        self.source = _OneShot(source) if isinstance(source, Iterator) and _is_spent_by_use(source) else source

    def identity(self) -> Any:
        return self.columns

    def needs_steady_tasks(self) -> bool:
        return True

    def stream(self, context: Context, anchor: Any) -> Flow:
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
        task.label, task.node_id = f"{NAME}({self.arguments['source']})", node_id
        calls = Calls(np.array([salt], np.uint64), node_id, (), run.frozen, lasting=True)
        names: list[str] = []
        batch_size = min(context.hints.batch_size, runs.tuning.planned_rows)
        done, size = 0, batch_size
        while True:
            intake = Intake(size, copy=True, stack=context.hints.stacks, pin=run.pin)
            pulled, ids = Collector(intake), new_ids(np.arange(done, done + size), node_id, 0, salt)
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
                yield chunk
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
