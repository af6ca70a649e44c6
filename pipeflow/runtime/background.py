"""Running the earlier part of a plan on another thread."""

import collections
import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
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


def in_background(
    items: Iterator[T], share: Callable[[T], float], run: Run, node_id: int | None = None, first: Sequence[T] = ()
) -> Iterator[T]:
    """`first`, and then the items, which are made ahead until their `share`s of the room add up to 1."""
    buffer = _Buffer(share)
    start_thread(buffer.fill, items)
    try:
        yield from first
        del first
        while True:
            started = time.perf_counter()
            item = buffer.pop(None if node_id is None else run.timeout)  # without a `prefetch`, workers have their own
            if node_id is not None:
                run.meter.waited(node_id, time.perf_counter() - started)
            if isinstance(item, BaseException):
                raise item
            if item is None:
                return
            yield item
    finally:
        buffer.close()


class _Buffer:
    """Holds items until it is full, and after them the end or an error."""

    def __init__(self, share: Callable[[Any], float]) -> None:
        self._share, self._used, self._closed = share, 0.0, False
        self._items: collections.deque[tuple[Any, float]] = collections.deque()
        self._changed = threading.Condition()

    def _has_room(self) -> bool:
        return self._closed or self._used < 1 - 1e-9  # the shares are rounded

    def fill(self, items: Iterator[Any]) -> None:
        while not self._closed:
            try:
                item = next(items, None)
                share = 0.0 if item is None else self._share(item)
            except BaseException as error:
                item, share = error, 0.0
            with self._changed:
                self._items.append((item, share))
                self._used += share
                self._changed.notify_all()
                if item is None or isinstance(item, BaseException):
                    return
                del item
                self._changed.wait_for(self._has_room)

    def pop(self, timeout: float | None) -> Any:
        with self._changed:
            if not self._changed.wait_for(lambda: self._items or self._closed, timeout):
                raise TimeoutError(f"no result after {timeout} seconds from the steps before prefetch")
            item, share = self._items.popleft() if self._items else (StoppedError(), 0)
            self._used -= share
            self._changed.notify_all()
            return item

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
