"""Readers that each work ahead on a pool, and are drained in order."""

import collections
import dataclasses
import itertools
import time
from collections.abc import Iterator
from concurrent.futures import Executor, wait

from pipeflow.columns.chunk import Chunk
from pipeflow.runtime.run import Run

_SECONDS_AHEAD = 0.04  # a task hands over what it has after this long, so slow storage does not hold early rows back


class ReadAhead:
    """Its first task reads one chunk. Later ones read up to `most_bytes`, as a shuffle takes many chunks at once."""

    def __init__(self, pool: Executor, chunks: Iterator[Chunk], most_bytes: int) -> None:
        self._pool, self._chunks, self._most_bytes = pool, chunks, most_bytes
        self._future = pool.submit(_read_some, chunks, 0)

    def next(self, timeout: float | None) -> "_Read":
        if timeout is not None and not wait([self._future], timeout).done:
            raise TimeoutError(f"no rows after {timeout} seconds of waiting for a file")
        read = self._future.result()
        if not read.ended:
            self._future = self._pool.submit(_read_some, self._chunks, self._most_bytes)
        return read

    def cancel(self) -> None:
        self._future.cancel()


@dataclasses.dataclass
class _Read:
    chunks: collections.deque[Chunk]
    seconds: float = 0
    ended: bool = True
    error: Exception | None = None  # to be raised once the chunks have been delivered


def _read_some(chunks: Iterator[Chunk], room: int) -> _Read:
    read, started = _Read(collections.deque()), time.perf_counter()
    try:
        for chunk in chunks:
            read.chunks.append(chunk)
            if (room := room - chunk.nbytes()) <= 0 or time.perf_counter() - started > _SECONDS_AHEAD:
                read.ended = False
                break
    except Exception as error:
        read.error = error
    read.seconds = time.perf_counter() - started
    return read


def in_order(
    opened: collections.deque[ReadAhead], later: Iterator[ReadAhead], run: Run, node_id: int
) -> Iterator[Chunk]:
    """Once under way it keeps one more reader open, so that the next fragment starts before this one ends."""
    most = len(opened) + 1
    try:
        while opened:
            started = time.perf_counter()
            read = opened[0].next(run.timeout)
            run.meter.waited(node_id, time.perf_counter() - started)
            run.meter.add({(node_id, "busy"): read.seconds})
            if read.ended:
                opened.popleft()
            opened.extend(itertools.islice(later, most - len(opened)))
            while read.chunks:
                yield read.chunks.popleft()
            if read.error:
                raise read.error
    finally:
        for reader in opened:
            reader.cancel()
