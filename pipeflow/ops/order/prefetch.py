"""`prefetch`."""

import collections
import threading
import time
from collections.abc import Iterator

from pipeflow.columns.chunk import START, Chunk, Position
from pipeflow.plan.protocol.node import Context, Flow, Node, Pushdown, RandomAccess
from pipeflow.plan.protocol.placement import Place, Workers
from pipeflow.plan.protocol.task import StoppedError
from pipeflow.runtime.scheduler import force
from pipeflow.runtime.workers.threads import start_thread


class Prefetch(Node):
    one_to_one = count_follows = transparent = True

    def __init__(self, source: Node, size: int) -> None:
        super().__init__("prefetch", source, size=size)
        self.size, self.indexed = size, source.indexed
        self._thread = Workers(1, processes=False)

    def demand(self, context: Context) -> Pushdown:
        return context.hints.unbatched()

    def fragments(self) -> int:
        return self.input.fragments()

    def access(self, context: Context) -> RandomAccess:
        """Later steps choose the rows, so the steps before it move to a thread and stay owed."""
        access = self.input_access(context)
        here = Place.CALLER, Place.NEAR_DATA
        owed = [debt._replace(moved_to=self._thread) if debt.place in here else debt for debt in access.owed]
        return access._replace(owed=tuple(owed))

    def open(self, context: Context, position: Position = START) -> Flow:
        run = context.run
        chunks = force(self.input_flow(context, position), run, pin=run.pin and run.graph.root is self)
        return Flow(run.owning(self._ahead(chunks, context)))

    def _ahead(self, chunks: Iterator[Chunk], context: Context) -> Iterator[Chunk]:
        buffer, run = _Buffer(self.size), context.run
        start_thread(buffer.fill, chunks)
        try:
            while True:
                started = time.perf_counter()
                item = buffer.pop(run.timeout)
                run.meter.waited(context.id_of(self), time.perf_counter() - started)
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
