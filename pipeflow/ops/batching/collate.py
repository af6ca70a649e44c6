"""The steps that turn grouped rows into batches without padding them."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from pipeflow import checks
from pipeflow.columns.arrays import Arrays, Batches
from pipeflow.columns.base import Column, OutputFormat, in_lists, offsets_of
from pipeflow.columns.build import from_batch
from pipeflow.columns.cells import snapshot
from pipeflow.columns.chunk import Chunk, sizes_of
from pipeflow.columns.collated import from_collated
from pipeflow.columns.jagged import Jagged
from pipeflow.columns.joining import concat
from pipeflow.columns.memory import Array
from pipeflow.columns.originals import OriginalsBuilder
from pipeflow.columns.rows import Positional, as_dicts, as_tuples
from pipeflow.columns.stacking import as_lists, collate, lengths_along, pack_along, stack
from pipeflow.ops.rows.column_mapping import ColumnMapping
from pipeflow.ops.rows.nodes import name_of
from pipeflow.ops.rows.user_step import CallOptions
from pipeflow.plan.protocol.placement import Place, Workers
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.protocol.step import Columns, Step
from pipeflow.plan.protocol.task import Task

RaggedForms = Mapping[str, str | tuple[str, int]]


@dataclasses.dataclass(frozen=True)
class BatchInfo:
    """What `per_batch_map` and a callable `batch_size` are told. Both numbers start at 0.

    >>> growing = pf.RangeDataset(6).batch(lambda info: info.get_batch_num() + 1)
    >>> [batch["index"].tolist() for batch in growing]
    [[0], [1, 2], [3, 4, 5]]
    """

    batch: int
    epoch: int

    def get_batch_num(self) -> int:
        return self.batch

    def get_epoch_num(self) -> int:
        return self.epoch


def parse_ragged(ragged: RaggedForms | None) -> dict[str, tuple[str, int]]:
    if ragged is not None and not isinstance(ragged, Mapping):
        raise TypeError(f"ragged must map columns to forms, such as {{'ids': 'list'}}, not {ragged!r}")
    forms = {}
    for name, spec in (ragged or {}).items():
        form, axis = spec if isinstance(spec, tuple | list) and len(spec) == 2 else (spec, 0)
        checks.choice(f"the form in ragged[{name!r}]", form, ("list", "nested", "packed"))
        forms[name] = str(form), checks.integer(f"the axis in ragged[{name!r}]", axis, 0)
    return forms


class Collator(Step):
    collates = needs_types = True
    batch_first = True  # every cell that it makes has the rows on axis 0

    def names_after(self, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        """The names of the columns of a batch, given those of the rows. None if only a batch can tell."""
        return None

    def ask(self, request: Request, measured: Columns) -> Request:
        """What it needs of its rows, given the columns that are `measured` to form the batches."""
        return request


class Stack(Collator):
    def __init__(self, label: str, ragged: RaggedForms | None = None, workers: Workers | None = None) -> None:
        self.label, self.ragged, self.place = label, parse_ragged(ragged), workers or Place.ANYWHERE
        self.batch_first = all(form != "packed" for form, _ in self.ragged.values())
        self.stacks = not (self.ragged or self.calls_user)

    def names_after(self, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        checks.present(self.ragged, names)
        packed = [name for name, (form, _) in self.ragged.items() if form == "packed"]
        result = names and (*names, *(f"{name}_offsets" for name in packed))
        checks.distinct(result or ())
        return result

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        def work(part: Chunk, _: int) -> Chunk:
            sizes = sizes_of(part)
            return part.collated(self.stacked({name: (rows, sizes) for name, rows in part.columns.items()}))

        return task.on_elements(chunk, work)

    def stacked(self, columns: dict[str, tuple[Column, Array]]) -> dict[str, Column]:
        if self.ragged:
            self.names_after(tuple(columns))
        batches: dict[str, Column] = {}
        added: dict[str, Column] = {}
        for name, (rows, sizes) in columns.items():
            form, axis = self.ragged.get(name, ("stacked", 0))
            if form in ("stacked", "list"):
                batches[name] = collate(name, rows, sizes, stack if form == "stacked" else as_lists)
                continue
            lengths = np.split(lengths_along(name, rows, axis), np.cumsum(sizes)[:-1])
            offsets = Arrays([offsets_of(batch) for batch in lengths], borrowed=False)
            batches[name] = collate(name, rows, sizes, functools.partial(pack_along, axis))
            if form == "nested":
                batches[name] = Jagged(batches[name], offsets, axis)
            else:
                added[f"{name}_offsets"] = offsets
        return batches | added


class MapThenStack(Stack):
    """`per_batch_map`: the function gets a list of cells for each input, and returns such lists."""

    calls_user = True

    def __init__(self, function: Any, mapping: ColumnMapping, ragged: RaggedForms | None, options: CallOptions) -> None:
        super().__init__(f"batch(per_batch_map={name_of(function)})", ragged)
        self.function, self.mapping, self.form = function, mapping, options.form
        self.place = options.workers or Place.CALLER

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        assert chunk.bounds is not None and chunk.labels is not None
        mapping = dataclasses.replace(self.mapping, inputs=self.mapping.inputs or tuple(chunk.columns))
        inputs = [_batch_by_batch(column.copy().each(self.form), chunk) for column in mapping.read(chunk.columns)]
        infos = [BatchInfo(number, task.epoch) for number in chunk.labels.tolist()]
        batches = chunk.collated({name: Batches.of(rows, sizes_of(chunk)) for name, rows in chunk.columns.items()})
        batches, results = task.call_each(self.function, batches, [*inputs, infos])

        def work(part: Chunk, start: int) -> Chunk:
            returned = [result if isinstance(result, tuple) else (result,) for result in results[start:][: len(part)]]
            fields = [list(map(from_batch, field)) for field in zip(*returned, strict=True)]
            outputs: list[Column] = [Batches.of(concat(field), np.array(list(map(len, field)))) for field in fields]
            columns: dict[str, Any] = mapping.write(part.columns, outputs)
            return part.holding(self.stacked({name: (cells.flat(), cells.lengths) for name, cells in columns.items()}))

        return task.on_elements(batches, work)


class CallCollate(Collator):
    calls_user = names_columns = True

    def __init__(self, function: Callable[[list[Any]], Any], options: CallOptions, has_originals: bool) -> None:
        self.label, self.function = f"batch(collate_fn={name_of(function)})", function
        self.place, self.form = options.workers or Place.CALLER, options.form
        self.takes_originals = has_originals and not options.as_python
        self.needs_types = not self.takes_originals

    def ask(self, request: Request, measured: Columns) -> Request:
        return request._replace(originals=True, columns=measured) if self.takes_originals else request

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        rows, builder = _batch_by_batch(self._rows(chunk), chunk), OriginalsBuilder(task.most_bytes)
        batches, results = task.call_each(self._call, chunk.collated({}), [rows], builder=builder)
        return task.on_elements(batches, lambda part, start: part.holding(from_collated(results[start:][: len(part)])))

    def _call(self, rows: list[Any]) -> Any:
        return snapshot(self.function(rows))

    def _rows(self, chunk: Chunk) -> Iterable[Any]:
        if chunk.originals is not None:
            return chunk.originals.each(OutputFormat.FUNCTION)
        unnamed = all(isinstance(name, Positional) for name in chunk.columns)
        return (as_tuples if unnamed else as_dicts)(
            {name: own.copy() for name, own in chunk.columns.items()}, self.form
        )


def _batch_by_batch(cells: Iterable[Any], chunk: Chunk) -> Iterator[list[Any]]:
    assert chunk.bounds is not None
    return in_lists(cells, chunk.bounds.tolist())
