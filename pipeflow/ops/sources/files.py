"""What loaded and streamed file sources share."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from pipeflow.io.files import File
from pipeflow.io.format import Block, Format, Fragment, Wanted
from pipeflow.plan.protocol.memo import Memo
from pipeflow.plan.protocol.node import Context, Node
from pipeflow.plan.protocol.placement import Place, Workers
from pipeflow.runtime.workers.threads import shared_pool

T = TypeVar("T")
_GROUP_BYTES = 2**18


class FileSource(Node):
    def __init__(self, name: str, files: Sequence[File], reader: Format, workers: Workers | None, **arguments: Any):
        super().__init__(name, files=str(files[0]) + (f" and {len(files) - 1} more" if files[1:] else ""), **arguments)
        self.files, self.format, self.workers, self.columns = files, reader, workers, reader.columns
        self.reads_on, self._fragments = workers or Place.SHARED_POOL, Memo()

    def identity(self) -> Any:
        """Files may move, so their sizes stand for them."""
        return self.arguments | {"files": [file.size for file in self.files], "indexed": self.indexed}

    def all_fragments(self) -> list[Fragment]:
        return self._fragments.get(None, lambda: self.format.fragments(self.files))

    def together(self, fragments: Sequence[Fragment], wanted: Wanted) -> tuple[Block, list[int]] | None:
        """One block, and each fragment's rows in it. None if they are unlike, or one is at fault and must be named."""
        try:
            table, counts = self.format.together(fragments, wanted)
        except (ValueError, OSError):
            return None
        return Block(fragments[0].file, None, 0, table), counts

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
