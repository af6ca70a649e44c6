"""A dataset dressed as a `DataLoader`, for trainers that insist on one."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from pipeflow.api.epochs import Passes, required_length
from pipeflow.api.iterator import DatasetIterator
from pipeflow.api.options import Options
from pipeflow.ops.ranks.shard import shard
from pipeflow.plan.protocol.node import Graph, Node


class _Epochs(IterableDataset[Any]):
    """Trainers add no sampler to an iterable dataset. Some rebuild the loader around it, so it holds all the state."""

    def __init__(self, node: Node, passes: Passes, tuples: bool, options: Options) -> None:
        self._node, self._passes, self._tuples, self._options = node, passes, tuples, options
        self._iterator: DatasetIterator[Any] | None = None
        self._epoch: int | None = None
        self._loaded: Mapping[str, Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_iterator": None}

    def _new_iterator(self) -> DatasetIterator[Any]:
        return DatasetIterator(self._node, self._passes, self._tuples, 1, self._options)

    def _next_pass(self) -> DatasetIterator[Any]:
        iterator = self._new_iterator()
        if self._loaded is not None:
            iterator.load_state_dict(self._loaded)
        if self._epoch is not None and (self._loaded is None or self._epoch != self._loaded["epoch"]):
            iterator.set_epoch(self._epoch)
        return iterator

    def __iter__(self) -> Iterator[Any]:
        """Only a loader that was rebuilt around it comes here, as `skip_first_batches` does to resume."""
        told = self._loaded is not None or (self._epoch is not None and self._options.seed is not None)
        if self._node.reshuffled and self._iterator is None and not told:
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
        return required_length(self._passes, self._node)

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def state_dict(self, for_lightning: bool) -> dict[str, Any]:
        """Where the length is unknown, Lightning holds one batch that it has not yet trained on."""
        if self._iterator is None or self._loaded is not None:
            return self._next_pass().state_dict()
        return self._iterator._state(int(for_lightning and self._passes.length(self._node) is None))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._new_iterator().load_state_dict(state)
        self._loaded, self._epoch = state, None


class _EpochSetter:
    """Lightning looks for `set_epoch` on the sampler."""

    def __init__(self, epochs: _Epochs) -> None:
        self.set_epoch = epochs.set_epoch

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

    def __init__(self, node: Node, passes: Passes, tuples: bool, options: Options) -> None:
        if not any(earlier.sharded for earlier in Graph(node).nodes):
            node = shard(node, None, None, "spread", implied=True)
        super().__init__(_Epochs(node, passes, tuples, options), batch_size=None)
        vars(self)["sampler"] = _EpochSetter(self.dataset)  # DataLoader refuses a plain assignment

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return self.dataset.one_pass()

    def __len__(self) -> int:
        return len(self.dataset)

    def set_epoch(self, epoch: int) -> None:
        """The epoch of the next pass."""
        self.dataset.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position of the latest pass."""
        caller = sys._getframe(1).f_globals.get("__name__", "")
        return self.dataset.state_dict(for_lightning=caller.endswith("utilities.combined_loader"))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass goes on from this state, unless `set_epoch` then names another epoch."""
        self.dataset.load_state_dict(state)
