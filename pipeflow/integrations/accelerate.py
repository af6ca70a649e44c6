"""What Accelerate expects of a loader that it has prepared."""

import contextlib
import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch


def is_in_use() -> bool:
    state = sys.modules.get("accelerate.state")
    return state is not None and bool(state.is_initialized())


def device() -> Any:
    """Where Accelerate would put the batches of a prepared loader, or None for the CPU."""
    own = sys.modules["accelerate"].PartialState().device
    return None if own.type == "cpu" else own


class Pass:
    """What Accelerate's `GradientState` reads from the loader that is being iterated."""

    remainder = 0  # no row was repeated to fill the last batches, so `gather_for_metrics` must drop none
    is_filler = False  # this rank has run out, and repeats a batch only to keep in step; nothing of it is gathered

    def __init__(self, is_last: Callable[[], bool]) -> None:
        self._is_last = is_last

    @property
    def end_of_dataloader(self) -> bool:
        return self._is_last()


@contextlib.contextmanager
def announced(is_last: Callable[[], bool]) -> Iterator[Pass]:
    accelerate = sys.modules["accelerate"]
    if not hasattr(accelerate.Accelerator.gather, "takes_unequal_batches"):
        accelerate.Accelerator.gather = _for_unequal_batches(accelerate.Accelerator.gather, accelerate.utils)
    state, current = accelerate.state.GradientState(), Pass(is_last)
    state._add_dataloader(current)
    try:
        yield current
    finally:
        if state.initialized:
            state._remove_dataloader(current)


def in_equal_steps(batches: Iterable[Any], accelerator: Any) -> Iterator[Any]:
    """For evaluation: every rank steps until the last has no more, with a filler once it has none of its own."""
    pending = iter(batches)

    def fetch() -> tuple[list[Any], list[int]]:
        own = list(itertools.islice(pending, 1))
        return own, accelerator.gather(torch.tensor(len(own), device=accelerator.device)).view(-1).tolist()

    ahead, have = fetch()
    with announced(lambda: not any(have)) as current:
        while any(have):
            batch, current.is_filler = ahead, not ahead
            if not all(have):
                lent = batch if accelerator.process_index == have.index(1) else []
                utilities = sys.modules["accelerate"].utils
                shared = utilities.gather_object(utilities.send_to_device(lent, "cpu"))
                batch = batch or shared
            ahead, have = fetch()
            yield batch[0]


def _for_unequal_batches(gather: Callable[[Any, Any], Any], utilities: Any) -> Callable[[Any, Any], Any]:
    """Accelerate's `gather` needs tensors of one size, which it gets by repeating rows, and it offers no hook.

    So the method is wrapped. Outside a pass over a pipeflow loader, the wrapper does nothing.
    """

    def gather_rows(tensor: Any, accelerator: Any) -> Any:
        if not tensor.ndim:
            return gather(accelerator, tensor)
        tensor = tensor[:0] if accelerator.gradient_state.active_dataloader.is_filler else tensor
        sizes = gather(accelerator, torch.tensor([len(tensor)], device=tensor.device)).tolist()
        padding = tensor.new_zeros((max(sizes) - len(tensor), *tensor.shape[1:]))
        gathered = gather(accelerator, torch.cat([tensor, padding]))
        return torch.cat([gathered[rank * max(sizes) :][:size] for rank, size in enumerate(sizes)])

    @functools.wraps(gather)
    def wrapper(accelerator: Any, tensor: Any) -> Any:
        if accelerator.num_processes == 1 or not isinstance(accelerator.gradient_state.active_dataloader, Pass):
            return gather(accelerator, tensor)
        return utilities.recursively_apply(gather_rows, tensor, accelerator, error_on_other_type=True)

    vars(wrapper)["takes_unequal_batches"] = True
    return wrapper
