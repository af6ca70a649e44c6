"""Splitting the last batches of an epoch, so that ranks get the same number."""

import collections
import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from pipeflow.columns.chunk import Chunk, derived_ids, join, sizes_of
from pipeflow.columns.memory import Array
from pipeflow.columns.stacking import restack, unstack_all
from pipeflow.plan.protocol.reader import ChunkReader

OTHER_CHOICES = 'give shard uneven="drop" to stop with the shortest rank, or uneven="keep" to allow unequal steps'
UNEQUAL_STEPS = f"one would wait for ever for the others' last step; batch before shard, or {OTHER_CHOICES}"


def in_rounds(chunks: Iterator[Chunk], size: int) -> Iterator[Chunk]:
    """Chunks of whole rounds, and last, any shorter round."""
    reader = ChunkReader(chunks)
    while ready := reader.ready():
        yield reader.take(max(size, ready // size * size))


def _sizes(chunk: Chunk) -> Array:
    """The rows in each batch. A collated batch whose columns do not agree on that cannot be split, and counts as 1."""
    if chunk.bounds is not None:
        return sizes_of(chunk)
    with contextlib.suppress(ValueError):
        if chunk.originals is None:
            return unstack_all(chunk.columns)[1]
    return np.ones(len(chunk), np.int64)


def split_tail(
    rounds: Iterator[Chunk], size: int, most_missing: int, missing: Callable[[int], int]
) -> Iterator[tuple[Chunk, bool]]:
    """The chunks, and whether each is the split tail. That has `missing(batches in it)` more batches than before.

    Chunks are held back only while the ones after them have too few rows to spare.
    """
    held: collections.deque[Chunk] = collections.deque()
    spare: collections.deque[int] = collections.deque()  # for each held chunk, how many more batches it could make
    try:
        for chunk in rounds:
            held.append(chunk)
            spare.append(int((_sizes(chunk) - 1).sum()))
            while len(held) > 1 and (not spare[0] or sum(spare) - spare[0] >= most_missing):
                spare.popleft()
                yield held.popleft(), False
    except Exception:
        yield from ((chunk, False) for chunk in held if len(chunk) % size == 0)
        raise
    yield from _with_more_batches(list(held), size, missing(sum(map(len, held))), sum(spare))


def _with_more_batches(held: list[Chunk], size: int, extra: int, spare: int) -> Iterator[tuple[Chunk, bool]]:
    if not extra:
        yield from ((chunk, False) for chunk in held)
        return
    if spare < extra:
        raise ValueError(
            f"too few rows are left to split into the same number of batches for every rank; {OTHER_CHOICES}"
        )
    tail = join(held)
    sizes = _sizes(tail)
    needed = int(np.searchsorted(np.cumsum(sizes[::-1] - 1), extra)) + 1
    first = len(tail) - max(needed, len(tail) % size)
    if start := first // size * size:
        yield tail.slice(0, start), False
    pieces = np.ones(len(tail), np.int64)
    for _ in range(extra):  # each cut goes to the batch whose pieces are largest
        pieces[first + np.argmax(np.where(pieces < sizes, sizes / pieces, 0)[first:])] += 1
    yield _split(tail.slice(start, len(tail)), sizes[start:], pieces[start:]), True


def _split(chunk: Chunk, sizes: Array, pieces: Array) -> Chunk:
    pairs = zip(sizes.tolist(), pieces.tolist(), strict=True)
    new_sizes = np.array([(rows + count - 1 - piece) // count for rows, count in pairs for piece in range(count)])
    if chunk.labels is not None:
        return chunk.ungrouped().grouped(new_sizes, np.repeat(chunk.labels, pieces))
    parts = []
    for number, part_sizes in enumerate(np.split(new_sizes, np.cumsum(pieces)[:-1])):
        batch = chunk.slice(number, number + 1)
        rows = unstack_all(batch.columns)[0] if len(part_sizes) > 1 else {}
        columns = {name: restack(name, column, part_sizes, batch.columns[name]) for name, column in rows.items()}
        ids = derived_ids(batch.ids.repeat(len(part_sizes), 0), np.arange(len(part_sizes)))
        parts.append(Chunk(columns, ids, batch.position) if rows else batch)
    return join(parts)
