"""The passes of the loader that `as_dataloader` returns, and their state."""

import contextlib
import enum
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pipeflow.integrations import accelerate
from pipeflow.ops.ranks import data_parallel

_USE_OUR_TRAINER = "use pipeflow.huggingface.Trainer, or the loader's state_dict and load_state_dict"


class Adopter(enum.Enum):
    """A library that has taken a loader over, and would have sharded an ordinary one."""

    LIGHTNING = enum.auto()
    ACCELERATE = enum.auto()


class _Pass:
    """It is chosen at the first `next()`, since Lightning calls `iter` before it sets the epoch.

    Unlike a generator, it does not end at an error.
    """

    def __init__(self, epochs: "Epochs", fixed_epoch: int | None) -> None:
        self._epochs, self._fixed_epoch = epochs, fixed_epoch
        self._iterator: Any = None
        self._first: Any = None  # while it is the only batch that was delivered
        self._exits = contextlib.ExitStack()
        self._end = weakref.finalize(self, self._exits.close)

    def __iter__(self) -> "_Pass":
        return self

    def __len__(self) -> int:
        return len(self._epochs)

    def __next__(self) -> Any:
        self._first = None
        try:
            return self._begin() if self._iterator is None else next(self._iterator)
        except StopIteration:
            self._end()
            raise

    def _begin(self) -> Any:
        self._iterator, resumes = self._epochs.begin(self._fixed_epoch)
        self._exits.enter_context(self._iterator)
        if self._epochs.adopter is Adopter.ACCELERATE:
            self._exits.enter_context(accelerate.announced(self._iterator._is_last))
        batch = next(self._iterator)
        self._first = None if resumes or self._fixed_epoch is not None else batch
        return batch

    def correct_epoch(self, epoch: int) -> None:
        """Where the length is unknown, Lightning takes the first batch before it tells the epoch that it resumes in.

        It has not yet used that batch, so a dict or list can still be given the right content.
        """
        if isinstance(self._first, dict | list) and epoch != self._iterator._epoch:
            self._iterator.set_epoch(epoch)
            right = next(self._iterator)
            self._first.clear()
            self._first.update(right) if isinstance(self._first, dict) else self._first.extend(right)


class Epochs:
    """Trainers rebuild loaders, so all the copies of one share this object."""

    def __init__(self, new_iterator: Callable[..., Any], order_is_known: bool, seeded: bool) -> None:
        self._new_iterator, self._order_is_known, self._seeded = new_iterator, order_is_known, seeded
        self._iterator: Any = None
        self._pass: Callable[[], _Pass | None] | None = None
        self._epoch: int | None = None
        self._loaded: Mapping[str, Any] | None = None
        self.first_epoch = 0  # what `set_epoch(0)` means
        self.adopter: Adopter | None = None
        self._holds_one_batch = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_iterator": None, "_pass": None}

    def _next_pass(self, starts: bool = False) -> Any:
        iterator = self._new_iterator(self.adopter, starts)
        if self._loaded is not None:
            iterator.load_state_dict(self._loaded)
        if self._epoch is not None and (self._loaded is None or self._epoch != self._loaded["epoch"]):
            iterator.set_epoch(self._epoch)
        return iterator

    def one_pass(self, fixed_epoch: int | None = None) -> Iterator[Any]:
        self._pass = weakref.ref(batches := _Pass(self, fixed_epoch))
        return batches

    def begin(self, fixed_epoch: int | None) -> tuple[Any, bool]:
        """The iterator of a pass, and whether it goes on from a state."""
        self._epoch = self._epoch if fixed_epoch is None else fixed_epoch
        self._iterator, resumes = self._next_pass(starts=True), self._loaded is not None
        self._epoch = self._loaded = None
        return self._iterator, resumes

    def set_epoch_again(self, epoch: int) -> None:
        """For `batch_sampler.sampler`. Only Lightning sets the epoch there just after it has set that of `sampler`."""
        if self._epoch == epoch and (batches := self._pass and self._pass()) is not None and self.length() is None:
            self._holds_one_batch = True
            batches.correct_epoch(epoch)
        self.set_epoch(epoch)

    def pass_to_skip_in(self) -> Iterator[Any]:
        """For a loader that `skip_first_batches` has built around this one, to resume."""
        if self.length() is None and self._epoch != 0:
            raise RuntimeError(
                "the loader was rebuilt to skip batches, but its length is unknown, so past the first epoch their "
                f"number does not tell where to resume; {_USE_OUR_TRAINER}"
            )
        seeded = self._seeded or data_parallel.world_size() > 1  # several ranks share a fixed seed
        told = self._loaded is not None or (self._epoch is not None and seeded)
        if self._iterator is None and not (self._order_is_known or told):
            raise RuntimeError(
                "the loader was rebuilt to skip batches, but does not know which order to repeat; give as_dataloader "
                f"a seed and call set_epoch on it first, or {_USE_OUR_TRAINER}"
            )
        return self.one_pass()

    def __len__(self) -> int:
        return len(self._new_iterator(self.adopter))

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
        return dict(self._iterator._state(int(self._holds_one_batch)))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._new_iterator(self.adopter).load_state_dict(state)
        self._loaded, self._epoch = state, None
