"""A source's column whose rows are read or converted only when they are taken."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pipeflow.columns.base import Column
from pipeflow.columns.build import from_array
from pipeflow.columns.memory import Array


class OnDemand(Column):
    def __init__(self, length: int, size: int, read: Callable[[Array], Column]) -> None:
        """`size` is about the bytes of all rows."""
        self._length, self._size, self._read = length, size, read

    def __len__(self) -> int:
        return self._length

    def nbytes(self) -> int:
        return self._size

    def take(self, indices: Array) -> Column:
        return self._read(indices)

    def slice(self, start: int, stop: int) -> Column:
        return self._read(np.arange(start, min(stop, self._length)))

    def copy(self) -> Column:
        return self.slice(0, self._length)


def is_stored_array(value: Any) -> bool:
    """Whether it is an HDF5 or Zarr array."""
    from_library = any(kind.__module__.partition(".")[0] in ("h5py", "zarr") for kind in type(value).__mro__)
    return from_library and hasattr(value, "dtype")


def from_stored_array(array: Any) -> Column:
    return OnDemand(array.shape[0], math.prod(array.shape) * array.dtype.itemsize, functools.partial(_read_rows, array))


def _read_rows(array: Any, rows: Array) -> Column:
    """HDF5 takes only rising row numbers, each once."""
    wanted, places = np.unique(rows, return_inverse=True)
    if len(wanted) and wanted[-1] - wanted[0] < len(wanted):
        values = array[int(wanted[0]) : int(wanted[-1]) + 1]
    else:
        values = getattr(array, "oindex", array)[wanted]
    return from_array(np.asarray(values)).take(places)
