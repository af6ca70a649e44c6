"""Batches that leave as jagged nested tensors."""

from collections.abc import Iterable, Sequence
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

    def take(self, indices: Array) -> "Jagged":
        return Jagged(self.values.take(indices), self.offsets.take(indices), self.axis)

    def slice(self, start: int, stop: int) -> "Jagged":
        return Jagged(self.values.slice(start, stop), self.offsets.slice(start, stop), self.axis)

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
        if len({part.axis for part in parts}) > 1:
            return None
        return Jagged(concat([p.values for p in parts]), concat([p.offsets for p in parts]), parts[0].axis)
