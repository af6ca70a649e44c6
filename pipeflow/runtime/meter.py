"""Rows and time for each node of a running graph."""

import collections
import threading
import time
from collections.abc import Iterator

from pipeflow.columns.chunk import Chunk


class _Thread(threading.local):
    booked = 0.0  # all the time that this thread has booked to some node


class Meter:
    """Counters by (node id, name). They change once a chunk, never once a row."""

    def __init__(self) -> None:
        self.counts: dict[tuple[int, str], float] = collections.defaultdict(float)
        self._thread = _Thread()

    def add(self, counts: dict[tuple[int, str], float]) -> None:
        for key, amount in counts.items():
            self.counts[key] += amount

    def spent(self, seconds: float) -> None:
        """Marks time as counted, so that the operators that are waiting on this thread do not count it too."""
        self._thread.booked += seconds

    def booked(self) -> float:
        return self._thread.booked

    def waited(self, node_id: int, seconds: float) -> None:
        self.counts[node_id, "waiting"] += seconds
        self.spent(seconds)

    def timed(self, node_id: int, chunks: Iterator[Chunk], counter: str) -> Iterator[Chunk]:
        """Books the time inside an operator, less that of its inputs."""
        thread = self._thread
        while True:
            started = time.perf_counter() - thread.booked
            chunk = next(chunks, None)
            own = time.perf_counter() - thread.booked - started
            thread.booked += own
            self.counts[node_id, "busy"] += own
            if chunk is None:
                return
            self.counts[node_id, counter] += len(chunk)
            yield chunk
