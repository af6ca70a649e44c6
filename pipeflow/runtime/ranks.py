"""What a sharded pass needs from the other ranks."""

from collections.abc import Iterator
from typing import TypeVar

from pipeflow.columns.chunk import Chunk
from pipeflow.ops.ranks import group as ranks
from pipeflow.ops.ranks.shard import Shard, shards_in
from pipeflow.ops.ranks.tail import OTHER_CHOICES, UNEQUAL_STEPS
from pipeflow.plan import state as states
from pipeflow.plan.protocol.graph import Graph
from pipeflow.runtime.operators import context_of
from pipeflow.runtime.run import Run

T = TypeVar("T")


def check_equal_steps(run: Run) -> None:
    """Raises if lengths show that one rank would go on training after another has stopped."""
    graph = run.plan.graph
    for shard in shards_in(graph):
        _check_single_rows(shard, run)
    if any(shard.spreads and shard.size_and_rank()[0] > 1 for shard in shards_in(graph)) and not graph.root.endless:
        most, fewest = (context_of(run, as_rank).length() for as_rank in (0, -1))
        if most != fewest:
            raise ValueError(f"the first rank has {most} elements and the last {fewest}, so {UNEQUAL_STEPS}")


def _check_single_rows(shard: Shard, run: Run) -> None:
    """The pass would raise too, but only once the epoch had been trained."""
    size = shard.size_and_rank()[0]
    if size > 1 and shard is run.plan.graph.root and shard.uneven == "spread" and not shard.drops_remainder:
        batches = context_of(run).input().length() if getattr(shard.input, "batch_size", None) == 1 else None
        if batches and batches % size:
            raise ValueError(f"{batches} batches of one row cannot be spread evenly over {size} ranks; {OTHER_CHOICES}")


def counts_steps_with_others(graph: Graph) -> bool:
    return any(shard.needs_agreement(graph) or shard.checks_steps(graph) for shard in shards_in(graph))


def in_step_with_others(chunks: Iterator[Chunk], graph: Graph) -> Iterator[Chunk]:
    undecided = [shard.peers() for shard in shards_in(graph) if shard.needs_agreement(graph)]
    if not all(undecided):
        raise ValueError(
            'after this shard the ranks cannot tell alone which ends first, so uneven="drop" needs a '
            'torch.distributed group of them all; put shard last, or give uneven="keep"'
        )
    if counting := undecided or [shard.peers() for shard in shards_in(graph) if shard.checks_steps(graph)]:
        chunks = ranks.until_any_rank_ends(chunks, max(counting, key=len), must_be_equal=not undecided)
    return chunks


def compared_with_others(items: Iterator[T], run: Run, from_start: bool) -> Iterator[T]:
    graph = run.plan.graph
    if peers := max((shard.peers() for shard in shards_in(graph) if not shard.leaves_whole), key=len, default=()):
        return ranks.Agreement(states.describe_pass(graph, run.seed, run.epoch, from_start), peers).watch(items)
    return items
