"""The indexed source over a user's object with `__getitem__`."""

import copy
import functools
import sys
from collections.abc import Sequence, Sized
from typing import Any

import numpy as np

from pipeflow.columns.base import OutputFormat
from pipeflow.columns.build import from_array
from pipeflow.columns.cells import is_plain_tensor, snapshot
from pipeflow.columns.chunk import ROW, Chunk
from pipeflow.columns.originals import WEIGHED_EVERY, FetchedOriginals, Originals
from pipeflow.columns.rows import default_names, from_rows
from pipeflow.columns.tensor_parts import is_subclassed
from pipeflow.ops.order.repeat import is_repeated
from pipeflow.ops.order.user_sample import KEYS
from pipeflow.ops.rows.nodes import FilterNode, name_of
from pipeflow.ops.sources import conventions
from pipeflow.ops.sources.set_epoch import EpochSetter
from pipeflow.ops.sources.table import IndexedSource
from pipeflow.plan.protocol.context import Context, RandomAccess
from pipeflow.plan.protocol.graph import Graph
from pipeflow.plan.protocol.memo import Memo
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.placement import Place, Workers
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.protocol.step import Step
from pipeflow.plan.protocol.task import Task

_ONE_ROW_ONLY = "pf.rng() belongs to one row"


def keys_of(chunk: Chunk) -> list[Any]:
    """What a sampler asked for, or else the row numbers."""
    numbers: list[Any] = chunk.ids[:, ROW].tolist()
    if KEYS not in chunk.columns:
        return numbers
    keys = chunk.columns[KEYS].cells(OutputFormat.FUNCTION)
    return [number if key is None else key for key, number in zip(keys, numbers, strict=True)]


class Fetch(Step):
    calls_user = names_columns = True

    def __init__(
        self, name: str, source: Any, names: tuple[str, ...] | None, workers: Workers | None, skips: bool = False
    ) -> None:
        self.label, self.source, self.names = f"{name}({name_of(source)})", source, names
        self.place, self.resizes = workers or Place.CALLER, skips
        self._gives_originals, self._gives_columns, self._variants = False, True, Memo()
        self._reuses_buffers = False

    def asked_for(self, request: Request) -> "Fetch":
        """The same step for each such request, so that workers need not be sent the source again."""

        def variant() -> Fetch:
            step = copy.copy(self)
            step._gives_originals, step._gives_columns = True, not request.only_originals
            return step

        return self._variants.get(request.only_originals, variant) if request.originals else self

    def needs_steady_tasks(self) -> bool:
        return _fetches_many(self.source) or super().needs_steady_tasks()

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        if (tensors := plain_tensors(self.source)) and not (self._gives_originals or chunk.columns):
            numbers, names = chunk.ids[:, ROW].astype(np.int64), self.names or default_names(len(tensors))
            if len(names) == len(tensors) and numbers.max() < len(tensors[0]):
                return chunk.holding({n: from_array(t).take(numbers) for n, t in zip(names, tensors, strict=True)})
        if _fetches_many(self.source):
            earlier, fetch = task.failure, functools.partial(self._fetch_many, task)
            done = task.call_on_many(fetch, chunk, _ONE_ROW_ONLY, self.resizes)
            if task.failure is None or _ONE_ROW_ONLY not in task.failure.error.args:
                return done
            task.failure = earlier  # it draws for each row, so each must be fetched alone
        chunk, rows = self._fetch_each(chunk, task)
        return task.on_rows(
            chunk, lambda part, start: self._holding(part, rows[start : start + part.rows]), self.resizes
        )

    def _holding(self, chunk: Chunk, rows: Sequence[Any]) -> Chunk:
        fetched = chunk.holding(from_rows(rows, self.names) if self._gives_columns else {})
        return fetched.with_originals(Originals.of(rows)) if self._gives_originals else fetched

    def _fetch_each(self, chunk: Chunk, task: Task) -> tuple[Chunk, Sequence[Any]]:
        fetch, keys = self.source.__getitem__, keys_of(chunk)
        if not self._gives_originals:
            return task.call_each(fetch, chunk, [keys], self.resizes)
        stored = type(self.source) in (list, tuple)
        # A single row cannot show that its buffer is reused, and one that has columns too outlasts its task.
        copies = self._reuses_buffers or (self._gives_columns and len(keys) == 1 and not stored)
        builder, before = FetchedOriginals(task.most_bytes, WEIGHED_EVERY), (task.failure, list(task.skipped))
        function = (lambda key: snapshot(fetch(key))) if copies else fetch
        fetched = task.call_each(function, chunk, [keys], self.resizes, builder)
        if copies or stored or not builder.overwritten(fetched[0].ids[:, ROW]):
            return fetched
        self._reuses_buffers, (task.failure, task.skipped) = True, before
        return self._fetch_each(chunk, task)

    def _fetch_many(self, task: Task, chunk: Chunk) -> Chunk:
        rows = self.source.__getitems__(keys_of(chunk))
        if not isinstance(rows, list | tuple) or len(rows) != chunk.rows:
            raise ValueError(
                f"__getitems__ must return a list with one row for each of its {chunk.rows} indices; for one that "
                "returns a whole batch, use pf.from_dataloader"
            )
        outlive_call = self._gives_originals and (self._gives_columns or task.seeds_globals)
        fetched = self._holding(chunk, snapshot(rows) if outlive_call else rows)
        fetched.columns = {name: column.copy() for name, column in fetched.columns.items()}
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
    return hasattr(type(source), "__getitems__") and bool(source.__getitems__)


def plain_tensors(source: Any) -> Any:
    """Those of torch's own `TensorDataset`, whose rows can then be gathered at once."""
    if type(source) is not getattr(sys.modules.get("torch.utils.data"), "TensorDataset", None):
        return ()
    plain = all(is_plain_tensor(own) and own.is_cpu and not is_subclassed(own) for own in source.tensors)
    return source.tensors if plain else ()


class Keys(IndexedSource):
    """The rows of a user's object before they are fetched: by a `step`, or by a later node."""

    takes_keys = True

    def __init__(self, name: str, source: Any, names: tuple[str, ...] | None = None) -> None:
        super().__init__(name, source=name_of(source))
        self.source, self.columns, self.users_objects = source, names, (source,)
        self._set_epoch = EpochSetter(source, conventions.DATASET_LINKS)

    def identity(self) -> Any:
        return self.columns, self.size()

    def size(self) -> int:
        """An object that only a sampler reads needs no length."""
        try:
            return len(self.source) if isinstance(self.source, Sized) else 0
        except NotImplementedError:
            return 0

    def calls_user(self) -> bool:
        return True

    def needs_calling_thread(self, graph: Graph) -> bool:
        return super().needs_calling_thread(graph) or is_repeated(self, graph)

    def size_of(self, context: Context) -> int:
        return self.size()

    def access(self, context: Context) -> RandomAccess:
        context.once((self, "set_epoch"), lambda: self._set_epoch(context))
        return super().access(context)


class Fetched(Keys):
    step: Fetch

    def __init__(self, name: str, source: Any, names: tuple[str, ...] | None, workers: Workers | None) -> None:
        super().__init__(name, source, names)
        self.step, self.has_originals = Fetch(name, source, names, workers), True

    def steps(self, request: Request) -> Sequence[Step]:
        return [self.step.asked_for(request)]


class FetchedOrSkipped(FilterNode):
    """Fetches the rows that `keys` has chosen, and drops those that fail."""

    step: Fetch

    def __init__(self, keys: Node, step: Fetch) -> None:
        super().__init__("fetch", keys, step, on_error="skip")
        self.has_originals = True

    def steps(self, request: Request) -> Sequence[Step]:
        return [self.step.asked_for(request)]
