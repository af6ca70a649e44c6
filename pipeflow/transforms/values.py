"""Transforms of each value."""

from typing import Any

import numpy as np

from pipeflow import checks
from pipeflow.columns.base import Column
from pipeflow.columns.casting import fitted
from pipeflow.columns.joining import with_nulls
from pipeflow.columns.memory import Array
from pipeflow.columns.nested import Nullable
from pipeflow.randomness.draws import Draws
from pipeflow.transforms.base import Transform
from pipeflow.transforms.kernel_tools import converted, numeric_dtype, on_device_stacks, on_values, torch_dtype


class TypeCast(Transform):
    """Converts to a dtype. Fractions are dropped for integers; a value that is out of range raises.

    >>> transforms.TypeCast(np.int32)([1.75, -2.75])
    array([ 1, -2], dtype=int32)
    """

    def __init__(self, data_type: Any) -> None:
        self.dtype = numeric_dtype("data_type", data_type)

    def column(self, column: Column, draws: Draws) -> Column:
        if isinstance(column, Nullable):
            cast = self.column(column.inner.take(np.flatnonzero(column.valid)), draws)
            return with_nulls(cast, column.valid)
        return on_values(column, lambda values: converted(values, self.dtype))

    def on_device(self, batches: list[Any], draws: Draws) -> list[Any]:
        return on_device_stacks(batches, self._cast_tensor)

    def _cast_tensor(self, tensor: Any) -> Any:
        """Checking the range waits for the device, so it is done only where a value could lie outside."""
        source = np.dtype(str(tensor.dtype).removeprefix("torch.").replace("bfloat16", "float32"))
        if tensor.numel() and not tensor.is_meta and _may_overflow(source, self.dtype):
            keeps_infinities = source.kind == self.dtype.kind == "f"
            checked = tensor.nan_to_num(0, 0, 0) if keeps_infinities else tensor
            if source.kind == "u" and source.itemsize > 1:  # torch finds no extremes of these types
                converted(checked.cpu().numpy(), self.dtype)
            else:
                converted(np.array([value.item() for value in checked.aminmax()], source), self.dtype)
        return tensor.to(torch_dtype(self.dtype))


def _may_overflow(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    wide_enough = source.kind in "iu" and target.kind == "f" and target.itemsize >= 4
    return source.kind in "iuf" and target.kind in "iuf" and not (wide_enough or np.can_cast(source, target))


class OneHot(Transform):
    """Adds an axis of `num_classes`, in the labels' dtype, or in float32 with smoothing.

    >>> transforms.OneHot(3)(2)
    array([0, 0, 1])
    """

    expands = True

    def __init__(self, num_classes: int, smoothing_rate: float = 0.0) -> None:
        self.classes = checks.integer("num_classes", num_classes)
        self.smoothing = checks.number("smoothing_rate", smoothing_rate, 0, 1)

    def column(self, column: Column, draws: Draws) -> Column:
        return on_values(column, self._encode)

    def _encode(self, labels: Array) -> Array:
        if labels.size and labels.dtype.kind not in "biu":
            raise TypeError(f"OneHot needs integer labels, not {labels.dtype}")
        if (outside := (labels < 0) | (labels >= self.classes)).any():
            raise ValueError(f"the label {labels[outside][0]} is not among num_classes={self.classes}")
        rest = self.smoothing / self.classes
        encoded = np.full((labels.size, self.classes), rest, np.float32 if self.smoothing else labels.dtype)
        encoded[np.arange(labels.size), labels.ravel().astype(np.intp)] = 1 - self.smoothing + rest
        return encoded.reshape(*labels.shape, self.classes)


class Fill(Transform):
    """Sets every value, and keeps shape and dtype.

    >>> transforms.Fill(3)([0.5, 1.5])
    array([3., 3.])
    """

    def __init__(self, fill_value: float) -> None:
        self.value = fill_value

    def column(self, column: Column, draws: Draws) -> Column:
        return on_values(column, lambda values: np.full_like(values, fitted("fill_value", self.value, values.dtype)))
