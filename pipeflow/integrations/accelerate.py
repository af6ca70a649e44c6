"""What Accelerate expects of a loader that it has prepared."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch


def device() -> Any:
    """Where Accelerate would put the batches of a prepared loader."""
    return sys.modules["accelerate"].PartialState().device


class _Pass:
    """What Accelerate's `GradientState` reads from the loader that is being iterated."""

    remainder = 0  # no row was repeated to fill the last batches, so `gather_for_metrics` must drop none

    def __init__(self, is_last: Callable[[], bool]) -> None:
        self._is_last = is_last

    @property
    def end_of_dataloader(self) -> bool:
        return self._is_last()


@contextlib.contextmanager
def announced(is_last: Callable[[], bool]) -> Iterator[None]:
    accelerate = sys.modules["accelerate"]
    if not hasattr(accelerate.Accelerator.gather, "takes_unequal_batches"):
        accelerate.Accelerator.gather = _for_unequal_batches(accelerate.Accelerator.gather, accelerate.utils)
    state, current = accelerate.state.GradientState(), _Pass(is_last)
    state._add_dataloader(current)
    try:
        yield
    finally:
        if state.initialized:
            state._remove_dataloader(current)


def _for_unequal_batches(gather: Callable[[Any, Any], Any], utilities: Any) -> Callable[[Any, Any], Any]:
    """Accelerate's `gather` needs tensors of one size, which it gets by repeating rows, and it offers no hook.

    So the method is wrapped. Outside a pass over a pipeflow loader, the wrapper does nothing.
    """

    def gather_rows(tensor: Any, accelerator: Any) -> Any:
        if not tensor.ndim:
            return gather(accelerator, tensor)
        sizes = gather(accelerator, torch.tensor([len(tensor)], device=tensor.device)).tolist()
        padding = tensor.new_zeros((max(sizes) - len(tensor), *tensor.shape[1:]))
        gathered = gather(accelerator, torch.cat([tensor, padding]))
        return torch.cat([gathered[rank * max(sizes) :][:size] for rank, size in enumerate(sizes)])

    @functools.wraps(gather)
    def wrapper(accelerator: Any, tensor: Any) -> Any:
        if accelerator.num_processes == 1 or not isinstance(accelerator.gradient_state.active_dataloader, _Pass):
            return gather(accelerator, tensor)
        return utilities.recursively_apply(gather_rows, tensor, accelerator, error_on_other_type=True)

    vars(wrapper)["takes_unequal_batches"] = True
    return wrapper
