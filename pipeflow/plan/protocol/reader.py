"""Reading a stream of chunks in amounts of one's own choosing."""

import collections
from collections.abc import Callable, Iterator

from pipeflow.columns.chunk import START, Chunk, Position, join
from pipeflow.columns.memory import Array

Weigh = Callable[[Chunk], Array]


class ChunkReader:
    def __init__(self, chunks: Iterator[Chunk], start: Position = START) -> None:
        self._chunks, self._start = chunks, start
        self._ahead: collections.deque[Chunk] = collections.deque()
        self._head: Chunk | None = None
        self._used = 0

    @property
    def position(self) -> Position:
        """Where the next element is."""
        return self._start if self._head is None else self._head.position_after(self._used)

    def look_ahead(self) -> int:
        """Pulls one more chunk, and tells its length. 0 at the end."""
        chunk = next(self._chunks, None)
        self._ahead += [] if chunk is None else [chunk]
        return 0 if chunk is None else len(chunk)

    def ready(self) -> int:
        """How many elements can be taken without joining chunks. 0 at the end."""
        if self._head is None or self._used == len(self._head):
            if not (self._ahead or self.look_ahead()):
                return 0
            self._head, self._used = self._ahead.popleft(), 0
        return len(self._head) - self._used

    def parts(self, count: int, budget: int | None = None, weigh: Weigh = Chunk.element_bytes) -> Iterator[Chunk]:
        """The next `count` elements, or fewer at the end. They stop with the one whose weight uses up a budget."""
        while count and (budget is None or budget > 0) and self.ready() and self._head is not None:
            part = self._head.slice(self._used, self._used + count)
            if budget is not None:
                weights = weigh(part).cumsum()
                part, budget = part.slice(0, int(weights.searchsorted(budget)) + 1), budget - int(weights[-1])
            self._used, count = self._used + len(part), count - len(part)
            yield part

    def take(self, count: int, budget: int | None = None, weigh: Weigh = Chunk.element_bytes) -> Chunk:
        """Those `parts` as one chunk. Some elements must be `ready`."""
        return join(list(self.parts(count, budget, weigh)))


def drop(chunks: Iterator[Chunk], count: int) -> Iterator[Chunk]:
    for chunk in chunks:
        if count < len(chunk):
            yield chunk.slice(count, len(chunk))
            break
        count -= len(chunk)
    yield from chunks


def from_own_position(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """For an operator whose checkpoint is the position of its input: each chunk is made again from where it started."""
    return (chunk.positioned(chunk.position) for chunk in chunks)


def remainder(joined: Chunk, latest: Chunk, start: int) -> Chunk:
    """`joined` from `start` on. Where that lies in `latest`, its last part, the position is the nearer one."""
    offset = start - (len(joined) - len(latest))
    return latest.slice(offset, len(latest)) if offset >= 0 else joined.slice(start, len(joined))
