"""What `map`, `map_rows` and `filter` share: calling a user's function, row by row or on many rows at once."""

from collections.abc import Iterable, Sequence
from typing import Any

from pipeflow import checks
from pipeflow.columns.base import Column, OutputFormat
from pipeflow.columns.build import from_batch
from pipeflow.columns.chunk import Chunk
from pipeflow.plan.protocol.placement import Place, Workers
from pipeflow.plan.protocol.step import Step
from pipeflow.plan.protocol.task import Task

_NO_RNG = "pf.rng() belongs to one row, so a function with batched=True cannot use it; map row by row instead"


class UserStep(Step):
    """Row by row, it needs `arguments` and `store`; with `batched`, `call_on_many`."""

    calls_user = True

    def __init__(
        self, label: str, function: Any, workers: Workers | None, batched: bool, as_python: bool, skip: bool = False
    ) -> None:
        self.label, self.function, self.place = label, function, workers or Place.CALLER
        self.batched, self.skip = checks.flag("batched", batched), skip
        self.form = OutputFormat.PYTHON if checks.flag("as_python", as_python) else OutputFormat.FUNCTION

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        if self.batched:
            return task.call_on_many(self.call_on_many, chunk, _NO_RNG, self.skip)
        chunk, results = task.call_each(self.function, chunk, self.arguments(chunk), self.skip)
        return task.on_rows(chunk, lambda part, start: self.store(part, results[start : start + part.rows]), self.skip)

    def needs_steady_tasks(self) -> bool:
        return self.batched or super().needs_steady_tasks()

    def arguments(self, chunk: Chunk) -> list[Iterable[Any]]:
        raise NotImplementedError

    def store(self, chunk: Chunk, results: Sequence[Any]) -> Chunk:
        raise NotImplementedError

    def call_on_many(self, chunk: Chunk) -> Chunk:
        raise NotImplementedError

    def many(self, column: Column) -> Any:
        """A copy, so that the rows can be tried again if the function changes them and then fails."""
        return column.copy().whole(self.form)


def rows_returned(value: Any, chunk: Chunk) -> Column:
    column = from_batch(value)
    if len(column) != chunk.rows:
        raise ValueError(f"a function with batched=True got {chunk.rows} rows and returned {len(column)}")
    return column.copy()
