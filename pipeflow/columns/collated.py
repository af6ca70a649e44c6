"""Columns from the batches that a `collate_fn` returned. Their tensors are not copied, and keep their strides."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pipeflow.columns.base import Column
from pipeflow.columns.build import from_cells
from pipeflow.columns.cells import is_plain_tensor
from pipeflow.columns.nested import Layout, Struct
from pipeflow.columns.objects import Objects
from pipeflow.columns.originals import Verbatim
from pipeflow.columns.rows import fields_of, named_column
from pipeflow.columns.tensor_objects import TensorObjects


def from_collated(batches: Sequence[Any], verbatim: bool = False) -> dict[str, Column]:
    """A mapping names its columns, a tuple or list has one for each part, and anything else is one column.

    Lists of numbers become arrays, as in any cell, unless `verbatim`.
    """
    fields = fields_of(list(map(_as_row, batches)), None)
    if verbatim:
        return {name: _column(cells, Verbatim.of) for name, cells in fields.items()}
    return {name: named_column(name, cells, _nested_column) for name, cells in fields.items()}


def _as_row(batch: Any) -> Any:
    if type(batch) is list and batch:
        return tuple(batch)
    whole = _is_packed_sequence(batch) or (isinstance(batch, tuple | Mapping) and not batch)
    return {"column_0": batch} if whole else batch


def _is_packed_sequence(cell: Any) -> bool:
    return isinstance(cell, tuple) and hasattr(cell, "batch_sizes")


def _column(cells: Sequence[Any], otherwise: Callable[[Sequence[Any]], Column]) -> Column:
    plain = all(is_plain_tensor(cell) and cell.is_cpu and not cell.requires_grad for cell in cells)
    alike = plain and len({(type(cell), cell.dtype) for cell in cells}) == 1
    return TensorObjects(list(cells), from_cells) if alike else otherwise(cells)


def _nested_column(cells: Sequence[Any]) -> Column:
    return _column(cells, _from_structures)


def _from_structures(cells: Sequence[Any]) -> Column:
    if all(map(_is_packed_sequence, cells)):
        return Objects.of(cells)
    layout = Layout.of(cells[0])
    if layout is None or not layout.fields or any(Layout.of(cell) != layout for cell in cells):
        return from_cells(cells)
    return Struct(layout, [_nested_column(layout.read(cells, field)) for field in layout.fields])
