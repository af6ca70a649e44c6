"""File sources: loaded into a table, or streamed piece by piece."""

import collections
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pipeflow.columns.base import Column, offsets_of, spans
from pipeflow.columns.chunk import START, Chunk, Position, new_ids
from pipeflow.columns.from_arrow import from_table
from pipeflow.engine.feed import Feed
from pipeflow.engine.memo import Memo
from pipeflow.engine.node import Context, Flow, Node, drop
from pipeflow.engine.read_ahead import ReadAhead, in_order
from pipeflow.formats.base import Block, Format, Piece, Typer, Wanted
from pipeflow.formats.files import File, FileFormatError, naming
from pipeflow.ops.shuffle import DEFAULT_BYTES
from pipeflow.ops.table import Table
from pipeflow.randomness.keys import scramble
from pipeflow.randomness.permutation import shuffled
from pipeflow.workers.choice import Place, Workers
from pipeflow.workers.threads import shared_pool

_MIXED_PIECES = 8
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

    def pool(self, context: Context) -> Any:
        return self.workers.pool() if self.workers else context.run.once(shared_pool, shared_pool)


def typed(typer: Typer, block: Block) -> pa.Table:
    with naming(block.file):
        return typer(block)


class LoadedFiles(FileSource, Table):
    def table(self, context: Context) -> Mapping[str, Column]:
        """Only the wanted columns are loaded, unless more were loaded before."""
        wanted = context.hints.columns
        loaded = (key[1] for key in list(self.memo.values) if isinstance(key, tuple) and key[0] == "table")
        held = next((names for names in loaded if names is None or (wanted and wanted <= names)), wanted)
        return self.memo.get(("table", held), lambda: self._load(context, held))

    def _load(self, context: Context, wanted: Wanted) -> Mapping[str, Column]:
        pool, pieces = self.pool(context), self.all_pieces()
        groups = [
            pieces[start : start + 1 + len(pieces) // 64] for start in range(0, len(pieces), 1 + len(pieces) // 64)
        ]
        read = pool.map(lambda group: [b for p in group for b in self.format.named_blocks(p, None, wanted)], groups)
        blocks = list(itertools.chain.from_iterable(read))
        tables = list(pool.map(functools.partial(typed, self.format.typer(blocks, wanted)), blocks))
        self._origins = [(block.file, block.first_row) for block in blocks]
        self._starts = offsets_of(np.array([table.num_rows for table in tables], np.int64))
        return from_table(pa.concat_tables(tables, promote_options="default")) if tables else {}

    def locate(self, piece: int, row: int) -> str:
        block = int(np.searchsorted(self._starts, row, "right")) - 1
        file, first_row = self._origins[block]
        return f"row {first_row + row - self._starts[block]} of {file}"


class _Share(NamedTuple):
    """Some rows of a piece, counted in the file."""

    piece: int
    start: int = 0
    stop: int | None = None


class StreamedFiles(FileSource):
    def at_hand(self) -> bool:
        return bool(self._pieces.values)

    def pieces(self) -> int:
        return len(self.all_pieces())

    def locate(self, piece: int, row: int) -> str:
        return f"row {row} of {self.all_pieces()[piece].file}"

    def _shares(self, context: Context) -> list[_Share]:
        """This rank's pieces. They are the same in every epoch, so ranks need not agree on how they are shuffled."""
        pieces, (size, rank, equal) = self.all_pieces(), context.hints.share or (1, 0, False)
        if any(piece.rows is None for piece in pieces):
            return [_Share(number) for number in range(rank, len(pieces), size)]
        whole = [_Share(n, piece.first_row, piece.first_row + (piece.rows or 0)) for n, piece in enumerate(pieces)]
        if not equal:
            return whole[rank::size]
        offsets = offsets_of(np.array([piece.rows for piece in pieces])).tolist()
        each, extra = divmod(offsets[-1], size)
        low, high = (each * ranks + min(ranks, extra) for ranks in (rank, rank + 1))
        return [
            _Share(number, start + max(0, low - before), start + min(after, high) - before)
            for (number, start, _), before, after in zip(whole, offsets, offsets[1:], strict=False)
            if before < high and after > low
        ]

    def length(self, context: Context) -> int | None:
        shares = self._shares(context)
        return None if any(share.stop is None for share in shares) else sum((s.stop or 0) - s.start for s in shares)

    def stream(self, context: Context, anchor: Any) -> Flow:
        return Flow(self._chunks(context, anchor))

    def _chunks(self, context: Context, anchor: Any) -> Iterator[Chunk]:
        shares, hints = self._shares(context), context.hints
        if hints.mix_seed is None or len(shares) < 2:
            yield from self._in_turn(context, shares, (anchor, 0), self.pool(context).size)
            return
        shares = [shares[number] for number in shuffled(len(shares), hints.mix_seed).tolist()]
        count = min(_MIXED_PIECES, len(shares), max(2, hints.mix_rows))
        positions, turn = anchor or ([START] * count, 0)
        feeds = [Feed(self._in_turn(context, shares[lane::count], at, 1), at) for lane, at in enumerate(positions)]
        while any(feed.ready() for feed in feeds):
            feed, anchor = feeds[turn], ([feed.position for feed in feeds], turn)
            turn = (turn + 1) % count
            if feed.ready():
                yield feed.take_block(max(1, hints.mix_rows // count), DEFAULT_BYTES // count).anchored(anchor)

    def _in_turn(self, context: Context, shares: list[_Share], position: Position, ahead: int) -> Iterator[Chunk]:
        """Anchors are (number of the group of shares, offset in its piece)."""
        first, offset = position[0] or (0, None)
        pool, wanted, groups = self.pool(context), context.hints.columns, self._grouped(shares)
        typer = self._pieces.get(("typer", wanted), functools.partial(self._typer, wanted))
        readers = (
            ReadAhead(pool, self._read(context, typer, groups[number], number, offset if number == first else None))
            for number in range(first, len(groups))
        )
        chunks = in_order(
            collections.deque(itertools.islice(readers, ahead)), readers, context.run, context.id_of(self)
        )
        return drop(context.run.owning(chunks), position[1])

    def _typer(self, wanted: Wanted) -> Typer:
        return self.format.typer(self.format.sample(self.all_pieces(), wanted), wanted)

    def _grouped(self, shares: list[_Share]) -> list[list[_Share]]:
        """Tiny local files go together, since a chunk and a task for each would cost more than reading it."""
        groups: list[list[_Share]] = []
        room, pieces = 0, self.all_pieces()
        for share in shares:
            file = pieces[share.piece].file
            size = max(file.size or 0, _GROUP_BYTES // 256) if not (file.filesystem or file.codec) else _GROUP_BYTES
            if size < room:
                groups[-1].append(share)
            else:
                groups.append([share])
                room = _GROUP_BYTES
            room -= size
        return groups

    def _read(self, context: Context, typer: Typer, group: list[_Share], number: int, offset: Any) -> Iterator[Chunk]:
        blocks = ((share, block) for share in group for block in self._blocks(share, offset, context.hints.columns))
        if len(group) == 1:
            for share, block in blocks:
                yield self._chunk(context, typed(typer, block), [(share, block)]).anchored((number, block.offset))
            return
        read: list[tuple[_Share, Block]] = []
        failure = None
        try:
            read.extend(blocks)
            table = typer(read[0][1]._replace(table=pa.concat_tables([block.table for _, block in read])))
            parts: Iterable[tuple[pa.Table, list[tuple[_Share, Block]]]] = [(table, read)]
        except Exception as error:  # the files are unlike, or one is at fault and its own error must name it
            failure = error if isinstance(error, FileFormatError | OSError) else None
            parts = ((typed(typer, block), [(share, block)]) for share, block in read)
        done = 0
        for table, origins in parts:
            yield self._chunk(context, table, origins).anchored((number, None), done)
            done += table.num_rows
        if failure:
            raise failure

    def _blocks(self, share: _Share, offset: Any, wanted: Wanted) -> Iterator[Block]:
        for block in self.format.named_blocks(self.all_pieces()[share.piece], offset, wanted):
            end = block.first_row + block.table.num_rows
            start, stop = max(share.start, block.first_row), min(end, share.stop or end)
            if start < stop:
                whole = stop - start == block.table.num_rows
                yield (
                    block
                    if whole
                    else block._replace(
                        first_row=start, table=block.table[start - block.first_row : stop - block.first_row]
                    )
                )
            if stop < end:
                return

    def _chunk(self, context: Context, table: pa.Table, origins: list[tuple[_Share, Block]]) -> Chunk:
        pieces, firsts, counts = np.array([(s.piece, block.first_row, block.table.num_rows) for s, block in origins]).T
        salts = scramble(pieces, context.seed_for(self, context.salt))
        ids = new_ids(spans(firsts, counts), context.id_of(self), pieces.repeat(counts), salts.repeat(counts))
        with naming(origins[0][1].file):
            return Chunk(from_table(table), ids)
