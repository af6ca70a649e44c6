"""File sources that are streamed, fragment by fragment."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pipeflow.columns.base import offsets_of, spans
from pipeflow.columns.chunk import START, Chunk, Position, new_ids
from pipeflow.columns.from_arrow import from_table
from pipeflow.columns.memory import Array
from pipeflow.io.files import naming
from pipeflow.io.format import Block, SchemaCaster, Wanted
from pipeflow.ops.order import shuffle
from pipeflow.ops.sources.files import FileSource, Share
from pipeflow.plan.protocol.context import Context
from pipeflow.plan.protocol.node import restored
from pipeflow.plan.protocol.reader import ChunkReader, drop
from pipeflow.plan.protocol.request import Request
from pipeflow.randomness.keys import scramble
from pipeflow.randomness.permutation import shuffled

_INTERLEAVED = 8  # fragments that take turns before a shuffle
TURN_BYTES = 2**21  # under a default buffer, so that several feed it even if later steps make the rows far larger


class _InOrder(NamedTuple):
    group: int = 0
    offset: Any = None  # of a block, as the format defines it


class _Interleaved(NamedTuple):
    positions: list[Position] = []  # noqa: RUF012
    turn: int = 0


class StreamedFiles(FileSource):
    Checkpoint = tuple  # `_Interleaved` if a shuffle follows, else `_InOrder`

    @property
    def file_stream(self) -> "StreamedFiles":
        return self

    def at_hand(self) -> bool:
        return bool(self.memo.values)

    def locate(self, fragment: int, row: int) -> str:
        return f"row {row} of {self.fragments()[fragment].file}"

    def _shares(self, context: Context) -> list[Share]:
        """This rank's. They are the same in every epoch, so ranks need not agree on how they are shuffled."""
        shard = context.request.shard
        key = (1, 0, False) if shard is None else (*shard.size_and_rank(context.as_rank), shard.spreads)
        return self.memo.get(key, lambda: _divided(self.whole_shares(), *key))

    def length(self, context: Context) -> int | None:
        shares = self._shares(context)
        return None if any(share.rows is None for share in shares) else sum(share.rows or 0 for share in shares)

    def stream(self, context: Context, checkpoint: Any) -> Iterator[Chunk]:
        shares = self._shares(context)
        if context.request.shuffle is None or len(shares) < 2:
            yield from self._in_order(context, shares, Position(checkpoint), 1)
        else:
            order = shuffled(len(shares), context.request.shuffle.seed_for(context, context.salt)).tolist()
            yield from self._interleaved(
                context, [shares[number] for number in order], restored(_Interleaved, checkpoint)
            )

    def _interleaved(self, context: Context, shares: list[Share], checkpoint: _Interleaved) -> Iterator[Chunk]:
        buffer_size = context.request.shuffle.buffer_size or shuffle.DEFAULT_ROWS
        count, turn = min(_INTERLEAVED, len(shares), max(2, buffer_size)), checkpoint.turn
        positions = enumerate(checkpoint.positions or [START] * count)
        readers = [ChunkReader(self._in_order(context, shares[n::count], at, count), at) for n, at in positions]
        limits = max(1, buffer_size // count), _turn_bytes(context.request, count), functools.partial(_weigh, context)
        while any(reader.ready() for reader in readers):
            checkpoint, done = _Interleaved([reader.position for reader in readers], turn), 0
            for part in readers[turn].parts(*limits):
                yield part.positioned(checkpoint, done)
                done += len(part)
            turn = (turn + 1) % count

    def _in_order(self, context: Context, shares: list[Share], position: Position, sharers: int) -> Iterator[Chunk]:
        first, offset = _InOrder(*position.checkpoint or ())
        caster = self.memo.get(("caster", context.columns), functools.partial(self._caster, context.columns))
        groups = list(enumerate(self.in_groups(shares)))[first:]
        readers = (
            self._read(context, caster, group, _InOrder(n, offset if n == first else None)) for n, group in groups
        )
        return drop(context.read_ahead(readers, self.workers, sharers), position.offset)

    def _caster(self, wanted: Wanted) -> SchemaCaster:
        return self.format.caster(self.format.sample(self.fragments(), wanted), wanted)

    def _read(self, context: Context, caster: SchemaCaster, group: list[Share], start: _InOrder) -> Iterator[Chunk]:
        """A group of tiny files has one checkpoint, and a large file one for each block."""
        chunk, done = None, 0
        with contextlib.suppress(ValueError):  # it might name the wrong file
            together = self.read_together(group, context.columns)
            chunk = together and _as_chunk(context, caster, *together)
        if chunk:
            yield chunk.positioned(start)
            return
        for block, origins in self.read_apart(group, start.offset, context.columns):
            if block.table.num_rows:
                position = Position(start, done) if group[1:] else Position(start._replace(offset=block.offset))
                yield _as_chunk(context, caster, block, origins).at(position)
                done += block.table.num_rows


def _as_chunk(context: Context, caster: SchemaCaster, block: Block, origins: list[Share]) -> Chunk:
    fragments, firsts, counts = np.array(origins).T
    salts = scramble(fragments, context.seed(context.salt))
    ids = new_ids(spans(firsts, counts), context.node_id, fragments.repeat(counts), salts.repeat(counts))
    with naming(block.file):
        return Chunk(from_table(caster(block)), ids)


def _turn_bytes(request: Request, count: int) -> int | None:
    if not request.graph.rules.weighs_whole_rows:
        return shuffle.DEFAULT_BYTES // count
    return None if request.shuffle.buffer_size else TURN_BYTES


def _weigh(context: Context, chunk: Chunk) -> Array:
    """Only the columns that the chain uses count, whether or not others were read."""
    used = context.request.columns_to_read
    counted = {name: column for name, column in chunk.columns.items() if used is None or name in used}
    return context.request.graph.rules.weigh(chunk.holding(counted))


def _divided(whole: list[Share], size: int, rank: int, equal: bool) -> list[Share]:
    """One rank's fragments. For `equal` numbers of rows, they are cut where their sizes are known."""
    if not equal or any(share.rows is None for share in whole):
        return whole[rank::size]
    offsets = offsets_of(np.array([share.rows for share in whole])).tolist()
    each, extra = divmod(offsets[-1], size)
    low, high = (each * ranks + min(ranks, extra) for ranks in (rank, rank + 1))
    return [
        Share(number, start + max(0, low - before), min(after, high) - max(before, low))
        for (number, start, _), before, after in zip(whole, offsets, offsets[1:], strict=False)
        if before < high and after > low
    ]
