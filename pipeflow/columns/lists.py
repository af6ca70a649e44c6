"""The arrays that functions get in place of lists of integers."""

from typing import Any

import numpy as np


class ListArray(np.ndarray[Any, Any]):
    """An array that refuses `+` with a list. Its user expects that to append, and NumPy would shift every id."""

    def _addend(self, other: Any) -> Any:
        if isinstance(other, list) and self.ndim == 1 and (self.dtype.kind in "iu" or not self.size):
            raise TypeError(
                "this cell is a NumPy array, so + with a list would add to every entry and not append; give the step "
                "as_python=True to get lists, use np.append, or add an np.array if you mean arithmetic"
            )
        return other

    def __add__(self, other: Any) -> Any:
        return super().__add__(self._addend(other))

    def __radd__(self, other: Any) -> Any:
        return super().__radd__(self._addend(other))

    def __iadd__(self, other: Any) -> Any:
        return super().__iadd__(self._addend(other))

    def __setitem__(self, key: Any, value: Any) -> None:
        """A row of a list of lists may be replaced by any other, where NumPy would round or repeat its entries."""
        if self.ndim == 2 and type(key) is int and np.ndim(value) and self.dtype.kind in "iu":
            value = np.asarray(value)
            if value.shape != self.shape[1:] or value.dtype.kind not in "biu":
                raise TypeError("these lists are one NumPy array, which cannot hold such a row; give as_python=True")
        super().__setitem__(key, value)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """Without this, a sum would be an array with no axes and not a number."""
        if array.ndim == 1 and array.dtype.kind in "iu":
            return array if type(array) is ListArray else array.view(ListArray)
        return np.asarray(array)[()] if return_scalar else np.asarray(array)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


class EmptyList(ListArray):
    """An empty list. Its dtype is only borrowed from earlier rows, so it is untyped again if a function returns it."""

    def astype(self, *arguments: Any, **keywords: Any) -> Any:
        return self.view(ListArray).astype(*arguments, **keywords)


def is_untyped(cell: Any) -> bool:
    """Whether an array stands for an empty list. NumPy itself makes float64 of one."""
    return not cell.size and (type(cell) is EmptyList or (cell.ndim == 1 and cell.dtype == np.float64))
