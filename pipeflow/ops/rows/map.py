"""`map` and `map_rows`."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from pipeflow import checks
from pipeflow.columns.base import Column, OutputFormat
from pipeflow.columns.build import from_cells
from pipeflow.columns.cells import normalise
from pipeflow.columns.chunk import Chunk
from pipeflow.columns.collected import field_of, specimens, transposed
from pipeflow.columns.devices import OnDevice
from pipeflow.columns.rows import as_dicts, fields_of, from_rows, named_column, names_in
from pipeflow.columns.stacking import holds_lists, like_batches
from pipeflow.ops.rows.column_mapping import ColumnMapping, check_count, replaced_names
from pipeflow.ops.rows.kernels import Kernels
from pipeflow.ops.rows.nodes import name_of, row_node
from pipeflow.ops.rows.on_device import DeviceKernels
from pipeflow.ops.rows.user_step import CallOptions, UserStep
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.step import Step, column_set
from pipeflow.transforms.base import Transform, flatten


class InTurn:
    """Several callables as one."""

    def __init__(self, functions: Sequence[Callable[..., Any]], between: Callable[[Any], Any]) -> None:
        self.first, self.rest, self.between = functions[0], functions[1:], between

    def __call__(self, *cells: Any) -> Any:
        result, between = self.first(*cells), self.between
        for function in self.rest:
            result = function(*map(between, result)) if type(result) is tuple else function(between(result))
        return result


def _cells_in(result: Any) -> tuple[Any, ...]:
    return result if type(result) is tuple else (result,)


def _unchanged(cell: Any) -> Any:
    return cell


def _as_tensors(cell: Any) -> Any:
    return from_cells([cell]).cells(OutputFormat.TORCH)[0]


def _between(options: CallOptions) -> Callable[[Any], Any]:
    """What turns the result of one callable into the argument of the next."""
    return _as_tensors if options.as_tensors else _unchanged if options.as_python or options.batched else normalise


def _fields_of(results: Sequence[Any], names: Sequence[str] | None) -> list[Sequence[Any]]:
    """One sequence of cells for each output."""
    kinds = set(map(type, specimens(results)))
    if tuple not in kinds and not (names and len(names) > 1):
        return [results]
    rows = results if all(issubclass(kind, tuple) for kind in kinds) else list(map(_cells_in, results))
    for count in set(map(len, specimens(rows))):
        check_count(count, names or ["the next operation"] * len(rows[0]))
    return transposed(rows)


class MapCells(UserStep):
    def __init__(self, mapping: ColumnMapping, label: str, function: Any, options: CallOptions) -> None:
        super().__init__(label, function, options)
        self.mapping, self.reads, self.writes = mapping, column_set(mapping.inputs), mapping.written()

    def input_names(self, chunk: Chunk) -> Sequence[str]:
        return self.mapping.input_names(chunk.columns)

    def arguments(self, columns: dict[str, Column]) -> list[Iterable[Any]]:
        return [column.each(self.form) for column in self.mapping.read(columns)]

    def store(self, chunk: Chunk, results: Sequence[Any]) -> Chunk:
        names = self.mapping.output_names(chunk.columns)
        fields = _fields_of(results, names)
        if self.device is not None:
            moved: list[Column] = [OnDevice.of_results(field, self.device) for field in fields]
            return chunk.holding(self.mapping.write(chunk.columns, moved))
        columns = list(map(named_column, names, fields) if names else map(from_cells, fields))
        for number, (field, original) in enumerate(zip(fields, self.mapping.read(chunk.columns), strict=False)):
            columns[number] = like_batches(field, original) or columns[number]
        return chunk.holding(self.mapping.write(chunk.columns, columns))

    def call_on_many(self, columns: dict[str, Column]) -> dict[Any, Any]:
        return dict(enumerate(_cells_in(self.function(*map(self.many, self.mapping.read(columns))))))

    def store_many(self, chunk: Chunk, results: dict[Any, Column]) -> Chunk:
        return chunk.holding(self.mapping.write(chunk.columns, list(results.values())))


class MapRows(UserStep):
    names_columns = True

    def input_names(self, chunk: Chunk) -> Sequence[str]:
        return list(chunk.columns)

    def arguments(self, columns: dict[str, Column]) -> list[Iterable[Any]]:
        return [as_dicts(columns, self.form)]

    def store(self, chunk: Chunk, results: Sequence[Any]) -> Chunk:
        _check_dict(results[0])
        if self.device is not None:
            fields = fields_of(results, None)
            return chunk.holding({name: OnDevice.of_results(cells, self.device) for name, cells in fields.items()})
        columns = from_rows(results, None)
        for name in filter(lambda name: holds_lists(chunk.columns[name]), columns.keys() & chunk.columns.keys()):
            columns[name] = like_batches(field_of(results, name), chunk.columns[name]) or columns[name]
        return chunk.holding(columns)

    def call_on_many(self, columns: dict[str, Column]) -> dict[Any, Any]:
        result = self.function({str(name): self.many(column) for name, column in columns.items()})
        _check_dict(result)
        return {name: result[name] for name in names_in(result)}

    def store_many(self, chunk: Chunk, results: dict[Any, Column]) -> Chunk:
        return chunk.holding(results)


def _check_dict(result: Any) -> None:
    if not isinstance(result, Mapping):
        raise TypeError(f"the function of map_rows must return a dict, not {type(result).__name__}")


def map_rows(source: Node, function: Any, options: CallOptions) -> Node:
    name = name_of(checks.function("function", function))
    node = row_node(
        "map_rows", source, MapRows(f"map_rows({name})", function, options), function=name, **options.shown()
    )
    node.columns = None
    return node


def map_cells(source: Node, operations: Any, mapping: ColumnMapping, options: CallOptions) -> Node:
    """One node for each run of built-in transforms, and one for each run of other callables."""
    listed = flatten(operations if isinstance(operations, list | tuple) else [operations])
    if not listed:
        raise ValueError("operations is empty; give a callable or a list of them")
    checks.present(mapping.inputs, source.columns)
    inputs, node = mapping.inputs or (source.columns and source.columns[:1]), source
    runs = [list(run) for _, run in itertools.groupby(listed, lambda item: isinstance(item, Transform))]
    for run in runs:
        node = _map_run(node, run, ColumnMapping(inputs, mapping.outputs, run is runs[0], run is runs[-1]), options)
    if source.columns and inputs and mapping.outputs:
        node.columns = replaced_names(source.columns, inputs, mapping.outputs)
    return node


def _map_run(source: Node, run: list[Any], mapping: ColumnMapping, options: CallOptions) -> Node:
    names = ", ".join(name_of(checks.function("each of operations", item)) for item in run)
    step: Step
    if (built_in := isinstance(run[0], Transform)) and source.device is not None:
        step = DeviceKernels(f"map({names})", run, mapping, options.skips)
        step.place = options.workers or step.place
    elif built_in:
        step = Kernels.of(f"map({names})", run, mapping, options.workers, source.batched, options.skips)
    else:
        function = run[0] if len(run) == 1 else InTurn(run, _unchanged if source.device else _between(options))
        step = MapCells(mapping, f"map({names})", function, options)
    shown: dict[str, Any] = {"operations": run} if built_in else {"function": names}
    shown |= {"input_columns": mapping.inputs, "output_columns": mapping.outputs if mapping.last else None}
    node = row_node("map", source, step, **shown, **options.shown())
    node.augmented |= built_in and any(transform.random for transform in run)
    return node
