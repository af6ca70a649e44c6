"""The regions of a worker's shared file. A large result stays in its slot until no view of it is left."""

import itertools
import weakref
from typing import Any

import numpy as np

from pipeflow.runtime.workers import shared_memory

IN_FLIGHT = 2  # tasks that one worker holds at most
_SLOT_SIZE = 2**40  # the file is sparse, so only the bytes that are written take memory
_MOST_LENT = 6
_WORTH_LENDING = 2**20


def start_of(slot: int) -> int:
    return slot * _SLOT_SIZE


class Slots:
    """The first few take turns for tasks, and the others hold replies. Those last used are taken first, being warm."""

    def __init__(self) -> None:
        self._tasks_sent = 0
        self._free: list[int] = []
        self._unused = itertools.count(IN_FLIGHT)
        self._lent: set[int] = set()
        self._mapped: dict[int, Any] = {}

    def for_a_task(self) -> tuple[int, int]:
        """The slots of the task and of its reply."""
        self._tasks_sent += 1
        return self._tasks_sent % IN_FLIGHT, self._free.pop() if self._free else next(self._unused)

    def lend(self, file: int, slot: int, sizes: list[int]) -> list[Any] | None:
        """Views of the reply's buffers, or None if they are to be copied, as when the user keeps many batches."""
        *starts, end = shared_memory.starts_of(sizes)
        if end < _WORTH_LENDING or len(self._lent) >= _MOST_LENT:
            return None
        if len(self._mapped.get(slot, ())) < end:
            if (mapped := shared_memory.map_shared(file, start_of(slot), end * 2)) is None:
                return None
            self._mapped[slot] = mapped
        lease = np.frombuffer(self._mapped[slot], np.uint8, end)
        self._lent.add(slot)
        weakref.finalize(lease, self._take_back, slot).atexit = False
        return [lease[start : start + size] for start, size in zip(starts, sizes, strict=True)]

    def reply_was_read(self, slot: int) -> None:
        """Call it while the reply's buffers are still held."""
        if slot not in self._lent:
            self._free.append(slot)

    def _take_back(self, slot: int) -> None:
        self._lent.discard(slot)
        self._free.append(slot)
