"""What loaded and streamed file sources share: their fragments, and how groups of those are read."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pipeflow.io.files import File
from pipeflow.io.format import Block, Format, Fragment, Wanted
from pipeflow.plan.protocol.memo import Memo
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.placement import Place, Workers

_GROUP_BYTES = 2**18


class Share(NamedTuple):
    """Some rows of a fragment, counted in its file. `rows` is None for all, however many they are."""

    fragment: int
    start: int
    rows: int | None


class FileSource(Node):
    def __init__(self, name: str, files: Sequence[File], reader: Format, workers: Workers | None, **arguments: Any):
        super().__init__(name, files=str(files[0]) + (f" and {len(files) - 1} more" if files[1:] else ""), **arguments)
        self.files, self.format, self.workers, self.columns = files, reader, workers, reader.columns
        self.runs_on, self.memo = workers or Place.SHARED_POOL, Memo()

    def identity(self) -> Any:
        """Files may move, so their sizes stand for them."""
        return self.arguments | {"files": [file.size for file in self.files], "indexed": self.indexed}

    def calls_user(self) -> bool:
        return not type(self.format).__module__.startswith("pipeflow.")

    def version(self) -> Any:
        """A file that has been loaded is not read again."""
        stamps = [] if self.indexed else [file.stamp() for file in self.files]
        return None if None in stamps else stamps

    def fragments(self) -> list[Fragment]:
        return self.memo.get("fragments", lambda: self.format.fragments(self.files))

    def whole_shares(self) -> list[Share]:
        return [Share(number, fragment.first_row, fragment.rows) for number, fragment in enumerate(self.fragments())]

    def in_groups(self, shares: Sequence[Share]) -> list[list[Share]]:
        """Tiny local files go together, since a task and a table for each would cost more than reading it."""
        groups: list[list[Share]] = []
        room, fragments = 0, self.fragments()
        for share in shares:
            file = fragments[share.fragment].file
            size = _GROUP_BYTES if file.filesystem or file.codec else max(file.size or 0, _GROUP_BYTES // 256)
            if size >= room:
                groups.append([])
                room = _GROUP_BYTES
            groups[-1].append(share)
            room -= size
        return groups

    def read_together(self, group: list[Share], wanted: Wanted) -> tuple[Block, list[Share]] | None:
        """One block, and whose rows it holds. None if the fragments are unlike, or one is at fault."""
        fragments = [self.fragments()[share.fragment] for share in group]
        if len(group) < 2 or any(share.rows != own.rows for share, own in zip(group, fragments, strict=True)):
            return None
        try:
            table, counts = self.format.together(fragments, wanted)
        except (ValueError, OSError):
            return None
        origins = [Share(share.fragment, share.start, count) for share, count in zip(group, counts, strict=True)]
        return Block(fragments[0].file, None, 0, table), origins

    def read_apart(self, group: list[Share], offset: Any, wanted: Wanted) -> Iterator[tuple[Block, list[Share]]]:
        for share in group:
            for block in self.format.named_blocks(self.fragments()[share.fragment], offset, wanted):
                end = block.first_row + block.table.num_rows
                start, stop = max(share.start, block.first_row), end if share.rows is None else share.start + share.rows
                table = block.table.slice(start - block.first_row, max(0, min(stop, end) - start))
                yield block._replace(first_row=start, table=table), [Share(share.fragment, start, table.num_rows)]
                if stop < end:
                    break
