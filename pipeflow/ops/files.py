"""What loaded and streamed file sources share."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from pipeflow.engine.memo import Memo
from pipeflow.engine.node import Context, Node
from pipeflow.formats.base import Block, Format, Piece, Wanted
from pipeflow.formats.files import File
from pipeflow.workers.choice import Place, Workers
from pipeflow.workers.threads import shared_pool

T = TypeVar("T")
_GROUP_BYTES = 2**18


class FileSource(Node):
    def __init__(self, name: str, files: Sequence[File], reader: Format, workers: Workers | None, **arguments: Any):
        super().__init__(name, files=str(files[0]) + (f" and {len(files) - 1} more" if files[1:] else ""), **arguments)
        self.files, self.format, self.workers, self.columns = files, reader, workers, reader.columns
        self.reads_on, self._pieces = workers or Place.SHARED_POOL, Memo()

    def identity(self) -> Any:
        """Files may move, so their sizes stand for them."""
        return self.arguments | {"files": [file.size for file in self.files], "indexed": self.indexed}

    def all_pieces(self) -> list[Piece]:
        return self._pieces.get(None, lambda: self.format.pieces(self.files))

    def together(self, pieces: Sequence[Piece], wanted: Wanted) -> tuple[Block, list[int]] | None:
        """One block, and each piece's rows in it. None if they are unlike, or one is at fault and must be named."""
        try:
            table, counts = self.format.together(pieces, wanted)
        except (ValueError, OSError):
            return None
        return Block(pieces[0].file, None, 0, table), counts

    def pool(self, context: Context) -> Any:
        return self.workers.pool() if self.workers else context.run.once(shared_pool, shared_pool)


def in_groups(items: Iterable[T], files: Iterable[File]) -> list[list[T]]:
    """Tiny local files go together, since a task and a table for each would cost more than reading it."""
    groups: list[list[T]] = []
    room = 0
    for item, file in zip(items, files, strict=True):
        size = _GROUP_BYTES if file.filesystem or file.codec else max(file.size or 0, _GROUP_BYTES // 256)
        if size < room:
            groups[-1].append(item)
        else:
            groups.append([item])
            room = _GROUP_BYTES
        room -= size
    return groups
