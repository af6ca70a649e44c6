"""Readers that each work one chunk ahead on a pool, and are drained in order."""

import collections
import itertools
import time
from collections.abc import Iterator
from concurrent.futures import Executor, wait

from pipeflow.columns.chunk import Chunk
from pipeflow.engine.run import Run


class ReadAhead:
    def __init__(self, pool: Executor, chunks: Iterator[Chunk]) -> None:
        self._pool, self._chunks = pool, chunks
        self._future = pool.submit(_timed_next, chunks)

    def next(self, timeout: float | None) -> tuple[Chunk | None, float]:
        """The chunk, or None at the end, and how long it took to read."""
        if timeout is not None and not wait([self._future], timeout).done:
            raise TimeoutError(f"no rows after {timeout} seconds of waiting for a file")
        chunk, seconds = self._future.result()
        if chunk is not None:
            self._future = self._pool.submit(_timed_next, self._chunks)
        return chunk, seconds

    def cancel(self) -> None:
        self._future.cancel()


def _timed_next(chunks: Iterator[Chunk]) -> tuple[Chunk | None, float]:
    started = time.perf_counter()
    return next(chunks, None), time.perf_counter() - started


def in_order(
    opened: collections.deque[ReadAhead], later: Iterator[ReadAhead], run: Run, node_id: int
) -> Iterator[Chunk]:
    """Once under way it keeps one more reader open, so that the next piece starts before this one ends."""
    most = len(opened) + 1
    try:
        while opened:
            started = time.perf_counter()
            chunk, busy = opened[0].next(run.timeout)
            run.meter.waited(node_id, time.perf_counter() - started)
            run.meter.add({(node_id, "busy"): busy})
            if chunk is None:
                opened.popleft()
            opened.extend(itertools.islice(later, most - len(opened)))
            if chunk is not None:
                yield chunk
    finally:
        for reader in opened:
            reader.cancel()
