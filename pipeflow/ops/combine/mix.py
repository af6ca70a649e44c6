"""`pf.mix`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pipeflow import checks
from pipeflow.columns.base import offsets_of
from pipeflow.columns.chunk import START, Chunk, Position
from pipeflow.columns.memory import Array
from pipeflow.ops.combine.concat import Joining
from pipeflow.plan.protocol.branches import interleave
from pipeflow.plan.protocol.context import Context
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.reader import ChunkReader
from pipeflow.randomness.keys import uniform

# A chunk costs something for each input that it draws from, so it takes more draws the more inputs there are.
_DRAWS_AT_ONCE, _DRAWS_PER_INPUT, _LEAST_PER_INPUT = 2048, 64, 16


class Mix(Joining):
    class Checkpoint(NamedTuple):
        positions: list[Position] = []  # noqa: RUF012
        draw: int = 0
        ended: list[int] = []  # noqa: RUF012

    def __init__(self, sources: Sequence[Node], weights: Sequence[float] | None, stop: str) -> None:
        self.weights = checks.weights("weights", [1] * len(sources) if weights is None else weights)
        if len(self.weights) != len(sources):
            raise ValueError(f"weights has {len(self.weights)} entries for {len(sources)} datasets")
        self.stop = checks.choice("stop", stop, ("all", "first"))
        drawn = [source for source, weight in zip(sources, self.weights, strict=True) if weight]
        self.weights = self.weights[self.weights > 0]
        super().__init__("mix", drawn, weights=self.weights.tolist(), stop=stop)
        self.shuffled = self.reshuffled = True
        self.count_follows = stop == "all"
        self.endless = (any if stop == "all" else all)(source.endless for source in drawn)

    def length(self, context: Context) -> int | None:
        return super().length(context) if self.stop == "all" else None

    def stream(self, context: Context, checkpoint: Checkpoint) -> Iterator[Chunk]:
        positions = checkpoint.positions or [START] * len(self.inputs)
        readers = [ChunkReader(own.open(at), at) for own, at in zip(self.branches(context), positions, strict=True)]
        draws = _Draws(self, readers, context.seed(context.salt), checkpoint)
        while not draws.over:
            checkpoint = self.Checkpoint([reader.position for reader in readers], draws.made, list(draws.ended))
            runs: list[Array] = []
            try:
                draws.fill(runs)
            except Exception:  # of an input, whose earlier rows go out first
                yield from _drawn(readers, runs, checkpoint)
                raise
            yield from _drawn(readers, runs, checkpoint)


def _drawn(readers: list[ChunkReader], runs: list[Array], checkpoint: Mix.Checkpoint) -> Iterator[Chunk]:
    if any(map(len, runs)):
        which = np.concatenate(runs)
        parts = {
            number: readers[number].take(count) for number, count in enumerate(np.bincount(which).tolist()) if count
        }
        yield interleave(parts, which).positioned(checkpoint)


class _Draws:
    """Chooses an input for each row. One drops out at the draw that finds it empty, however early that was known."""

    def __init__(self, mix: Mix, readers: list[ChunkReader], seed: int, checkpoint: Mix.Checkpoint) -> None:
        self._weights, self._readers, self._seed = mix.weights, readers, seed
        self._last = len(readers) if mix.stop == "all" else 1
        self.made, self.ended = checkpoint.draw, list(checkpoint.ended)
        self._alive = np.delete(np.arange(len(readers)), self.ended)
        self._at_hand = np.zeros(len(readers), np.int64)  # rows that have been read and not yet drawn
        self._count = _DRAWS_AT_ONCE

    @property
    def over(self) -> bool:
        return len(self.ended) >= self._last

    def fill(self, runs: list[Array]) -> None:
        """Adds draws until there are plenty, or until there are enough and the next would have to wait for rows."""
        rows, inputs = 0, len(self._readers)
        while not self.over and rows < max(_DRAWS_AT_ONCE, _DRAWS_PER_INPUT * inputs):
            which, exhausted = self._until_exhausted()
            runs.append(which)
            rows += len(which)
            if exhausted is not None:
                if rows > _LEAST_PER_INPUT * max(0, inputs - 2):
                    return
                self._replenish(exhausted)

    def _until_exhausted(self) -> tuple[Array, int | None]:
        """The next draws, up to the first whose input has no row at hand, and that input."""
        edges = np.cumsum(self._weights[self._alive])
        chances = uniform(np.arange(self.made, self.made + self._count), self._seed) * edges[-1]
        which, exhausted = self._alive[np.searchsorted(edges[:-1], chances, "right")], None
        counts = np.bincount(which, minlength=len(self._readers))
        if len(short := np.flatnonzero(counts > self._at_hand)):
            first = np.argsort(which, kind="stable")[offsets_of(counts)[short] + self._at_hand[short]].min()
            which, exhausted = which[:first], int(which[first])
        self._at_hand -= np.bincount(which, minlength=len(self._readers))
        self.made, self._count = self.made + len(which), min(_DRAWS_AT_ONCE, 64 + 2 * len(which))
        return which, exhausted

    def _replenish(self, number: int) -> None:
        self._at_hand[number] = self._readers[number].look_ahead()
        if not self._at_hand[number]:
            self.made, self._alive = self.made + 1, self._alive[self._alive != number]
            self.ended.append(number)
