"""Which columns a function gets, and where its results go."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TypeVar

from pipeflow import checks
from pipeflow.columns.base import Column
from pipeflow.columns.nested import Layout, Struct
from pipeflow.columns.nulls import NullColumn

T = TypeVar("T")


def replaced(columns: Mapping[str, T], inputs: Sequence[str], outputs: Sequence[tuple[str, T]]) -> dict[str, T]:
    """Outputs stand where the inputs stood: one for one, or all at the first input if their numbers differ."""
    if len(inputs) == len(outputs):
        standing = {name: [output] for name, output in zip(inputs, outputs, strict=True)}
    else:
        standing = {name: [] for name in inputs} | {inputs[0]: list(outputs)}
    items = [
        (name if new == name else new, value)  # the old name may be `Positional`
        for name, old in columns.items()
        for new, value in standing.get(name, [(name, old)])
    ]
    result = dict(items)
    if len(result) < len(items):
        checks.distinct([name for name, _ in items])
    return result


def replaced_names(names: Sequence[str], inputs: Sequence[str], outputs: Sequence[str]) -> tuple[str, ...]:
    return tuple(replaced(dict.fromkeys(names), inputs, [(name, None) for name in outputs]))


@dataclasses.dataclass(frozen=True)
class ColumnMapping:
    """For one part of a map's list of operations. Parts hand their values on as a tuple in the first input."""

    inputs: tuple[str, ...] | None  # None: the first column
    outputs: tuple[str, ...] | None  # None: the same as the inputs
    first: bool = True
    last: bool = True

    def written(self) -> frozenset[str] | None:
        return None if self.inputs is None else frozenset((*self.inputs, *(self.outputs or ())))

    def leads_into(self, later: "ColumnMapping") -> bool:
        """Whether a later map takes exactly the results of this one, and leaves its own in their place."""
        names = self.outputs or self.inputs
        return self.last and later.first and later.last and later.inputs == names and later.outputs in (None, names)

    def names_after(self, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        """For `per_batch_map`, which gets all columns by default."""
        checks.present(self.inputs, names)
        return names and replaced_names(names, self.inputs or names, self.outputs or self.inputs or names)

    def input_names(self, columns: Mapping[str, Column]) -> tuple[str, ...]:
        checks.present(self.inputs, columns)
        return self.inputs or (next(iter(columns)),)

    def output_names(self, columns: Mapping[str, Column]) -> tuple[str, ...] | None:
        """None if any number of results will do."""
        return self.outputs or self.input_names(columns) if self.last else None

    def read(self, columns: Mapping[str, Column]) -> list[Column]:
        inputs = [columns[name] for name in self.input_names(columns)]
        return inputs[0].children if not self.first and isinstance(inputs[0], Struct) else inputs

    def write(self, columns: Mapping[str, Column], results: list[Column]) -> dict[str, Column]:
        inputs, outputs = self.input_names(columns), self.output_names(columns)
        if outputs is None:
            carried = Struct(Layout(tuple, tuple(range(len(results)))), results)
            return {**columns, **dict.fromkeys(inputs, NullColumn(len(carried))), inputs[0]: carried}
        check_count(len(results), outputs)
        return replaced(columns, inputs, list(zip(outputs, results, strict=True)))


def check_count(count: int, outputs: Sequence[str]) -> None:
    if count != len(outputs):
        raise ValueError(
            f"the function returned {count} {'cell' if count == 1 else 'cells'} for the columns {list(outputs)}; "
            "name its results with output_columns, and return a tuple if there are several"
        )
