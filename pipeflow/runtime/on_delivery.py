"""Making each batch at the moment that it is asked for, where a source in the calling thread is the whole chain.

Tasks would gain nothing there, and would hold batches that have left the processor's cache by the time they are used.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any

from pipeflow.columns.chunk import Chunk
from pipeflow.errors import blamed_row
from pipeflow.ops.ranks.shard import Shard
from pipeflow.plan.protocol.graph import Graph
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.task import Failure, NoMoreBatchesError
from pipeflow.randomness.current import Calls
from pipeflow.runtime.operators import context_of
from pipeflow.runtime.output import OutputBuffer
from pipeflow.runtime.run import Run
from pipeflow.runtime.stats import Clock


def source_in(graph: Graph, must_know_last: bool) -> Node | None:
    """The node that makes its batches on delivery, if the chain is only that and a `shard`."""
    node = graph.root
    if isinstance(node, Shard):
        counts = node.size_and_rank()[0] > 1 or node.needs_agreement(graph) or node.checks_steps(graph)
        must_know_last, node = must_know_last or counts, node.input
    return node if node.makes_on_delivery and (node.inputs or not must_know_last) else None


class _Maker:
    """Its length is the number of the chunk's batches that it has made, which tells `pf.rng()` the current one."""

    def __init__(self, source: Node, run: Run, clock: Clock, shape: Callable[[Any], Any]) -> None:
        self.inputs, self._make = source.on_delivery(context_of(run))
        self._run, self._clock, self._shape, self._label = run, clock, shape, source.title
        self._node_id, self.ended = run.plan.graph.ids[source], False
        self._busy, self._rows = (self._node_id, "busy"), (self._node_id, "rows")

    def __len__(self) -> int:
        return self._made

    def begin(self, chunk: Chunk) -> None:
        self._chunk, self._made, self._rows_each = chunk, 0, chunk.rows / len(chunk)
        self._calls = Calls(chunk.element_ids()[:, 0], self._node_id, self)

    def make(self, item: Any) -> Any:
        started = time.perf_counter()
        try:
            with self._calls:
                batch = self._shape(self._make(item))
        except NoMoreBatchesError:
            self.ended = True
            raise StopIteration from None
        except Exception as error:
            bounds = self._chunk.bounds
            row = self._made if bounds is None else bounds[self._made] + blamed_row(error)
            raise self._run.explain(Failure.of(error, self._label, self._chunk.ids[row], self._node_id))  # noqa: B904
        seconds, counts = time.perf_counter() - started, self._run.meter.counts
        self._made += 1
        self._clock.waited_unseen += seconds
        counts[self._busy] += seconds
        counts[self._rows] += self._rows_each
        return batch


def buffers_of(
    chunks: Iterator[Chunk], source: Node, run: Run, clock: Clock, shape: Callable[[Any], Any]
) -> Iterator[OutputBuffer]:
    maker = _Maker(source, run, clock, shape)
    for chunk in chunks:
        maker.begin(chunk)
        yield OutputBuffer(maker.inputs(chunk), chunk.position, chunk.stride, maker.make)
        if maker.ended:
            return
