"""Which rank this process is, and what ranks tell each other."""

import functools
import itertools
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

from pipeflow.columns.chunk import Chunk
from pipeflow.plan.protocol.reader import ChunkReader

_passes = itertools.count()
_CHECK_EVERY = 1.0


def distributed() -> Any:
    """`torch.distributed` if a process group is up, else None."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def size_and_rank() -> tuple[int, int]:
    if group := distributed():
        return group.get_world_size(), group.get_rank()
    size, rank = os.environ.get("WORLD_SIZE", "1"), os.environ.get("RANK", "0")
    if not (size.isdigit() and rank.isdigit() and int(rank) < int(size)) or (size != "1" and "RANK" not in os.environ):
        raise ValueError(
            f"RANK={os.environ.get('RANK')} and WORLD_SIZE={size} name no rank; set both, or pass them to shard"
        )
    return int(size), int(rank)


class Agreement:
    """Compares this pass with the same pass of the other ranks, through the store and without waiting for them."""

    def __init__(self, description: str) -> None:
        group = distributed()
        self._store = group.distributed_c10d._get_default_store()
        key = f"pipeflow/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{next(_passes)}"
        self._alarm, self._checked = f"{key}/differs", time.monotonic()
        first = self._store.compare_set(key, "", description).decode()
        if first != description:
            self._store.set(self._alarm, f"rank {group.get_rank()} has {description}, and another has {first}")
            self.check()

    def check(self) -> None:
        if self._store.check([self._alarm]):
            raise RuntimeError(
                f"the ranks would deal different rows: {self._store.get(self._alarm).decode()}; give every rank the "
                "same seed, epoch and steps"
            )

    def watch(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        """Checks now and then, since the first rank to start had no other to compare with."""
        for chunk in chunks:
            if time.monotonic() - self._checked > _CHECK_EVERY:
                self._checked = time.monotonic()
                self.check()
            yield chunk
        self.check()


@functools.lru_cache(maxsize=1)
def _own_group(world: Any) -> Any:
    """A group other than the model's, so that these messages never fall between its collectives."""
    return distributed().new_group(backend="gloo")


def until_any_rank_ends(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """The ranks agree, chunk by chunk, on how many elements all of them have, and stop together at zero."""
    import torch

    group, reader = distributed(), ChunkReader(chunks)
    while True:
        ready = torch.tensor([reader.ready()], device="cpu")
        group.all_reduce(ready, group.ReduceOp.MIN, _own_group(group.group.WORLD))
        if not ready:
            return
        yield reader.take(int(ready))
