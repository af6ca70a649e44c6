"""What `map`, `map_rows` and `filter` share: calling a user's function, row by row or on many rows at once."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeflow import checks
from pipeflow.columns.base import Column, OutputFormat
from pipeflow.columns.batched import alike_rows, as_argument
from pipeflow.columns.build import from_batch
from pipeflow.columns.cells import snapshot
from pipeflow.columns.chunk import Chunk
from pipeflow.columns.joining import interleaved
from pipeflow.columns.originals import OriginalsBuilder
from pipeflow.columns.rows import check_same_names
from pipeflow.plan.protocol.placement import Place, Workers
from pipeflow.plan.protocol.step import Step
from pipeflow.plan.protocol.task import Task

_NO_RNG = "pf.rng() belongs to one row, so a function with batched=True cannot use it; map row by row instead"


class CallOptions(NamedTuple):
    workers: Workers | None
    batched: bool
    as_python: bool
    on_error: str = "raise"
    as_tensors: bool = False

    @property
    def form(self) -> OutputFormat:
        python, tensors = checks.flag("as_python", self.as_python), checks.flag("as_tensors", self.as_tensors)
        if python and tensors:
            raise ValueError("give as_python or as_tensors, not both")
        return OutputFormat.PYTHON if python else OutputFormat.TORCH if tensors else OutputFormat.FUNCTION

    @property
    def skips(self) -> bool:
        return checks.choice("on_error", self.on_error, ("raise", "skip")) == "skip"

    def shown(self) -> dict[str, Any]:
        return {"batched": self.batched or None, "on_error": "skip" if self.skips else None}


class UserStep(Step):
    """A subclass says which columns the function gets, and what becomes of its results."""

    calls_user = True

    def __init__(self, label: str, function: Any, options: CallOptions) -> None:
        self.label, self.function, self.place = label, function, options.workers or Place.CALLER
        self.needs_types = self.batched = checks.flag("batched", options.batched)
        self.resizes = self.skips = options.skips
        self.works_on_device = not (self.batched or options.as_python)
        self.form = options.form

    def input_names(self, chunk: Chunk) -> Sequence[str]:
        raise NotImplementedError

    def arguments(self, columns: dict[str, Column]) -> list[Iterable[Any]]:
        """Row by row: for each argument of the function, its value in every row."""
        raise NotImplementedError

    def store(self, chunk: Chunk, results: Sequence[Any]) -> Chunk:
        raise NotImplementedError

    def call_on_many(self, columns: dict[str, Column]) -> dict[Any, Any]:
        """With `batched`: what the function returns for all these rows, by name or by place."""
        raise NotImplementedError

    def store_many(self, chunk: Chunk, results: dict[Any, Column]) -> Chunk:
        raise NotImplementedError

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        names = self.input_names(chunk)
        if self.batched:
            return task.call_on_many(lambda part: self._on_many(part, names), chunk, _NO_RNG, self.skips)
        arguments = self.arguments({name: task.argument(chunk, name) for name in names})
        if self.device is None:
            chunk, results = task.call_each(self.function, chunk, arguments, self.skips)
        else:
            builder = OriginalsBuilder(task.most_bytes)
            chunk, results = task.call_each(self._copied_result, chunk, arguments, self.skips, builder)
        return task.on_rows(chunk, lambda part, start: self.store(part, results[start : start + part.rows]), self.skips)

    def _copied_result(self, *cells: Any) -> Any:
        return snapshot(self.function(*cells))

    def needs_steady_tasks(self) -> bool:
        return self.batched or super().needs_steady_tasks()

    def many(self, column: Column) -> Any:
        return column.whole(self.form) if self.form is OutputFormat.PYTHON else as_argument(column, self.form)

    def _on_many(self, chunk: Chunk, names: Sequence[str]) -> Chunk:
        inputs = {name: chunk.columns[name] for name in names}
        groups = None if self.form is OutputFormat.PYTHON else alike_rows(list(inputs.values()))
        if groups is None:
            return self.store_many(chunk, self._call(inputs, chunk.rows))
        parts = [self._call({name: column.take(rows) for name, column in inputs.items()}, len(rows)) for rows in groups]
        for part in parts:
            check_same_names(part, parts[0])
        return self.store_many(chunk, {key: interleaved([part[key] for part in parts], groups) for key in parts[0]})

    def _call(self, columns: dict[str, Column], rows: int) -> dict[Any, Column]:
        """Copies go in and come out: the function may change the one, and reuse the other."""
        results = self.call_on_many({name: column.copy() for name, column in columns.items()})
        return {key: _rows_returned(value, rows) for key, value in results.items()}


def _rows_returned(value: Any, rows: int) -> Column:
    column = from_batch(value).copy() if isinstance(value, np.ndarray) else from_batch(snapshot(value))
    if len(column) != rows:
        raise ValueError(f"a function with batched=True got {rows} rows and returned {len(column)}")
    return column
