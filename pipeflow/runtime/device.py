"""Batches on their way to a device."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from pipeflow.columns.devices import buffers_in, objects_moved, pinned, tensors_moved
from pipeflow.columns.originals import tensors_in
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


def with_index(device: Any) -> Any:
    """A plain "cuda" means the GPU that the calling thread has chosen."""
    import torch

    return (
        torch.device("cuda", torch.cuda.current_device()) if device.type == "cuda" and device.index is None else device
    )


def on_copy_stream(device: Any) -> contextlib.AbstractContextManager[Any]:
    if device is None or device.type != "cuda":
        return contextlib.nullcontext()
    import torch

    return torch.cuda.stream(_side_stream(device))


def placed(buffers: Iterator[OutputBuffer], device: Any, pin: bool) -> Iterator[OutputBuffer]:
    """Most tensors are pinned already. Pinning here is for those that a function made."""
    if device is None:
        return (buffer.then(pinned) for buffer in buffers) if pin else buffers
    if device.type == "cuda":
        return _copied_ahead(buffers, device)
    return (buffer.then(lambda item: objects_moved(tensors_moved(item, device), device)) for buffer in buffers)


def _copied_ahead(buffers: Iterator[OutputBuffer], device: Any) -> Iterator[OutputBuffer]:
    """Starts the copy of each buffer before the one before it is delivered. Its event also covers steps after `to`."""
    ahead = None
    try:
        for buffer in buffers:
            with on_copy_stream(device):
                items, copied = tensors_moved(buffer.items, device), _side_stream(device).record_event()
            ahead, due = buffer._replace(items=items, finish=functools.partial(_hand_over, device, copied)), ahead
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
    for tensor in tensors_in(item):
        for part in buffers_in(tensor) if tensor.is_cuda else ():
            part.record_stream(stream)
    return objects_moved(item, device)
