"""Batches on their way to a device."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from pipeflow.columns.cells import is_tensor
from pipeflow.columns.nested import map_leaves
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


def _on_tensors(function: Callable[[Any], Any], item: Any) -> Any:
    return map_leaves(lambda leaf: function(leaf) if is_tensor(leaf) else leaf, item)


def pinned(buffers: Iterator[OutputBuffer]) -> Iterator[OutputBuffer]:
    """Most tensors are pinned already. This is for those inside objects that a function made."""
    finish = functools.partial(_on_tensors, lambda tensor: tensor if tensor.is_nested else tensor.pin_memory())
    return (buffer._replace(finish=finish) for buffer in buffers)


def moved(buffers: Iterator[OutputBuffer], device: Any) -> Iterator[OutputBuffer]:
    if device.type == "cuda":
        return _copied_ahead(buffers, device)
    finish = functools.partial(_on_tensors, lambda tensor: tensor.to(device))
    return (buffer._replace(finish=finish) for buffer in buffers)


def _copied_ahead(buffers: Iterator[OutputBuffer], device: Any) -> Iterator[OutputBuffer]:
    """Starts the copy of each buffer before the one before it is delivered."""
    import torch

    device = torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)
    stream, ahead = _side_stream(device), None
    try:
        for buffer in buffers:
            with torch.cuda.stream(stream):
                items = _on_tensors(lambda tensor: tensor.to(device, non_blocking=True), buffer.items)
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

    def lend(tensor: Any) -> None:
        for part in (tensor.values(), tensor.offsets()) if tensor.layout == torch.jagged else (tensor,):
            part.record_stream(stream)

    _on_tensors(lend, item)
    return item
