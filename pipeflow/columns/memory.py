"""Where the arrays of a batch are allocated, and how they become tensors."""

import math
import threading
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

_WORTH_PINNING = 2**16


class _Thread(threading.local):
    pinning = False


thread = _Thread()


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An array that may end up in a batch: page-locked, if this thread is making batches for a GPU."""
    if thread.pinning:
        dtype = np.dtype(dtype)
        size = math.prod(shape) * dtype.itemsize
        if size >= _WORTH_PINNING and dtype.kind in "biufc":
            import torch

            return torch.empty(size, dtype=torch.uint8, pin_memory=True).numpy().view(dtype).reshape(shape)
    return np.empty(shape, dtype)


def copy(array: Array) -> Array:
    result = empty(array.shape, array.dtype)
    result[...] = array
    return result


def gather(array: Array, indices: Array) -> Array:
    if not array.flags.c_contiguous or not array.flags.aligned:  # `take` would first copy the whole source
        return np.ascontiguousarray(array[indices])
    if thread.pinning:
        return array.take(indices, 0, empty((len(indices), *array.shape[1:]), array.dtype), "clip")
    return array.take(indices, 0)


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
