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
from pipeflow.transforms.kernel_tools import converted, numeric_dtype, on_values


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
