"""Batches that leave as jagged nested tensors."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Self

from pipeflow.columns.base import Column, Concat, OutputFormat
from pipeflow.columns.memory import Array


class Jagged(Column):
    """For each batch, its packed values and their offsets along `axis`."""

    __slots__ = ("axis", "offsets", "values")

    def __init__(self, values: Column, offsets: Column, axis: int) -> None:
        self.values, self.offsets, self.axis = values, offsets, axis

    def __len__(self) -> int:
        return len(self.values)

    def cell_type(self) -> Hashable:
        return Jagged, self.axis

    def with_each(self, function: Callable[[Column], Column]) -> "Jagged":
        return Jagged(function(self.values), function(self.offsets), self.axis)

    def take(self, indices: Array) -> "Jagged":
        return self.with_each(lambda inner: inner.take(indices))

    def slice(self, start: int, stop: int) -> "Jagged":
        return self.with_each(lambda inner: inner.slice(start, stop))

    def each(self, form: OutputFormat) -> Iterable[Any]:
        import torch

        tensor_form = form if form is OutputFormat.PINNED else OutputFormat.TORCH
        nested = [
            torch.nested.nested_tensor_from_jagged(values, offsets, jagged_dim=self.axis + 1)
            for values, offsets in zip(self.values.cells(tensor_form), self.offsets.cells(tensor_form), strict=True)
        ]
        if form is OutputFormat.NUMPY or form is OutputFormat.PYTHON:  # neither has a nested type
            return [
                [row.numpy() if form is OutputFormat.NUMPY else row.tolist() for row in cell.unbind()]
                for cell in nested
            ]
        return nested

    def row_bytes(self) -> Array:
        return self.values.row_bytes()

    @classmethod
    def join(cls, parts: Sequence[Self], concat: Concat) -> Column | None:
        return Jagged(concat([p.values for p in parts]), concat([p.offsets for p in parts]), parts[0].axis)
