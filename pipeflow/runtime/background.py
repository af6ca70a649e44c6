"""Running the earlier part of a plan on another thread."""

import collections
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from pipeflow.columns.chunk import Chunk
from pipeflow.plan.protocol.task import StoppedError
from pipeflow.runtime.run import Run
from pipeflow.runtime.workers.threads import ThreadPool, start_thread

T = TypeVar("T")


def on_new_stack(function: Callable[..., T], *arguments: Any) -> T:
    """Calls a function on a new thread and waits for it. The recursion limit is not ours to raise."""
    result: T = ThreadPool(1).submit(function, *arguments).result()
    return result


def started_together(streams: list[Iterator[Chunk]]) -> list[Iterator[Chunk]]:
    """The same streams, none of them empty, with the first chunk of each already on its way."""
    pool = ThreadPool(len(streams))
    return [itertools.chain(map(Future.result, [pool.submit(next, stream)]), stream) for stream in streams]


def in_background(chunks: Iterator[Chunk], size: int, run: Run, node_id: int) -> Iterator[Chunk]:
    buffer = _Buffer(size)
    start_thread(buffer.fill, chunks)
    try:
        while True:
            started = time.perf_counter()
            item = buffer.pop(run.timeout)
            run.meter.waited(node_id, time.perf_counter() - started)
            if isinstance(item, BaseException):
                raise item
            if item is None:
                return
            yield item
    finally:
        buffer.close()


class _Buffer:
    """Holds chunks until they add up to `size` elements, and after them the end or an error."""

    def __init__(self, size: int) -> None:
        self._size, self._closed = size, False
        self._items: collections.deque[Chunk | BaseException | None] = collections.deque()
        self._changed = threading.Condition()

    def _has_room(self) -> bool:
        return self._closed or sum(len(item) for item in self._items if isinstance(item, Chunk)) < self._size

    def fill(self, chunks: Iterator[Chunk]) -> None:
        item: Chunk | BaseException | None
        while not self._closed:
            try:
                item = next(chunks, None)
            except BaseException as error:
                item = error
            with self._changed:
                self._items.append(item)
                self._changed.notify_all()
                if not isinstance(item, Chunk):
                    return
                self._changed.wait_for(self._has_room)

    def pop(self, timeout: float | None) -> Chunk | BaseException | None:
        with self._changed:
            if not self._changed.wait_for(lambda: self._items or self._closed, timeout):
                raise TimeoutError(f"no result after {timeout} seconds from the steps before prefetch")
            self._changed.notify_all()
            return self._items.popleft() if self._items else StoppedError()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
