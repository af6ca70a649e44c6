"""`map` and `map_rows`."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from pipeflow import checks
from pipeflow.columns.build import from_cells
from pipeflow.columns.cells import normalise
from pipeflow.columns.chunk import Chunk
from pipeflow.columns.collected import specimens, transposed
from pipeflow.columns.rows import as_dicts, from_rows, named_column, names_in
from pipeflow.ops.rows.column_mapping import ColumnMapping, check_count, replaced_names
from pipeflow.ops.rows.kernels import Kernels
from pipeflow.ops.rows.stepwise import Owing, Sifting, name_of
from pipeflow.ops.rows.user_step import UserStep, rows_returned
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.placement import Workers
from pipeflow.plan.protocol.step import Step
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


class MapCells(UserStep):
    def __init__(self, mapping: ColumnMapping, *call: Any) -> None:
        super().__init__(*call)
        self.mapping = mapping
        self.writes = self.touches = mapping.touched()

    def arguments(self, chunk: Chunk) -> list[Iterable[Any]]:
        return [column.each(self.form) for column in self.mapping.read(chunk.columns)]

    def store(self, chunk: Chunk, results: Sequence[Any]) -> Chunk:
        names = self.mapping.output_names(chunk.columns)
        fields: list[Sequence[Any]] = [results]
        kinds = set(map(type, specimens(results)))
        if tuple in kinds or (names and len(names) > 1):
            rows = results if all(issubclass(kind, tuple) for kind in kinds) else list(map(_cells_in, results))
            for count in set(map(len, specimens(rows))):
                check_count(count, names or ["the next operation"] * len(rows[0]))
            fields = transposed(rows)
        columns = list(map(named_column, names, fields) if names else map(from_cells, fields))
        return chunk.holding(self.mapping.write(chunk.columns, columns))

    def call_on_many(self, chunk: Chunk) -> Chunk:
        result = self.function(*map(self.many, self.mapping.read(chunk.columns)))
        columns = [rows_returned(value, chunk) for value in _cells_in(result)]
        return chunk.holding(self.mapping.write(chunk.columns, columns))


class MapRows(UserStep):
    names_columns = True

    def arguments(self, chunk: Chunk) -> list[Iterable[Any]]:
        return [as_dicts(chunk.columns, self.form)]

    def store(self, chunk: Chunk, results: Sequence[Any]) -> Chunk:
        _check_dict(results[0])
        return chunk.holding(from_rows(results, None))

    def call_on_many(self, chunk: Chunk) -> Chunk:
        result = self.function({str(name): self.many(column) for name, column in chunk.columns.items()})
        _check_dict(result)
        return chunk.holding({name: rows_returned(result[name], chunk) for name in names_in(result)})


def _check_dict(result: Any) -> None:
    if not isinstance(result, Mapping):
        raise TypeError(f"the function of map_rows must return a dict, not {type(result).__name__}")


def _skips(on_error: str) -> bool:
    return checks.choice("on_error", on_error, ("raise", "skip")) == "skip"


def map_rows(
    source: Node, function: Any, workers: Workers | None, batched: bool, on_error: str, as_python: bool
) -> Node:
    skip, name = _skips(on_error), name_of(checks.function("function", function))
    step = MapRows(f"map_rows({name})", function, workers, batched, as_python, skip)
    node = (Sifting if skip else Owing)("map_rows", source, step, None, function=name, **_options(batched, skip))
    node.columns = None
    return node


def _options(batched: bool, skip: bool) -> dict[str, Any]:
    return {"batched": batched or None, "on_error": "skip" if skip else None}


def map_cells(
    source: Node,
    operations: Any,
    inputs: tuple[str, ...] | None,
    outputs: tuple[str, ...] | None,
    workers: Workers | None,
    batched: bool,
    on_error: str,
    as_python: bool,
) -> Node:
    """One node for each run of built-in transforms, and one for each run of other callables."""
    listed = flatten(operations if isinstance(operations, list | tuple) else [operations])
    if not listed:
        raise ValueError("operations is empty; give a callable or a list of them")
    checks.present(inputs, source.columns)
    inputs = inputs or (source.columns and source.columns[:1])
    runs = [list(run) for _, run in itertools.groupby(listed, lambda item: isinstance(item, Transform))]
    skip, node = _skips(on_error), source
    for run in runs:
        mapping = ColumnMapping(inputs, outputs, first=run is runs[0], last=run is runs[-1])
        names = ", ".join(name_of(checks.function("each of operations", item)) for item in run)
        step: Step
        if built_in := isinstance(run[0], Transform):
            step = Kernels.of(f"map({names})", run, mapping, workers, source.batched, skip)
        else:
            function = run[0] if len(run) == 1 else InTurn(run, _unchanged if as_python or batched else normalise)
            step = MapCells(mapping, f"map({names})", function, workers, batched, as_python, skip)
        shown: dict[str, Any] = {"operations": run} if built_in else {"function": names}
        shown |= {"input_columns": inputs, "output_columns": outputs if mapping.last else None}
        node = (Sifting if skip else Owing)("map", node, step, inputs, **shown, **_options(batched, skip))
        node.augmented |= built_in and any(transform.random for transform in run)
    if source.columns and inputs and outputs:
        node.columns = replaced_names(source.columns, inputs, outputs)
    return node
