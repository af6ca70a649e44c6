"""Where the arrays of a batch are allocated, and how they become tensors."""

import math
import threading
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

_WORTH_PINNING, _WORTH_POOLING = 2**16, 2**17


class _Thread(threading.local):
    pinning = False


thread = _Thread()


def empty(shape: tuple[int, ...], dtype: DTypeLike, *, pin: bool = False) -> Array:
    """An array that may end up in a batch: page-locked for `pin`, or if this thread is making batches for a GPU.

    A large one comes from Arrow's pool, which reuses freed memory. Fresh pages from the system cost more than
    filling them does.
    """
    dtype = np.dtype(dtype)
    size = math.prod(shape) * dtype.itemsize
    if size < _WORTH_PINNING or dtype.kind not in "biufc":
        return np.empty(shape, dtype)
    if pin or thread.pinning:
        import torch

        return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True).numpy().view(dtype).reshape(shape)
    return np.ndarray(shape, dtype, pa.allocate_buffer(size)) if size >= _WORTH_POOLING else np.empty(shape, dtype)


def copy(array: Array) -> Array:
    result = empty(array.shape, array.dtype)
    result[...] = array
    return result


def gather(array: Array, indices: Array) -> Array:
    if len(indices) > 64 and indices[-1] - indices[0] == len(indices) - 1 and (indices[1:] > indices[:-1]).all():
        return copy(array[indices[0] : indices[-1] + 1])
    if not array.flags.c_contiguous or not array.flags.aligned:  # `take` would first copy the whole source
        return np.ascontiguousarray(array[indices])
    if len(indices) * array.strides[0] < _WORTH_PINNING:
        return array.take(indices, 0)
    return array.take(indices, 0, empty((len(indices), *array.shape[1:]), array.dtype), "clip")  # "raise" copies twice


def pinned_tensor(array: Array) -> Any:
    """A view of the pinned tensor that `array` lies in, so that torch tracks copies from it; else a pinned copy."""
    import torch

    tensor = torch.from_numpy(array)
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, torch.Tensor) and owner.dtype == torch.uint8 and array.size and owner.is_pinned():
        start = tensor.data_ptr() - owner.data_ptr()
        return owner.view(-1)[start : start + array.nbytes].view(tensor.dtype).view(tensor.shape)
    return tensor.pin_memory()
