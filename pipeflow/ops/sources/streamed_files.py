"""File sources that are streamed, fragment by fragment."""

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
from pipeflow.io.files import naming
from pipeflow.io.format import Block, SchemaCaster, Wanted
from pipeflow.ops.order.shuffle import DEFAULT_BYTES
from pipeflow.ops.sources.files import FileSource, in_groups
from pipeflow.plan.protocol.node import Context, Flow, drop
from pipeflow.plan.protocol.reader import ChunkReader
from pipeflow.randomness.keys import scramble
from pipeflow.randomness.permutation import shuffled
from pipeflow.runtime.read_ahead import ReadAhead, in_order

_MIXED_PIECES = 8
_BYTES_AHEAD = 2**24

Origin = tuple[int, int, int]  # of some rows: their fragment, the first one's number in its file, and their count


class _Share(NamedTuple):
    """Some rows of a fragment, counted in the file."""

    fragment: int
    start: int = 0
    rows: int | None = None


class StreamedFiles(FileSource):
    def at_hand(self) -> bool:
        return bool(self._fragments.values)

    def fragments(self) -> int:
        return len(self.all_fragments())

    def locate(self, fragment: int, row: int) -> str:
        return f"row {row} of {self.all_fragments()[fragment].file}"

    def _shares(self, context: Context) -> list[_Share]:
        """This rank's fragments. They are the same in every epoch, so ranks need not agree on how they are shuffled."""
        share = context.hints.share or (1, 0, False)
        return self._fragments.get(share, lambda: self._divided(*share))

    def _divided(self, size: int, rank: int, equal: bool) -> list[_Share]:
        fragments = self.all_fragments()
        if any(fragment.rows is None for fragment in fragments):
            return [_Share(number) for number in range(rank, len(fragments), size)]
        whole = [_Share(n, fragment.first_row, fragment.rows) for n, fragment in enumerate(fragments)]
        if not equal:
            return whole[rank::size]
        offsets = offsets_of(np.array([fragment.rows for fragment in fragments])).tolist()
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

    def stream(self, context: Context, checkpoint: Any) -> Flow:
        return Flow(self._chunks(context, checkpoint))

    def _chunks(self, context: Context, checkpoint: Any) -> Iterator[Chunk]:
        shares, hints = self._shares(context), context.hints
        if hints.mix_seed is None or len(shares) < 2:
            yield from self._in_turn(context, shares, (checkpoint, 0), 1)
            return
        shares = [shares[number] for number in shuffled(len(shares), hints.mix_seed).tolist()]
        count = min(_MIXED_PIECES, len(shares), max(2, hints.mix_rows))
        positions, turn = checkpoint or ([START] * count, 0)
        readers = [
            ChunkReader(self._in_turn(context, shares[lane::count], at, count), at) for lane, at in enumerate(positions)
        ]
        while any(reader.ready() for reader in readers):
            reader, checkpoint = readers[turn], ([reader.position for reader in readers], turn)
            turn = (turn + 1) % count
            if reader.ready():
                yield reader.take_block(max(1, hints.mix_rows // count), DEFAULT_BYTES // count).positioned(checkpoint)

    def _in_turn(self, context: Context, shares: list[_Share], position: Position, lanes: int) -> Iterator[Chunk]:
        """Anchors are (number of the group of shares, offset in its fragment). `lanes` such cursors share the pool."""
        first, offset = position[0] or (0, None)
        pool, wanted, fragments = self.pool(context), context.hints.columns, self.all_fragments()
        groups = in_groups(shares, (fragments[share.fragment].file for share in shares))
        caster = self._fragments.get(("caster", wanted), functools.partial(self._caster, wanted))
        room, ahead = _BYTES_AHEAD // lanes, pool.size if lanes == 1 else 1
        readers = (
            ReadAhead(
                pool, self._read(context, caster, groups[number], number, offset if number == first else None), room
            )
            for number in range(first, len(groups))
        )
        chunks = in_order(
            collections.deque(itertools.islice(readers, ahead)), readers, context.run, context.id_of(self)
        )
        return drop(context.run.owning(chunks), position[1])

    def _caster(self, wanted: Wanted) -> SchemaCaster:
        return self.format.caster(self.format.sample(self.all_fragments(), wanted), wanted)

    def _read(
        self, context: Context, caster: SchemaCaster, group: list[_Share], number: int, offset: Any
    ) -> Iterator[Chunk]:
        if len(group) > 1 and (chunk := self._read_together(context, caster, group)):
            yield chunk.positioned((number, None))
            return
        done = 0
        for share in group:
            for block in self._blocks(share, offset, context.hints.columns):
                chunk = self._chunk(context, caster, block, [(share.fragment, block.first_row, block.table.num_rows)])
                yield (
                    chunk.positioned((number, None), done)
                    if len(group) > 1
                    else chunk.positioned((number, block.offset))
                )
                done += len(chunk)

    def _read_together(self, context: Context, caster: SchemaCaster, group: list[_Share]) -> Chunk | None:
        every_fragment = self.all_fragments()
        fragments = [every_fragment[share.fragment] for share in group]
        cut = any(share.rows != fragment.rows for share, fragment in zip(group, fragments, strict=True))
        if not cut and (joined := self.together(fragments, context.hints.columns)):
            origins = [(share.fragment, share.start, count) for share, count in zip(group, joined[1], strict=True)]
            with contextlib.suppress(ValueError):  # it might name the wrong file
                return self._chunk(context, caster, joined[0], origins)
        return None

    def _blocks(self, share: _Share, offset: Any, wanted: Wanted) -> Iterator[Block]:
        for block in self.format.named_blocks(self.all_fragments()[share.fragment], offset, wanted):
            end = block.first_row + block.table.num_rows
            start = max(share.start, block.first_row)
            stop = end if share.rows is None else min(end, share.start + share.rows)
            if start < stop:
                yield block._replace(first_row=start, table=block.table.slice(start - block.first_row, stop - start))
            if stop < end:
                return

    def _chunk(self, context: Context, caster: SchemaCaster, block: Block, origins: list[Origin]) -> Chunk:
        fragments, firsts, counts = np.array(origins).T
        salts = scramble(fragments, context.seed_for(self, context.salt))
        ids = new_ids(spans(firsts, counts), context.id_of(self), fragments.repeat(counts), salts.repeat(counts))
        with naming(block.file):
            return Chunk(from_table(caster(block)), ids)
