"""Batches on their way to a device."""

import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from pipeflow.columns.cells import is_plain_tensor, is_tensor
from pipeflow.columns.nested import map_leaves
from pipeflow.columns.tensor_parts import is_subclassed, with_class, without_class
from pipeflow.runtime.output import OutputBuffer


def parse_device(device: Any) -> Any:
    import torch

    try:
        device = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"device must name a torch device, such as 'cuda': {error}") from None
    if device.type == "cuda" and not torch.cuda.is_available():
        raise RuntimeError(f"device={str(device)!r}, but torch finds no GPU; leave device out to stay on the CPU")
    return device


def can_pin() -> bool:
    import torch

    return bool(torch.cuda.is_available())


def _moves_itself(value: Any) -> bool:
    """Such as a `PackedSequence`, whose `batch_sizes` must stay on the CPU, or a user's own class of batch."""
    return not is_tensor(value) and hasattr(type(value), "to") and not isinstance(value, Mapping | np.ndarray)


def _on_tensors(function: Callable[[Any], Any], item: Any) -> Any:
    return map_leaves(lambda leaf: _keeping_class(function, leaf) if is_tensor(leaf) else leaf, item, _moves_itself)


def _keeping_class(function: Callable[[Any], Any], tensor: Any) -> Any:
    if not (is_plain_tensor(tensor) and is_subclassed(tensor)):
        return function(tensor)
    return with_class(function(without_class(tensor)), type(tensor), vars(tensor))


def _objects_moved(device: Any, item: Any) -> Any:
    def move(leaf: Any) -> Any:
        moved = leaf.to(device) if _moves_itself(leaf) else leaf
        return leaf if moved is None else moved  # some move in place

    return map_leaves(move, item, _moves_itself)


def _pins_itself(value: Any) -> bool:
    return hasattr(type(value), "pin_memory")


def _pin(leaf: Any) -> Any:
    if is_tensor(leaf):
        return leaf if leaf.is_nested else _keeping_class(operator.methodcaller("pin_memory"), leaf)
    return leaf.pin_memory() if _pins_itself(leaf) else leaf


def placed(buffers: Iterator[OutputBuffer], device: Any, pin: bool) -> Iterator[OutputBuffer]:
    return _moved(buffers, device) if device is not None else _pinned(buffers) if pin else buffers


def _pinned(buffers: Iterator[OutputBuffer]) -> Iterator[OutputBuffer]:
    """Most tensors are pinned already. This is for those that a function made."""
    return (buffer.then(functools.partial(map_leaves, _pin, is_leaf=_pins_itself)) for buffer in buffers)


def _moved(buffers: Iterator[OutputBuffer], device: Any) -> Iterator[OutputBuffer]:
    if device.type == "cuda":
        return _copied_ahead(buffers, device)

    def finish(item: Any) -> Any:
        return _objects_moved(device, _on_tensors(lambda tensor: tensor.to(device), item))

    return (buffer.then(finish) for buffer in buffers)


def _copied_ahead(buffers: Iterator[OutputBuffer], device: Any) -> Iterator[OutputBuffer]:
    """Starts the copy of each buffer before the one before it is delivered."""
    import torch

    device = torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)
    stream, ahead = _side_stream(device), None

    def copy(tensor: Any) -> Any:
        pinnable = is_plain_tensor(tensor) and tensor.is_cpu
        return (tensor.pin_memory() if pinnable else tensor).to(device, non_blocking=True)

    try:
        for buffer in buffers:
            with torch.cuda.stream(stream):
                items = _on_tensors(copy, buffer.items)
                started = buffer._replace(
                    items=items, finish=functools.partial(_hand_over, device, stream.record_event())
                )
            ahead, due = started, ahead
            if due:
                yield due
    except Exception:
        yield from [ahead] if ahead else []
        raise
    yield from [ahead] if ahead else []


@functools.cache
def _side_stream(device: Any) -> Any:
    """All passes share one stream, since memory that torch frees on one stream is not reused on another."""
    import torch

    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


def _hand_over(device: Any, copied: Any, item: Any) -> Any:
    import torch

    stream = torch.cuda.current_stream(device)
    stream.wait_event(copied)

    def lend(tensor: Any) -> Any:
        for part in (tensor.values(), tensor.offsets()) if tensor.layout == torch.jagged else (tensor,):
            part.record_stream(stream)
        return tensor

    return _objects_moved(device, _on_tensors(lend, item))
