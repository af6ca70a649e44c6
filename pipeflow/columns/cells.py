"""Single cells: their normal form, their size, and copies that their maker cannot change."""

import datetime
import sys
from typing import Any

import numpy as np

from pipeflow.columns import memory, tensor_parts
from pipeflow.columns.base import NUMERIC
from pipeflow.columns.casting import promote
from pipeflow.columns.lists import EmptyList, ListArray
from pipeflow.columns.memory import Array
from pipeflow.columns.nested import Layout, map_leaves

PYTHON_NUMBERS: dict[type, Any] = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}
_NORMAL_DTYPES = {np.dtype(code) for code in "?bhilBHILefd"}
_NORMAL = {str, bytes, type(None), *(dtype.type for dtype in _NORMAL_DTYPES)}
_ARRAYS = {np.ndarray, ListArray, EmptyList}
_LARGE = 2**17
IMMUTABLE = {*PYTHON_NUMBERS, *_NORMAL}


def is_tensor(cell: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(cell, getattr(torch, "Tensor", ()))


def is_plain_tensor(cell: Any) -> bool:
    """Whether its values lie in one strided buffer. A subclass with a dispatcher of its own may have no buffer."""
    torch: Any = sys.modules.get("torch")
    if type(cell) is not getattr(torch, "Tensor", None) and (
        not is_tensor(cell) or type(cell).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    ):
        return False
    return cell.layout is torch.strided and not cell.is_nested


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
    if kind in _NORMAL or (kind in _ARRAYS and cell.dtype in _NORMAL_DTYPES and cell.ndim):
        return cell
    if kind in PYTHON_NUMBERS:
        return _normalise_number(cell)
    if isinstance(cell, np.ndarray):
        return _normalise_array(cell)
    if kind is list or kind is range:
        return _normalise_list(cell if kind is list else list(cell))
    return _normalise_other(cell)


def _normalise_number(number: Any) -> Any:
    if type(number) is int and not -(2**63) <= number < 2**63:
        return number if is_huge(number) else np.uint64(number)
    return PYTHON_NUMBERS[type(number)](number)


def _normalise_other(cell: Any) -> Any:
    if isinstance(cell, np.generic):
        return cell.item() if isinstance(cell, np.str_ | np.bytes_) else cell
    if isinstance(cell, int | float):  # such as an IntEnum
        return normalise(int(cell) if isinstance(cell, int) else float(cell))
    return _normalise_time(cell) if isinstance(cell, datetime.date | datetime.timedelta) else cell


def _normalise_time(cell: Any) -> Any:
    if isinstance(cell, datetime.datetime) and cell.tzinfo:
        cell = cell.astimezone(datetime.UTC).replace(tzinfo=None)
    if hasattr(cell, "to_numpy"):  # pandas' own, which may hold nanoseconds
        return cell.to_numpy()
    return np.datetime64(cell) if isinstance(cell, datetime.date) else np.timedelta64(cell)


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
        return np.array(items, np.float64) if items else np.empty(0).view(EmptyList)
    if kinds == {int} and min(items) >= -(2**63) and max(items) < 2**63:
        return np.array(items, np.int64).view(ListArray)
    array = _as_array([normalise(item) for item in items])
    return items if array is None else array.view(ListArray) if array.dtype.kind in "iu" else array


def _as_array(cells: list[Any]) -> Array | None:
    """The cells as one array, if they are all strings, or all numbers or all dates of one shape."""
    if all(isinstance(cell, str) for cell in cells):
        return np.array(cells, np.dtypes.StringDType())
    if not all(isinstance(cell, np.ndarray | np.generic) for cell in cells):
        return None
    return np.array(promote(cells)) if len({(cell.shape, cell.dtype.kind in NUMERIC) for cell in cells}) == 1 else None


def size_of(cell: Any) -> int:
    """The bytes of a cell's data, counted as a typed column would hold it: text as UTF-8, and a number as 8."""
    if isinstance(cell, str):
        return len(cell) if cell.isascii() else len(cell.encode(errors="surrogatepass"))
    if isinstance(cell, np.ndarray) or is_plain_tensor(cell):
        return int(cell.nbytes)
    if isinstance(cell, bytes | bytearray):
        return len(cell)
    if type(cell) is list:
        return _size_of_all(cell)
    if layout := Layout.of(cell):
        return _size_of_all(layout.values(cell))
    if is_image(cell):
        return int(cell.width * cell.height * len(cell.getbands()))
    return 0 if cell is None else 8


def _size_of_all(cells: list[Any]) -> int:
    return 8 * len(cells) if PYTHON_NUMBERS.keys() >= set(map(type, cells)) else sum(map(size_of, cells))


def is_image(cell: Any) -> bool:
    return isinstance(cell, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def snapshot(cell: Any) -> Any:
    """A cell that no longer changes when its maker reuses an array, tensor, list or image."""
    kind = type(cell)
    if kind in IMMUTABLE:
        return cell
    if kind is np.ndarray:
        return cell.copy() if cell.nbytes < _LARGE else memory.copy(cell)
    if kind is dict:
        return {name: item if type(item) in IMMUTABLE else snapshot(item) for name, item in cell.items()}
    if kind is list or kind is tuple:
        return kind(cell if IMMUTABLE.issuperset(map(type, cell)) else map(snapshot, cell))
    return _copy_tensor(cell) if is_plain_tensor(cell) else map_leaves(_copy_leaf, cell)


def _copy_leaf(leaf: Any) -> Any:
    if is_tensor(leaf):
        return _copy_tensor(leaf) if is_plain_tensor(leaf) else leaf.clone()
    if is_image(leaf) and not getattr(leaf, "tile", None):  # one that is opened but not loaded has no pixels to share
        image = object.__new__(type(leaf))  # `copy()` alone would lose its file's name and format
        vars(image).update(vars(leaf) | vars(leaf.copy()))
        return image
    return leaf.copy() if isinstance(leaf, np.ndarray | bytearray | set) else leaf


def _copy_tensor(tensor: Any) -> Any:
    if not tensor_parts.is_subclassed(tensor):
        return tensor_parts.clone(tensor)
    values = tensor_parts.clone(tensor_parts.without_class(tensor))
    return tensor_parts.with_class(values, type(tensor), snapshot(vars(tensor)))
