"""Reading a stream of chunks in amounts of one's own choosing."""

from collections.abc import Callable, Iterator

from pipeflow.columns.chunk import START, Chunk, Position, join
from pipeflow.columns.memory import Array


class ChunkReader:
    def __init__(self, chunks: Iterator[Chunk], position: Position | None) -> None:
        self._chunks, self._start = chunks, position or START
        self._head: Chunk | None = None
        self._used = 0

    @property
    def position(self) -> Position:
        """Where the next element is."""
        return self._start if self._head is None else self._head.position_after(self._used)

    def ready(self) -> int:
        """How many elements can be taken without joining chunks. 0 at the end."""
        if self._head is None or self._used == len(self._head):
            chunk = next(self._chunks, None)
            if chunk is None:
                return 0
            self._head, self._used = chunk, 0
        return len(self._head) - self._used

    def peek(self, most: int) -> Chunk:
        """Some of the elements that are `ready`."""
        assert self._head is not None
        return self._head.slice(self._used, self._used + most)

    def take(self, count: int) -> Chunk:
        """The next `count` elements, or fewer at the end. Some must be `ready`."""
        parts = []
        while count and self.ready():
            parts.append(self.peek(count))
            self._used += len(parts[-1])
            count -= len(parts[-1])
        return join(parts)

    def take_block(self, count: int, budget: int, weigh: Callable[[Chunk], Array] = Chunk.element_bytes) -> Chunk:
        """Like `take`, but ends with the element whose weight uses up the budget."""
        parts = []
        while count and budget > 0 and (ready := self.ready()):
            weights = weigh(self.peek(min(count, ready))).cumsum()
            parts.append(self.take(min(len(weights), int(weights.searchsorted(budget)) + 1)))
            count, budget = count - len(parts[-1]), budget - int(weights[-1])
        return join(parts)


def remainder(joined: Chunk, latest: Chunk, start: int) -> Chunk:
    """`joined` from `start` on. Where that lies in `latest`, its last part, the position is the nearer one."""
    offset = start - (len(joined) - len(latest))
    return latest.slice(offset, len(latest)) if offset >= 0 else joined.slice(start, len(joined))
