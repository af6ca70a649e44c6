"""What a sharded pass needs from the other ranks."""

from collections.abc import Iterator

from pipeflow.columns.chunk import Chunk
from pipeflow.ops.ranks import group as ranks
from pipeflow.ops.ranks.shard import Shard
from pipeflow.plan import state as states
from pipeflow.plan.protocol.node import Context


def across_ranks(chunks: Iterator[Chunk], context: Context, retrying: bool) -> Iterator[Chunk]:
    shards, group = [node for node in context.run.graph.nodes if isinstance(node, Shard)], ranks.distributed()
    together = [s for s in shards if group and s.size_and_rank(context)[0] == group.get_world_size() > 1]
    for shard in shards:
        if shard.needs_agreement(context) and shard not in together:
            raise ValueError(
                'after this shard the ranks cannot tell alone which ends first, so uneven="drop" needs a '
                'torch.distributed group of them all; put shard last, or give uneven="keep"'
            )
    if any(shard.needs_agreement(context) for shard in together):
        chunks = ranks.until_any_rank_ends(chunks)
    return ranks.Agreement(states.describe_pass(context)).watch(chunks) if together and not retrying else chunks
