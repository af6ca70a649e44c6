"""File sources that are streamed, piece by piece."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pipeflow.columns.base import offsets_of, spans
from pipeflow.columns.chunk import START, Chunk, Position, new_ids
from pipeflow.columns.from_arrow import from_table
from pipeflow.engine.feed import Feed
from pipeflow.engine.node import Context, Flow, drop
from pipeflow.engine.read_ahead import ReadAhead, in_order
from pipeflow.formats.base import Block, Typer, Wanted
from pipeflow.formats.files import naming
from pipeflow.ops.files import FileSource, in_groups
from pipeflow.ops.shuffle import DEFAULT_BYTES
from pipeflow.randomness.keys import scramble
from pipeflow.randomness.permutation import shuffled

_MIXED_PIECES = 8
_BYTES_AHEAD = 2**24

Origin = tuple[int, int, int]  # of some rows: their piece, the first one's number in its file, and their count


class _Share(NamedTuple):
    """Some rows of a piece, counted in the file."""

    piece: int
    start: int = 0
    rows: int | None = None


class StreamedFiles(FileSource):
    def at_hand(self) -> bool:
        return bool(self._pieces.values)

    def pieces(self) -> int:
        return len(self.all_pieces())

    def locate(self, piece: int, row: int) -> str:
        return f"row {row} of {self.all_pieces()[piece].file}"

    def _shares(self, context: Context) -> list[_Share]:
        """This rank's pieces. They are the same in every epoch, so ranks need not agree on how they are shuffled."""
        share = context.hints.share or (1, 0, False)
        return self._pieces.get(share, lambda: self._divided(*share))

    def _divided(self, size: int, rank: int, equal: bool) -> list[_Share]:
        pieces = self.all_pieces()
        if any(piece.rows is None for piece in pieces):
            return [_Share(number) for number in range(rank, len(pieces), size)]
        whole = [_Share(n, piece.first_row, piece.rows) for n, piece in enumerate(pieces)]
        if not equal:
            return whole[rank::size]
        offsets = offsets_of(np.array([piece.rows for piece in pieces])).tolist()
        each, extra = divmod(offsets[-1], size)
        low, high = (each * ranks + min(ranks, extra) for ranks in (rank, rank + 1))
        return [
            _Share(number, start + max(0, low - before), min(after, high) - max(before, low))
            for (number, start, _), before, after in zip(whole, offsets, offsets[1:], strict=False)
            if before < high and after > low
        ]

    def length(self, context: Context) -> int | None:
        shares = self._shares(context)
        return None if any(share.rows is None for share in shares) else sum(share.rows or 0 for share in shares)

    def stream(self, context: Context, anchor: Any) -> Flow:
        return Flow(self._chunks(context, anchor))

    def _chunks(self, context: Context, anchor: Any) -> Iterator[Chunk]:
        shares, hints = self._shares(context), context.hints
        if hints.mix_seed is None or len(shares) < 2:
            yield from self._in_turn(context, shares, (anchor, 0), 1)
            return
        shares = [shares[number] for number in shuffled(len(shares), hints.mix_seed).tolist()]
        count = min(_MIXED_PIECES, len(shares), max(2, hints.mix_rows))
        positions, turn = anchor or ([START] * count, 0)
        feeds = [Feed(self._in_turn(context, shares[lane::count], at, count), at) for lane, at in enumerate(positions)]
        while any(feed.ready() for feed in feeds):
            feed, anchor = feeds[turn], ([feed.position for feed in feeds], turn)
            turn = (turn + 1) % count
            if feed.ready():
                yield feed.take_block(max(1, hints.mix_rows // count), DEFAULT_BYTES // count).anchored(anchor)

    def _in_turn(self, context: Context, shares: list[_Share], position: Position, lanes: int) -> Iterator[Chunk]:
        """Anchors are (number of the group of shares, offset in its piece). `lanes` such cursors share the pool."""
        first, offset = position[0] or (0, None)
        pool, wanted, pieces = self.pool(context), context.hints.columns, self.all_pieces()
        groups = in_groups(shares, (pieces[share.piece].file for share in shares))
        typer = self._pieces.get(("typer", wanted), functools.partial(self._typer, wanted))
        room, ahead = _BYTES_AHEAD // lanes, pool.size if lanes == 1 else 1
        readers = (
            ReadAhead(
                pool, self._read(context, typer, groups[number], number, offset if number == first else None), room
            )
            for number in range(first, len(groups))
        )
        chunks = in_order(
            collections.deque(itertools.islice(readers, ahead)), readers, context.run, context.id_of(self)
        )
        return drop(context.run.owning(chunks), position[1])

    def _typer(self, wanted: Wanted) -> Typer:
        return self.format.typer(self.format.sample(self.all_pieces(), wanted), wanted)

    def _read(self, context: Context, typer: Typer, group: list[_Share], number: int, offset: Any) -> Iterator[Chunk]:
        if len(group) > 1 and (chunk := self._read_together(context, typer, group)):
            yield chunk.anchored((number, None))
            return
        done = 0
        for share in group:
            for block in self._blocks(share, offset, context.hints.columns):
                chunk = self._chunk(context, typer, block, [(share.piece, block.first_row, block.table.num_rows)])
                yield chunk.anchored((number, None), done) if len(group) > 1 else chunk.anchored((number, block.offset))
                done += len(chunk)

    def _read_together(self, context: Context, typer: Typer, group: list[_Share]) -> Chunk | None:
        every_piece = self.all_pieces()
        pieces = [every_piece[share.piece] for share in group]
        cut = any(share.rows != piece.rows for share, piece in zip(group, pieces, strict=True))
        if not cut and (joined := self.together(pieces, context.hints.columns)):
            origins = [(share.piece, share.start, count) for share, count in zip(group, joined[1], strict=True)]
            with contextlib.suppress(ValueError):  # it might name the wrong file
                return self._chunk(context, typer, joined[0], origins)
        return None

    def _blocks(self, share: _Share, offset: Any, wanted: Wanted) -> Iterator[Block]:
        for block in self.format.named_blocks(self.all_pieces()[share.piece], offset, wanted):
            end = block.first_row + block.table.num_rows
            start = max(share.start, block.first_row)
            stop = end if share.rows is None else min(end, share.start + share.rows)
            if start < stop:
                yield block._replace(first_row=start, table=block.table.slice(start - block.first_row, stop - start))
            if stop < end:
                return

    def _chunk(self, context: Context, typer: Typer, block: Block, origins: list[Origin]) -> Chunk:
        pieces, firsts, counts = np.array(origins).T
        salts = scramble(pieces, context.seed_for(self, context.salt))
        ids = new_ids(spans(firsts, counts), context.id_of(self), pieces.repeat(counts), salts.repeat(counts))
        with naming(block.file):
            return Chunk(from_table(typer(block)), ids)
