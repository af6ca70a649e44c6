"""`pf.mix`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pipeflow import checks
from pipeflow.columns.chunk import START, Chunk
from pipeflow.ops.combine.concat import Joining
from pipeflow.plan.protocol.branches import interleave
from pipeflow.plan.protocol.node import Context, Flow, Node
from pipeflow.plan.protocol.reader import ChunkReader
from pipeflow.randomness.keys import uniform

_DRAWS_AT_ONCE = 2048


class Mix(Joining):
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

    def stream(self, context: Context, checkpoint: Any) -> Flow:
        positions, draw, ended = checkpoint or ([START] * len(self.inputs), 0, [])
        flows = [node.open(self.branch(context, lane), positions[lane]) for lane, node in enumerate(self.inputs)]
        readers = [ChunkReader(flow.chunks, position) for flow, position in zip(flows, positions, strict=True)]
        chunks = self._chunks(readers, context.seed_for(self, context.salt), draw, ended)
        return Flow(chunks, self.owed(context, [flow.owed for flow in flows]))

    def _chunks(self, readers: list[ChunkReader], seed: int, draw: int, ended: list[int]) -> Iterator[Chunk]:
        """A dataset drops out at the draw that finds it empty, however early its end could be seen."""
        while len(ended) < (len(readers) if self.stop == "all" else 1):
            alive = np.delete(np.arange(len(readers)), ended)
            edges = np.cumsum(self.weights[alive])
            chances = uniform(np.arange(draw, draw + _DRAWS_AT_ONCE), seed) * edges[-1]
            which = alive[np.searchsorted(edges[:-1], chances, "right")]
            if not readers[which[0]].ready():
                draw, ended = draw + 1, [*ended, int(which[0])]
                continue
            for lane in alive.tolist():
                turns = np.flatnonzero(which == lane)
                if len(turns) and len(turns) > (ready := readers[lane].ready()):
                    which = which[: turns[ready]]
            checkpoint = [reader.position for reader in readers], draw, ended
            counts = np.bincount(which, minlength=len(readers)).tolist()
            parts = [reader.take(count) if count else None for reader, count in zip(readers, counts, strict=True)]
            yield interleave(parts, which).positioned(checkpoint)
            draw += len(which)
