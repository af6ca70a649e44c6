"""Changing dtypes without changing values."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def promote(arrays: Sequence[Any]) -> list[Any]:
    """The arrays in one dtype. Raises if that would change a value."""
    dtypes = {array.dtype for array in arrays if array.size} or {arrays[0].dtype}
    common = np.result_type(*dtypes)
    if common.kind == "f" and all(dtype.kind in "biu" for dtype in dtypes):  # uint64 beside a signed type
        common = np.dtype(np.uint64)
    return [cast_exactly(array, common) for array in arrays]


def cast_exactly(array: Any, dtype: np.dtype[Any]) -> Any:
    if array.dtype == dtype:
        return array
    with np.errstate(invalid="ignore", over="ignore"):
        result = array.astype(dtype)
        back = (result.real if result.dtype.kind == "c" != array.dtype.kind else result).astype(array.dtype)
        changed = (back != array) & (array == array)
        if dtype.kind in "biu" and array.dtype.kind in "iuf":
            changed = changed | ((result < 0) != (array < 0)) | (array != array)
    if np.any(changed):
        value = np.ravel(array)[np.argmax(changed)]
        raise ValueError(f"the {array.dtype} value {value} would change as {dtype}; convert the values to one dtype")
    return result


def fitted(what: str, value: Any, dtype: np.dtype[Any]) -> Any:
    """A value to pad or fill with, in a column's dtype. A float may round to a narrower float; nothing else changes."""
    if (dtype.kind == "O") != isinstance(value, str) and dtype.kind not in "Mm":
        raise TypeError(f"{what} is {value!r}, but the column holds {'text' if dtype.kind == 'O' else dtype}")
    try:
        if dtype.kind in "biu":
            return cast_exactly(np.asarray(value), dtype)[()]
        with np.errstate(over="raise"):
            return np.asarray(value, dtype)[()]
    except (ValueError, ArithmeticError):
        raise ValueError(f"{what} is {value!r}, which a column of {dtype} cannot hold") from None
