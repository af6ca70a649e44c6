"""A dataset dressed as a `DataLoader`, for trainers that insist on one.

Trainers take a loader apart and build another from its `dataset`, `batch_sampler` and `collate_fn`. So these parts
work together: the batch sampler gives finished batches, which the other two pass on.
"""

import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from torch.utils.data import BatchSampler, DataLoader, Dataset, IterableDataset, SequentialSampler

from pipeflow.integrations import accelerate
from pipeflow.integrations.loader_epochs import Adopter, Epochs
from pipeflow.ops.ranks import data_parallel


class Facts(NamedTuple):
    """What a loader tells of its dataset."""

    count_rows: Callable[[], int]
    batch_size: int | None
    drop_last: bool
    original: DataLoader[Any] | None  # what `from_dataloader` was given


class _Finished(NamedTuple):
    batch: Any


class _StandIn:
    """It passes for the same part of the user's original loader, if there is one, and shares its attributes."""

    _original: Any = None
    _never_passes_for: tuple[type, ...] = (IterableDataset, BatchSampler)  # trainers would then bypass the others

    def __init__(self, original: Any, **own: Any) -> None:
        vars(self).update(own, _original=original)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        keeps_own = self._original is None or isinstance(self._original, (*self._never_passes_for, types.FunctionType))
        return type(self) if keeps_own else type(self._original)

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (type(self),), vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __getattr__(self, name: str) -> Any:
        if self._original is None or name.startswith("__"):
            raise AttributeError(f"this part of a pipeflow loader has no attribute {name!r}")
        return getattr(self._original, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._original is None:
            raise AttributeError(f"setting {name!r} here would change nothing, since the loader is a pipeflow chain")
        setattr(self._original, name, value)

    def _required(self) -> Any:
        if self._original is None:
            raise TypeError("a pipeflow loader gives only batches; for single rows, use the dataset before batch()")
        return self._original


class _Rows(_StandIn, Dataset[Any]):
    _epochs: Epochs
    _facts: Facts
    _fixed_epoch: int | None

    def __len__(self) -> int:
        return self._facts.count_rows()

    def __getitem__(self, key: Any) -> Any:
        return key if isinstance(key, _Finished) else self._required()[key]

    def __iter__(self) -> Iterator[Any]:
        yield from self._required()

    def set_epoch(self, epoch: int) -> None:
        self._epochs.set_epoch(epoch)


class _Collate(_StandIn):
    def __call__(self, rows: Any) -> Any:
        return rows[0].batch if len(rows) and isinstance(rows[0], _Finished) else self._required()(rows)


class _Sampler(_StandIn):
    _rows: _Rows
    _is_inner: bool

    def set_epoch(self, epoch: int) -> None:
        epochs = self._rows._epochs
        epochs.set_epoch_again(epoch) if self._is_inner else epochs.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        yield from self._required()

    def __len__(self) -> int:
        """About this rank's rows, or 0 if they are unknown: Lightning refuses a sampler with no length."""
        sharers = 1 if self._rows._facts.original is not None else data_parallel.size_and_rank()[0]
        try:
            return -(-len(self._rows if self._original is None else self._original) // sharers)
        except TypeError:
            return 0


class _Batches(_StandIn):
    _never_passes_for = (object,)

    def __init__(self, sampler: Any, batch_size: int | None, drop_last: bool, original: Any = None) -> None:
        """Lightning builds another from the first three, with the sampler that it would have the loader use."""
        own = {"batch_size": batch_size, "drop_last": drop_last}
        super().__init__(original, sampler=sampler, **{name: own[name] for name in own if not hasattr(original, name)})

    def __iter__(self) -> Iterator[list[_Finished]]:
        return ([_Finished(batch)] for batch in self.sampler._rows._epochs.pass_to_skip_in())

    def __len__(self) -> int:
        return len(self.sampler._rows._epochs)

    def set_epoch(self, epoch: int) -> None:
        """Where the length is unknown, `transformers.Trainer` takes every resumed epoch for the first."""
        if (epochs := self.sampler._rows._epochs).length() is not None:
            epochs.set_epoch(epoch)


class Loader(DataLoader[Any]):
    """What `as_dataloader` returns.

    >>> loader = pf.RangeDataset(4).batch(2).as_dataloader()
    >>> isinstance(loader, torch.utils.data.DataLoader), len(loader), len(loader.dataset), loader.batch_size
    (True, 2, 4, 2)
    """

    dataset: _Rows

    @classmethod
    def of(cls, epochs: Epochs, facts: Facts) -> "Loader":
        return cls(_Rows(getattr(facts.original, "dataset", None), _epochs=epochs, _facts=facts, _fixed_epoch=None))

    def __init__(self, dataset: _Rows, batch_sampler: Any = None, **_: Any) -> None:
        """Lightning calls this again, with a `batch_sampler` whose sampler tells what it wants."""
        wanted, facts = getattr(batch_sampler, "sampler", None), dataset._facts
        if type(wanted) is SequentialSampler:  # for `overfit_batches`
            dataset = _Rows(dataset._original, _epochs=dataset._epochs, _facts=facts, _fixed_epoch=0)
        elif not isinstance(wanted, _Sampler | None):
            data_parallel.declare(wanted.num_replicas, wanted.rank)
            dataset._epochs.adopter = Adopter.LIGHTNING
        super().__init__(dataset, batch_size=None, collate_fn=_Collate(getattr(facts.original, "collate_fn", None)))
        original = getattr(facts.original, "sampler", None)
        sampler, inner = (_Sampler(original, _rows=dataset, _is_inner=is_inner) for is_inner in (False, True))
        batches = _Batches(inner, facts.batch_size, facts.drop_last, getattr(facts.original, "batch_sampler", None))
        # DataLoader refuses plain assignments to these.
        vars(self).update(
            sampler=sampler, batch_sampler=batches, batch_size=facts.batch_size, drop_last=facts.drop_last
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "collate_fn" and "collate_fn" in vars(self):
            raise ValueError("collate_fn cannot be replaced here; set it before from_dataloader, or give it to batch()")
        super().__setattr__(name, value)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """`Accelerator.prepare` asks this, and would otherwise rebuild the loader and shard it again."""
        if accelerate.is_in_use():
            self.dataset._epochs.adopter = Adopter.ACCELERATE
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, value: bool) -> None:
        pass

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return self.dataset._epochs.one_pass(self.dataset._fixed_epoch)

    def __len__(self) -> int:
        return len(self.dataset._epochs)

    @property
    def total_batch_size(self) -> int | None:
        """Over all ranks, as on a loader that Accelerate has built."""
        return self.batch_size and self.batch_size * data_parallel.size_and_rank()[0]

    def set_epoch(self, epoch: int) -> None:
        """The epoch of the next pass."""
        self.dataset._epochs.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position of the latest pass."""
        return self.dataset._epochs.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass goes on from this state, unless `set_epoch` then names another epoch."""
        self.dataset._epochs.load_state_dict(state)
