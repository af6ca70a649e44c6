"""What a sharded pass needs from the other ranks."""

from collections.abc import Iterator

from pipeflow.columns.chunk import Chunk
from pipeflow.ops.ranks import group as ranks
from pipeflow.ops.ranks.shard import Shard
from pipeflow.ops.ranks.tail import UNEQUAL_STEPS
from pipeflow.plan import state as states
from pipeflow.runtime.operators import context_of
from pipeflow.runtime.run import Run


def check_equal_steps(run: Run) -> None:
    """Raises if lengths show that one rank would go on training after another has stopped."""
    graph = run.plan.graph
    shards = [node for node in graph.nodes if isinstance(node, Shard) and node.size_and_rank()[0] > 1]
    if any(shard.spreads for shard in shards) and not graph.root.endless:
        most, fewest = (context_of(run, as_rank).length() for as_rank in (0, -1))
        if most != fewest:
            raise ValueError(f"the first rank has {most} elements and the last {fewest}, so {UNEQUAL_STEPS}")


def across_ranks(chunks: Iterator[Chunk], run: Run, retrying: bool) -> Iterator[Chunk]:
    graph, group = run.plan.graph, ranks.distributed()
    shards = [node for node in graph.nodes if isinstance(node, Shard)]
    together = {shard for shard in shards if group and shard.size_and_rank()[0] == group.get_world_size() > 1}
    if undecided := {shard for shard in shards if shard.needs_agreement(graph)}:
        chunks = _until_any_rank_ends(chunks, undecided <= together)
    if together and not retrying:
        chunks = ranks.Agreement(states.describe_pass(graph, run.seed, run.epoch)).watch(chunks)
    return chunks


def _until_any_rank_ends(chunks: Iterator[Chunk], can_talk: bool) -> Iterator[Chunk]:
    if not can_talk:
        raise ValueError(
            'after this shard the ranks cannot tell alone which ends first, so uneven="drop" needs a '
            'torch.distributed group of them all; put shard last, or give uneven="keep"'
        )
    return ranks.until_any_rank_ends(chunks)
