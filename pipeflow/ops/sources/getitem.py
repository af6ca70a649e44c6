"""The indexed source over a user's object with `__len__` and `__getitem__`."""

import functools
import sys
from typing import Any

import numpy as np

from pipeflow.columns.build import from_array
from pipeflow.columns.chunk import ROW, Chunk
from pipeflow.columns.rows import default_names, from_rows
from pipeflow.ops.rows.nodes import name_of
from pipeflow.ops.sources.table import IndexedSource
from pipeflow.plan.protocol.context import Context
from pipeflow.plan.protocol.placement import Place, Workers
from pipeflow.plan.protocol.step import Step
from pipeflow.plan.protocol.task import Task

_ONE_ROW_ONLY = "pf.rng() belongs to one row"


class Fetch(Step):
    calls_user = names_columns = True

    def __init__(self, source: Any, names: tuple[str, ...] | None, workers: Workers | None) -> None:
        self.label, self.source, self.names = f"GeneratorDataset({name_of(source)})", source, names
        self.place = workers or Place.CALLER

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        if tensors := _plain_tensors(self.source):
            numbers, names = chunk.ids[:, ROW].astype(np.int64), self.names or default_names(len(tensors))
            if len(names) == len(tensors):
                return chunk.holding({n: from_array(t).take(numbers) for n, t in zip(names, tensors, strict=True)})
        if _fetches_many(self.source):
            earlier, done = (
                task.failure,
                task.call_on_many(functools.partial(self._fetch_many, task), chunk, _ONE_ROW_ONLY),
            )
            if task.failure is None or _ONE_ROW_ONLY not in task.failure.error.args:
                return done
            task.failure = earlier  # it draws for each row, so each must be fetched alone
        chunk, rows = task.call_each(self.source.__getitem__, chunk, [chunk.ids[:, ROW].tolist()])
        return task.on_rows(
            chunk, lambda part, start: part.holding(from_rows(rows[start : start + part.rows], self.names))
        )

    def needs_steady_tasks(self) -> bool:
        return _fetches_many(self.source) or super().needs_steady_tasks()

    def _fetch_many(self, task: Task, chunk: Chunk) -> Chunk:
        numbers = chunk.ids[:, ROW].tolist()
        rows = self.source.__getitems__(numbers)
        if not isinstance(rows, list | tuple) or len(rows) != len(numbers):
            raise ValueError(f"__getitems__ must return a list with one row for each of its {len(numbers)} indices")
        fetched = chunk.holding({name: column.copy() for name, column in from_rows(rows, self.names).items()})
        task.reserve(fetched.nbytes())
        return fetched


def _fetches_many(source: Any) -> bool:
    """torch's wrappers only loop over `__getitem__`, and would not copy a buffer that a dataset in them reuses."""
    wrappers = sys.modules.get("torch.utils.data")
    if type(source) is getattr(wrappers, "Subset", None):
        return _fetches_many(source.dataset)
    if type(source) is getattr(wrappers, "StackDataset", None):
        return all(
            map(_fetches_many, source.datasets.values() if isinstance(source.datasets, dict) else source.datasets)
        )
    return bool(getattr(source, "__getitems__", None))


def _plain_tensors(source: Any) -> Any:
    """Those of torch's own `TensorDataset`, whose rows can then be gathered at once."""
    is_one = type(source) is getattr(sys.modules.get("torch.utils.data"), "TensorDataset", None)
    return source.tensors if is_one and all(tensor.is_cpu and not tensor.is_sparse for tensor in source.tensors) else ()


class Fetched(IndexedSource):
    step: Fetch

    def __init__(self, source: Any, names: tuple[str, ...] | None, workers: Workers | None) -> None:
        super().__init__("GeneratorDataset", source=name_of(source))
        self.columns, self.step = names, Fetch(source, names, workers)

    def identity(self) -> Any:
        return self.columns, len(self.step.source)

    def size_of(self, context: Context) -> int:
        return len(self.step.source)
