"""Taking a tensor apart and rebuilding it, so that a copy keeps its class, attributes and strides."""

import sys
from typing import Any


def is_subclassed(tensor: Any) -> bool:
    """A `Parameter` is only data here, so it does not count."""
    torch = sys.modules["torch"]
    return type(tensor) is not torch.Tensor and type(tensor) is not torch.nn.Parameter


def without_class(tensor: Any) -> Any:
    """The same memory as a plain tensor."""
    base = sys.modules["torch"].Tensor
    return tensor if type(tensor) is base else base.as_subclass(tensor, base)


def with_class(tensor: Any, kind: type, attributes: dict[str, Any]) -> Any:
    result = without_class(tensor).as_subclass(kind)
    vars(result).update(attributes)
    return result


def spanned_memory(tensor: Any) -> Any:
    """For a tensor that is not contiguous: a flat view from its first value to its last, unless that is mostly gaps."""
    if tensor.is_contiguous():
        return None
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.as_strided((span,), (1,)) if span <= 2 * tensor.numel() else None


def strided(memory: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    """Undoes `spanned_memory`."""
    return memory.as_strided(shape, strides)


def clone(tensor: Any) -> Any:
    memory = spanned_memory(tensor)
    return tensor.clone() if memory is None else strided(memory.clone(), tensor.shape, tensor.stride())
