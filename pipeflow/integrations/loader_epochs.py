"""The passes of the loader that `as_dataloader` returns, and their state."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pipeflow.integrations import accelerate

_USE_OUR_TRAINER = "use pipeflow.huggingface.Trainer, or the loader's state_dict and load_state_dict"


class Epochs:
    """Trainers rebuild loaders, so all the copies of one share this object."""

    def __init__(self, new_iterator: Callable[..., Any], order_is_known: bool, seeded: bool) -> None:
        """`new_iterator` takes the device to use if the user named none."""
        self._new_iterator, self._order_is_known, self._seeded = new_iterator, order_is_known, seeded
        self._iterator: Any = None
        self._epoch: int | None = None
        self._loaded: Mapping[str, Any] | None = None
        self.first_epoch = 0  # what `set_epoch(0)` means
        self.under_lightning = self.under_accelerate = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_iterator": None}

    def _next_pass(self) -> Any:
        iterator = self._new_iterator(accelerate.device() if self.under_accelerate else None)
        iterator._must_know_last = self.under_accelerate
        if self._loaded is not None:
            iterator.load_state_dict(self._loaded)
        if self._epoch is not None and (self._loaded is None or self._epoch != self._loaded["epoch"]):
            iterator.set_epoch(self._epoch)
        return iterator

    def one_pass(self, fixed_epoch: int | None = None) -> Iterator[Any]:
        """The pass is chosen at the first `next()`: Lightning calls `iter` before it sets the epoch."""
        self._epoch = self._epoch if fixed_epoch is None else fixed_epoch
        self._iterator = iterator = self._next_pass()
        self._epoch = self._loaded = None
        with iterator, accelerate.announced(iterator._is_last) if self.under_accelerate else contextlib.nullcontext():
            yield from iterator

    def pass_to_skip_in(self) -> Iterator[Any]:
        """For a loader that `skip_first_batches` has built around this one, to resume."""
        if self.length() is None and self._epoch != 0:
            raise RuntimeError(
                "the loader was rebuilt to skip batches, but its length is unknown, so past the first epoch their "
                f"number does not tell where to resume; {_USE_OUR_TRAINER}"
            )
        told = self._loaded is not None or (self._epoch is not None and self._seeded)
        if self._iterator is None and not (self._order_is_known or told):
            raise RuntimeError(
                "the loader was rebuilt to skip batches, but does not know which order to repeat; give as_dataloader "
                f"a seed and call set_epoch on it first, or {_USE_OUR_TRAINER}"
            )
        return self.one_pass()

    def __len__(self) -> int:
        return len(self._new_iterator(None))

    def length(self) -> int | None:
        try:
            return len(self)
        except TypeError:
            return None

    def set_epoch(self, epoch: int) -> None:
        self._epoch = self.first_epoch + epoch

    def state_dict(self) -> dict[str, Any]:
        """Where the length is unknown, Lightning holds one batch that it has not yet trained on."""
        if self._iterator is None or self._loaded is not None:
            return dict(self._next_pass().state_dict())
        return dict(self._iterator._state(int(self.under_lightning and self.length() is None)))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._new_iterator(None).load_state_dict(state)
        self._loaded, self._epoch = state, None
