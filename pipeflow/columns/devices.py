"""Batches on a device, and moving the tensors and objects inside a batch."""

import functools
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from pipeflow.columns.base import NUMERIC
from pipeflow.columns.cells import is_plain_tensor, is_tensor, snapshot
from pipeflow.columns.memory import Array
from pipeflow.columns.nested import map_leaves
from pipeflow.columns.objects import object_array
from pipeflow.columns.originals import Verbatim
from pipeflow.columns.tensor_parts import is_subclassed, with_class, without_class


class OnDevice(Verbatim):
    """Only a step may copy its cells, since only steps run on the stream that made them."""

    __slots__ = ()

    @classmethod
    def of(cls, items: Sequence[Any]) -> Self:
        return cls(object_array(items), True)

    @classmethod
    def of_results(cls, items: Sequence[Any], device: Any) -> Self:
        """A function's arrays and numbers become tensors, as they would without `to`."""
        cells = (np.asarray(item) if type(item) in (bool, int, float) else item for item in items)
        return cls.of([tensors_moved(map_leaves(_as_tensor, cell, _moves_itself), device) for cell in cells])

    def cell_type(self) -> Hashable:
        return OnDevice.__name__

    def take(self, indices: Array) -> Self:
        return type(self)(self.items[indices], True)

    def copy(self) -> Self:
        return self.of(list(map(snapshot, self.items)))


def _as_tensor(leaf: Any) -> Any:
    import torch

    is_numeric = isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in NUMERIC
    return torch.from_numpy(np.array(leaf, order="C")) if is_numeric else leaf


def _moves_itself(value: Any) -> bool:
    """Such as a `PackedSequence`, whose `batch_sizes` must stay on the CPU, or a user's own class of batch."""
    return not is_tensor(value) and hasattr(type(value), "to") and not isinstance(value, Mapping | np.ndarray)


def on_tensors(function: Callable[[Any], Any], item: Any) -> Any:
    return map_leaves(lambda leaf: _keeping_class(function, leaf) if is_tensor(leaf) else leaf, item, _moves_itself)


def _keeping_class(function: Callable[[Any], Any], tensor: Any) -> Any:
    if not (is_plain_tensor(tensor) and is_subclassed(tensor)):
        return function(tensor)
    return with_class(function(without_class(tensor)), type(tensor), vars(tensor))


def tensors_moved(item: Any, device: Any) -> Any:
    """To a GPU, the copy goes from pinned memory and is not waited for."""
    if device.type != "cuda":
        return on_tensors(operator.methodcaller("to", device), item)
    return on_tensors(lambda tensor: _pinned_tensor(tensor).to(device, non_blocking=True), item)


def objects_moved(item: Any, device: Any) -> Any:
    def move(leaf: Any) -> Any:
        moved = leaf.to(device) if _moves_itself(leaf) else leaf
        return leaf if moved is None else moved  # some move in place

    return map_leaves(move, item, _moves_itself)


def buffers_in(tensor: Any) -> list[Any]:
    """The plain tensors that hold a nested or sparse one."""
    layout = str(tensor.layout).removeprefix("torch.")
    parts = {
        "jagged": ("values", "offsets", "lengths"),
        "sparse_coo": ("_values", "_indices"),
        **dict.fromkeys(["sparse_csr", "sparse_bsr"], ("values", "crow_indices", "col_indices")),
        **dict.fromkeys(["sparse_csc", "sparse_bsc"], ("values", "ccol_indices", "row_indices")),
    }.get(layout, ("values",) if tensor.is_nested else ())
    return [part for name in parts if (part := getattr(tensor, name)()) is not None] if parts else [tensor]


def _pinned_tensor(tensor: Any) -> Any:
    return tensor.pin_memory() if tensor.is_cpu and not all(part.is_pinned() for part in buffers_in(tensor)) else tensor


def _pins_itself(value: Any) -> bool:
    return hasattr(type(value), "pin_memory")


def _pinned_leaf(leaf: Any) -> Any:
    if is_tensor(leaf):
        return _keeping_class(_pinned_tensor, leaf)
    return leaf.pin_memory() if _pins_itself(leaf) else leaf


pinned = functools.partial(map_leaves, _pinned_leaf, is_leaf=_pins_itself)
