"""The types that earlier rows have shown, for the cells that show none: `None` and `[]`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pipeflow.columns.arrays import Dense
from pipeflow.columns.base import Column, OutputFormat
from pipeflow.columns.build import from_cells
from pipeflow.columns.cells import is_plain_tensor
from pipeflow.columns.joining import fill_gaps
from pipeflow.columns.mixed import Mixed
from pipeflow.columns.nested import Nullable, Struct
from pipeflow.columns.nulls import NullColumn
from pipeflow.columns.objects import Objects, Strings

Types = Mapping[str, Any]  # for a step's column, a description of its first typed cell; it is JSON


class CutChunkError(BaseException):
    """The chunk must be cut before this row, and its parts handled in turn."""

    def __init__(self, row: int) -> None:
        self.row = row


class TypeHistory:
    """Types the gaps of one chunk after another. A gap never learns from a later element.

    So the type that it gets does not depend on where chunks were cut, or on where a pass was resumed.
    """

    def __init__(self, known: Types) -> None:
        self.known = known
        self.learned: dict[str, Any] = {}
        self.missed: set[str] = set()  # the columns that had gaps and were not `known`

    def settle(self, key: str, column: Column, first_rows: int | None, for_cells: bool = False) -> Column:
        """`first_rows` is the size of the chunk's first element, or None if the chunk cannot be cut.

        `for_cells` is for rows that are handed out one by one, where `None` needs no type and `[]` only borrows one.
        """
        if for_cells and _has_no_lists(column):
            return column
        gaps = _gaps(column, for_cells)
        if key not in self.known and key not in self.learned:
            self._learn(key, column, gaps, first_rows, for_cells)
        if gaps:
            self.missed.update({key} - self.known.keys())
            if description := self.known.get(key) or self.learned.get(key):
                column = _lend(column, description) if for_cells else fill_gaps(column, _example(description))
        return self._settle_fields(key, column, first_rows, for_cells) if isinstance(column, Struct) else column

    def _settle_fields(self, key: str, column: Struct, first_rows: int | None, for_cells: bool) -> Column:
        fields = zip(column.layout.fields, column.children, strict=True)
        return Struct(column.layout, [self.settle(f"{key}.{name}", own, first_rows, for_cells) for name, own in fields])

    def _learn(self, key: str, column: Column, gaps: list[int], first_rows: int | None, for_cells: bool) -> None:
        if isinstance(column, Mixed):
            typed = np.array([not isinstance(part, NullColumn) for part in column.parts])[column.which]
            row = int(typed.argmax())
            if first_rows is not None and row >= first_rows and np.isin(column.which[:row], gaps).any():
                raise CutChunkError(row)
            column = column.parts[column.which[row]]
        if not isinstance(column, NullColumn):
            typed_column = column.inner if isinstance(column, Nullable) else column
            self.learned[key] = _describe(typed_column.slice(0, 1).cells(OutputFormat.FUNCTION)[0])


def _has_no_lists(column: Column) -> bool:
    if isinstance(column, Dense):
        return column.array.ndim == 1
    return isinstance(column, Strings) or (isinstance(column, Objects) and not column.mutable)


def _gaps(column: Column, lists_only: bool) -> list[int]:
    """The numbers of the column's untyped parts."""
    parts = column.parts if isinstance(column, Mixed) else [column]
    return [n for n, part in enumerate(parts) if isinstance(part, NullColumn) and (part.lists or not lists_only)]


def _lend(column: Column, description: Any) -> Column:
    if isinstance(column, Mixed):
        return column.with_each(lambda part: _lend(part, description))
    return column.borrowing(_example(description)) if isinstance(column, NullColumn) and column.lists else column


def _describe(cell: Any) -> Any:
    """Such as "int64" for a number, "torch.float32 0 4" for rows of four, or a dict of these."""
    if isinstance(cell, np.ndarray | np.generic) or is_plain_tensor(cell):
        return _describe_array(cell)
    if type(cell) is dict and cell and all(type(name) is str for name in cell):
        return {name: _describe(field) for name, field in cell.items()}
    return "list" if type(cell) is list else "object"


def _describe_array(cell: Any) -> str:
    kind = getattr(cell.dtype, "kind", "")
    shape = (0, *cell.shape[1:]) if cell.ndim else ()
    return "object" if kind == "V" else " ".join(map(str, ["T" if kind == "T" else cell.dtype, *shape]))


def _example(description: Any) -> Column:
    """A column of one cell that fits a description."""
    return Objects.of([[]]) if description == "list" else from_cells([_example_cell(description)])


def _example_cell(description: Any) -> Any:
    if isinstance(description, dict):
        return {name: _example_cell(field) for name, field in description.items()}
    dtype, *sizes = description.split()
    shape = [1, *map(int, sizes[1:])] if sizes else []
    if dtype.startswith("torch."):
        import torch

        return torch.zeros(shape, dtype=getattr(torch, dtype.removeprefix("torch.")), device="cpu")
    return "" if dtype in ("object", "list") else np.zeros(shape, dtype)[()]
