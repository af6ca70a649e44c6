"""What ranks tell each other."""

import collections
import contextlib
import functools
import itertools
import os
import sys
import time
from collections.abc import Iterator
from typing import Any, TypeVar

from pipeflow.columns.chunk import Chunk
from pipeflow.ops.ranks.tail import OTHER_CHOICES
from pipeflow.plan.protocol.reader import ChunkReader

_passes: dict[tuple[int, ...], Iterator[int]] = collections.defaultdict(itertools.count)
T = TypeVar("T")
_CHECK_EVERY = 1.0


def distributed() -> Any:
    """`torch.distributed` if a process group is up, else None."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


Peers = tuple[int, ...]  # the global ranks that run a sharded pass together


class Agreement:
    """Compares this pass with the same pass of its peers, through the store and without waiting for them.

    The store ends with rank 0, which may leave before the others have finished. Then there is nothing more to compare.
    """

    def __init__(self, description: str, peers: Peers) -> None:
        group = distributed()
        self._store, self._errors = group.distributed_c10d._get_default_store(), group.DistError
        key = f"pipeflow/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{hash(peers)}/{next(_passes[peers])}"
        self._alarm, self._checked = f"{key}/differs", time.monotonic()
        with self._unless_store_is_gone():
            first = self._store.compare_set(key, "", description).decode()
            if first != description:
                self._store.set(self._alarm, f"rank {group.get_rank()} has {description}, and another has {first}")
                self.check()

    @contextlib.contextmanager
    def _unless_store_is_gone(self) -> Iterator[None]:
        try:
            yield
        except self._errors:
            self._store = None

    def check(self) -> None:
        with self._unless_store_is_gone():
            if self._store is not None and self._store.check([self._alarm]):
                raise RuntimeError(
                    f"the ranks would deal different rows: {self._store.get(self._alarm).decode()}; give every rank "
                    "the same seed, epoch, data and steps, or if each holds its own rows already, write shard(1, 0)"
                )

    def watch(self, chunks: Iterator[T]) -> Iterator[T]:
        """Checks now and then, since the first rank to start had no other to compare with."""
        for chunk in chunks:
            if time.monotonic() - self._checked > _CHECK_EVERY:
                self._checked = time.monotonic()
                self.check()
            yield chunk
        self.check()


@functools.lru_cache(maxsize=8)
def _own_group(world: Any, peers: Peers) -> Any:
    """A group other than the model's, so that these messages never fall between its collectives."""
    group = distributed()
    return group.new_group(list(peers), backend="gloo", use_local_synchronization=len(peers) < group.get_world_size())


def until_any_rank_ends(chunks: Iterator[Chunk], peers: Peers, must_be_equal: bool) -> Iterator[Chunk]:
    """The ranks agree, chunk by chunk, on how many elements all of them have, and stop together at zero."""
    import torch

    group, reader = distributed(), ChunkReader(chunks)
    while True:
        ready = torch.tensor([reader.ready(), -reader.ready()], device="cpu")
        group.all_reduce(ready, group.ReduceOp.MIN, _own_group(group.group.WORLD, peers))
        fewest, most = ready.abs().tolist()
        if not fewest:
            if most and must_be_equal:
                raise ValueError(
                    f"the source is split by rank into unequal parts, so ranks would hang; {OTHER_CHOICES}"
                )
            return
        yield reader.take(fewest)
