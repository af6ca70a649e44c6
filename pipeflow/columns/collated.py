"""Columns from the batches that a `collate_fn` returned. Their tensors are not copied, and keep their strides."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pipeflow.columns.base import Column
from pipeflow.columns.build import from_cells
from pipeflow.columns.cells import is_plain_tensor
from pipeflow.columns.nested import Layout, Struct
from pipeflow.columns.objects import Objects
from pipeflow.columns.originals import Verbatim
from pipeflow.columns.rows import default_names, fields_of, named_column
from pipeflow.columns.tensor_objects import TensorObjects


def from_collated(batches: Sequence[Any], verbatim: bool = False) -> dict[str, Column]:
    """A mapping names its columns, a tuple or list has one for each part, and anything else is one column.

    Lists of numbers become arrays, as in any cell, unless `verbatim`.
    """
    fields = fields_of(list(map(named_parts, batches)), None)
    if isinstance(batches[0], list | tuple) and len(fields) == len(batches[0]) and next(iter(fields)) == "column_0":
        fields = dict(zip(default_names(len(fields)), fields.values(), strict=True))
    if verbatim:
        return {name: _column(cells, Verbatim.of) for name, cells in fields.items()}
    return {name: named_column(name, cells, _nested_column) for name, cells in fields.items()}


def named_parts(batch: Any) -> dict[str, Any]:
    if type(batch) is dict and batch:
        return batch
    if not isinstance(batch, list | tuple | Mapping) or not batch or _is_packed_sequence(batch):
        return {"column_0": batch}
    if isinstance(batch, Mapping):
        return dict(batch)
    return dict(zip(getattr(batch, "_fields", None) or _plain_names(len(batch)), batch, strict=True))


@functools.cache
def _plain_names(count: int) -> list[str]:
    return list(map(str, default_names(count)))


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
