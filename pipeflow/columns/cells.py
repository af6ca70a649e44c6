"""Single cells: their normal form, and copies that their maker cannot change."""

import datetime
import sys
from typing import Any

import numpy as np

from pipeflow.columns.base import NUMERIC
from pipeflow.columns.casting import promote
from pipeflow.columns.memory import Array
from pipeflow.columns.nested import map_leaves

PYTHON_NUMBERS: dict[type, Any] = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}
_NORMAL_DTYPES = {np.dtype(code) for code in "?bhilBHILefd"}
_NORMAL = {str, bytes, type(None), *(dtype.type for dtype in _NORMAL_DTYPES)}
IMMUTABLE = {*PYTHON_NUMBERS, *_NORMAL}


def is_tensor(cell: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(cell, getattr(torch, "Tensor", ()))


def is_plain_tensor(cell: Any) -> bool:
    return is_tensor(cell) and cell.layout == sys.modules["torch"].strided and not cell.is_nested


def is_huge(cell: Any) -> bool:
    return type(cell) is int and not -(2**63) <= cell < 2**64


def tensor_as_array(tensor: Any) -> tuple[Array, str | None]:
    """The tensor's data, and the name of its dtype if NumPy lacks that and the array holds the bits."""
    try:
        return tensor.numpy(force=True), None
    except TypeError:
        bits = getattr(sys.modules["torch"], f"int{8 * tensor.element_size()}")
        return tensor.detach().view(bits).numpy(force=True), str(tensor.dtype).removeprefix("torch.")


def normalise(cell: Any) -> Any:
    """A cell as the next function sees it: numbers and lists of them become NumPy's."""
    kind = type(cell)
    if kind in _NORMAL or (kind is np.ndarray and cell.dtype in _NORMAL_DTYPES and cell.ndim):
        return cell
    if kind in PYTHON_NUMBERS:
        if kind is int and not -(2**63) <= cell < 2**63:
            return cell if is_huge(cell) else np.uint64(cell)
        return PYTHON_NUMBERS[kind](cell)
    if isinstance(cell, np.ndarray):
        return _normalise_array(cell)
    if isinstance(cell, np.str_ | np.bytes_):
        return cell.item()
    if kind is list or kind is range:
        return _normalise_list(list(cell) if kind is range else cell)
    if isinstance(cell, int | float) and not isinstance(cell, np.generic):  # such as an IntEnum
        return normalise(int(cell) if isinstance(cell, int) else float(cell))
    if isinstance(cell, datetime.datetime) and cell.tzinfo:
        cell = cell.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(cell, datetime.date | datetime.timedelta):
        if hasattr(cell, "to_numpy"):  # pandas' own, which may hold nanoseconds
            return cell.to_numpy()
        return np.datetime64(cell) if isinstance(cell, datetime.date) else np.timedelta64(cell)
    return cell


def _normalise_array(array: Array) -> Any:
    if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
        return normalise(array.tolist())
    if array.dtype.kind in "OSV" or (array.dtype.kind in "UT" and array.ndim == 0):
        return array if array.dtype.kind == "V" else normalise(array.tolist())
    if array.dtype.kind in "UT":
        return array.astype(np.dtypes.StringDType())
    array = np.asarray(array, array.dtype.newbyteorder("="))
    return array[()] if array.ndim == 0 else array


def _normalise_list(items: list[Any]) -> Any:
    kinds = set(map(type, items))
    if kinds <= {float} or kinds == {float, type(None)}:
        return np.array(items, np.float64)
    if kinds == {int} and min(items) >= -(2**63) and max(items) < 2**63:
        return np.array(items, np.int64)
    cells = [normalise(item) for item in items]
    if all(isinstance(cell, str) for cell in cells):
        return np.array(cells, np.dtypes.StringDType())
    if not all(isinstance(cell, np.ndarray | np.generic) for cell in cells) or len({cell.shape for cell in cells}) > 1:
        return items
    if len({cell.dtype.kind in NUMERIC for cell in cells}) > 1:
        return items
    return np.array(promote(cells))


def snapshot(cell: Any) -> Any:
    """A cell that no longer changes when its maker reuses an array, tensor or list."""
    kind = type(cell)
    if kind in IMMUTABLE:
        return cell
    if kind is np.ndarray:
        return cell.copy()
    if kind in (list, tuple, dict) and IMMUTABLE.issuperset(map(type, cell.values() if kind is dict else cell)):
        return kind(cell)
    if kind is tuple:
        return tuple(map(snapshot, cell))
    if kind is dict:
        return {name: snapshot(item) for name, item in cell.items()}
    return cell.clone() if is_tensor(cell) else map_leaves(_copy_leaf, cell)


def _copy_leaf(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        return leaf.copy()
    return leaf.clone() if is_tensor(leaf) else leaf
