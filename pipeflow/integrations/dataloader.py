"""A dataset dressed as a `DataLoader`, for trainers that insist on one."""

import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch.utils.data import DataLoader, IterableDataset


class _Epochs(IterableDataset[Any]):
    """Trainers add no sampler to an iterable dataset. Some rebuild the loader around it, so it holds all the state."""

    def __init__(self, new_iterator: Callable[[], Any], order_is_known: bool, seeded: bool) -> None:
        self._new_iterator, self._order_is_known, self._seeded = new_iterator, order_is_known, seeded
        self._iterator: Any = None
        self._epoch: int | None = None
        self._loaded: Mapping[str, Any] | None = None
        self._under_lightning = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_iterator": None}

    def _next_pass(self) -> Any:
        iterator = self._new_iterator()
        if self._loaded is not None:
            iterator.load_state_dict(self._loaded)
        if self._epoch is not None and (self._loaded is None or self._epoch != self._loaded["epoch"]):
            iterator.set_epoch(self._epoch)
        return iterator

    def __iter__(self) -> Iterator[Any]:
        """Only a loader that was rebuilt around it comes here, as `skip_first_batches` does to resume."""
        told = self._loaded is not None or (self._epoch is not None and self._seeded)
        if self._iterator is None and not (self._order_is_known or told):
            raise RuntimeError(
                "the loader was rebuilt to resume, but does not know which order to repeat: give as_dataloader a seed, "
                "and call set_epoch on it first, as in the recipe for Trainer in docs/ranks.md"
            )
        return self.one_pass()

    def one_pass(self) -> Iterator[Any]:
        """The pass is chosen at the first `next()`: Lightning calls `iter` before it sets the epoch."""
        self._iterator = iterator = self._next_pass()
        self._epoch = self._loaded = None
        with iterator:
            yield from iterator

    def __len__(self) -> int:
        return len(self._new_iterator())

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def set_epoch_for_lightning(self, epoch: int) -> None:
        self._epoch, self._under_lightning = epoch, True

    def state_dict(self) -> dict[str, Any]:
        """Where the length is unknown, Lightning holds one batch that it has not yet trained on."""
        if self._iterator is None or self._loaded is not None:
            return dict(self._next_pass().state_dict())
        return dict(self._iterator._state(int(self._under_lightning and not self._has_length())))

    def _has_length(self) -> bool:
        try:
            len(self)
        except TypeError:
            return False
        return True

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._new_iterator().load_state_dict(state)
        self._loaded, self._epoch = state, None


class _EpochSetter:
    """Training loops look for `set_epoch` on the sampler."""

    def __init__(self, set_epoch: Callable[[int], None]) -> None:
        self.set_epoch = set_epoch

    def __iter__(self) -> Iterator[None]:
        return iter(lambda: None, 0)


class Loader(DataLoader[Any]):
    """What `as_dataloader` returns.

    >>> loader = pf.RangeDataset(4).batch(2).as_dataloader()
    >>> isinstance(loader, torch.utils.data.DataLoader), len(loader)
    (True, 2)
    """

    _is_accelerate_prepared = True  # or else `Accelerator.prepare` would rebuild it and shard it again
    dataset: _Epochs

    def __init__(self, new_iterator: Callable[[], Any], order_is_known: bool, seeded: bool) -> None:
        super().__init__(_Epochs(new_iterator, order_is_known, seeded), batch_size=None)
        # DataLoader refuses plain assignments. Only Lightning also sets the epoch of `batch_sampler.sampler`.
        vars(self)["sampler"] = _EpochSetter(self.dataset.set_epoch)
        vars(self)["batch_sampler"] = types.SimpleNamespace(sampler=_EpochSetter(self.dataset.set_epoch_for_lightning))

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return self.dataset.one_pass()

    def __len__(self) -> int:
        return len(self.dataset)

    def set_epoch(self, epoch: int) -> None:
        """The epoch of the next pass."""
        self.dataset.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position of the latest pass."""
        return self.dataset.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass goes on from this state, unless `set_epoch` then names another epoch."""
        self.dataset.load_state_dict(state)
