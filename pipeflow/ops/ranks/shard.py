"""`shard`."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from pipeflow import checks
from pipeflow.columns.chunk import Chunk, Position
from pipeflow.ops.order.prefetch import Prefetch
from pipeflow.ops.ranks import data_parallel
from pipeflow.ops.ranks import group as ranks
from pipeflow.ops.ranks.tail import OTHER_CHOICES, UNEQUAL_STEPS, in_rounds, split_tail
from pipeflow.ops.rows.flat_map import has_rows_first
from pipeflow.plan.protocol.context import Context, RandomAccess
from pipeflow.plan.protocol.graph import Graph
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.reader import drop
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.protocol.step import NO_COLUMNS

LENIENT = "spread, else keep"  # what a source's num_shards means


class _Dealt(NamedTuple):
    """The checkpoint of a shard that deals elements."""

    kind: str = "input"  # or "tail", among the last batches after they were split
    inner: Any = None  # the input's checkpoint, or the position where the tail begins
    ranks: int = 0  # how many the tail was split for


class Shard(Node):
    """Deals elements in turn, or has a file source deal its fragments.

    When it deals, its positions are those of its input at the start of a round, which mean the same to any number
    of ranks. The exception is the split tail, whose checkpoint records how many ranks it was split for.
    """

    reads, count_follows, keeps_rows = NO_COLUMNS, True, True
    content: Any = None  # of an implied shard's source, for ranks to compare

    def __init__(self, source: Node, size: Any, rank: Any, uneven: str, implied: bool, group: Any) -> None:
        """An `implied` shard is one that the user did not write, and that changes nothing on a single rank."""
        if (size is None) != (rank is None) or (size is not None and group is not None):
            raise ValueError("give both num_shards and shard_id, or group, or none of them")
        self.leaves_whole, self._members = source.split_by_rank and size is None, None
        if group is not None:
            size, rank, self._members = _size_rank_and_members(group)
        self.given = None if size is None else checks.shard_of(size, rank)
        size, rank = self.given or (None, None)
        super().__init__("shard", source, num_shards=size, shard_id=rank, uneven=uneven)
        self._implied = implied
        self.uneven, self.spreads = uneven, uneven in ("spread", LENIENT)
        self.indexed, self.sharded = source.indexed, source.sharded or not implied
        self.numbered &= not (self.spreads and (self.batched or self.flat_map))

    def identity(self) -> Any:
        return self.uneven

    def size_and_rank(self, as_rank: int | None = None) -> tuple[int, int]:
        size, rank = (1, 0) if self.leaves_whole else self.given or data_parallel.size_and_rank()
        return size, rank if as_rank is None else as_rank % size

    def peers(self) -> ranks.Peers:
        """Empty if it runs alone, or if it is not known which ranks run it."""
        world = data_parallel.world_size() if ranks.distributed() else 1
        everyone = tuple(range(world)) if self.given is None or self.given[0] == world else ()
        peers = self._members or everyone
        return peers if len(peers) > 1 and world > 1 else ()

    def is_last(self, graph: Graph) -> bool:
        return all(node.one_to_one for node in graph.after(self))

    def _count_follows_to_the_end(self, graph: Graph) -> bool:
        return all(node.count_follows for node in graph.after(self))

    def deals_fragments(self, graph: Graph) -> bool:
        size, stream = self.size_and_rank()[0], self.input.file_stream
        if size == 1 or self.batched or stream is None or len(stream.fragments()) < size:
            return False
        if self.uneven == "drop":  # dealing rows lets ranks end together without talking
            return ranks.distributed() is not None
        return self.uneven != "spread" or not self.is_last(graph)

    def needs_agreement(self, graph: Graph) -> bool:
        """Whether ranks can only learn from each other when the shortest ends."""
        if self.uneven != "drop" or graph.root.endless:
            return False
        if self.size_and_rank()[0] == 1:
            return self.leaves_whole and data_parallel.world_size() > 1
        return self.deals_fragments(graph) or not self._count_follows_to_the_end(graph)

    def checks_steps(self, graph: Graph) -> bool:
        """Whether ranks must compare their steps as they go, since each reads its own stream of unknown length."""
        if not self.leaves_whole or self.uneven != "spread" or graph.root.endless or not self.peers():
            return False
        is_stream = any(node.split_by_rank and not node.inputs for node in graph.nodes)
        return is_stream and (self._implied or bool(self.batched))

    def _may_get_ready_batches(self, graph: Graph) -> bool:
        """Whether batches that `flat_map` makes would be the elements of the whole chain."""
        ready = self.flat_map is not None and graph.rules.spreads_ready_batches
        return ready and all(node.flat_map is self.flat_map for node in graph.after(self))

    def _deals_batches(self, graph: Graph) -> bool:
        return bool(self.batched) or (self._may_get_ready_batches(graph) and self.flat_map.made_batches)

    def _ending(self, graph: Graph) -> str:
        """What becomes of a last round that is short."""
        if self.spreads and self._deals_batches(graph):
            return (
                "drop" if self.drops_remainder or (not self.batched and self.flat_map.made_full_batches) else "spread"
            )
        return "drop" if self.uneven == "drop" else "keep"

    def uses_index(self, request: Request) -> bool:
        return self.indexed and not self.is_last(request.graph)

    def ask(self, request: Request) -> Request:
        if self.deals_fragments(request.graph):
            return request.passed_on(shard=self, recounted=False)
        batches = (self.batched and not self.drops_remainder) or self._may_get_ready_batches(request.graph)
        return super().ask(request)._replace(rearranged=True, needs_batches=self.spreads and bool(batches))

    def _count(self, elements: int, context: Context) -> int:
        size, rank = self.size_and_rank(context.as_rank)
        return (
            elements + {"drop": 0, "spread": size - 1, "keep": size - 1 - rank}[self._ending(context.request.graph)]
        ) // size

    def length(self, context: Context) -> int | None:
        graph, elements = context.request.graph, context.input().length()
        if elements is None or self.needs_agreement(graph):
            return None
        return elements if self.deals_fragments(graph) else self._count(elements, context)

    def _promises_equal_steps(self, request: Request) -> bool:
        asked = (self.spreads and request.equal_steps) or (
            self.uneven == "spread" and self._deals_batches(request.graph)
        )
        return asked and self.size_and_rank()[0] > 1 and not request.endless and not self.endless

    def _check_later_steps(self, request: Request) -> None:
        if self._promises_equal_steps(request) and not self._count_follows_to_the_end(request.graph):
            raise ValueError(f"a step after shard drops or adds batches; shard after it, or {OTHER_CHOICES}")

    def access(self, context: Context) -> RandomAccess:
        (size, rank), (elements, at) = self.size_and_rank(context.as_rank), context.input().access()
        self._check_later_steps(context.request)
        if elements % size and self._ending(context.request.graph) == "spread":
            raise ValueError(
                f"cached batches can be split only by a shard that comes last; move it, or {OTHER_CHOICES}"
            )
        return RandomAccess(self._count(elements, context), lambda numbers, salt: at(numbers * size + rank, salt))

    def open(self, context: Context, position: Position) -> Iterator[Chunk]:
        if context.request.by_index:
            return super().open(context, position)
        self._check_later_steps(context.request)
        if not self.deals_fragments(context.request.graph):
            size, rank = self.size_and_rank()
            return _dealt(self._rounds(context, self._undelivered(context, position), size), size, rank)
        if self._promises_equal_steps(context.request) and context.length() is None:
            raise ValueError(f"ranks get files of unknown lengths, so {UNEQUAL_STEPS}")
        return context.input().open(position)

    def _undelivered(self, context: Context, position: Position) -> Iterator[Chunk]:
        """The elements that no rank has delivered."""
        kind, inner, size = _Dealt(*position.checkpoint or ())
        if kind == "tail":
            return drop(self._rounds(context, self._undelivered(context, Position(*inner)), size), position.offset)
        return map(_tagged, context.input().open(position._replace(checkpoint=inner)))

    def _rounds(self, context: Context, chunks: Iterator[Chunk], size: int) -> Iterator[Chunk]:
        rounds = in_rounds(chunks, size)
        if (first := next(rounds, None)) is None:
            return
        self._check_later_steps(context.request)  # only now is it known whether `flat_map` makes batches
        grouped, ending = first.bounds is not None, self._ending(context.request.graph)
        rounds = itertools.chain([first], rounds)
        del first
        if ending == "spread" and size > 1 and not self.endless:
            yield from _with_equal_shares(rounds, size, lambda: grouped or self._can_split_collated())
        else:
            yield from (chunk for chunk in rounds if len(chunk) >= size or self._keeps_short_round(context, ending))

    def _can_split_collated(self) -> bool:
        return self.batch_first if self.batched else has_rows_first(self.input)

    def _keeps_short_round(self, context: Context, ending: str) -> bool:
        if ending == "keep" and self._promises_equal_steps(context.request) and context.length() is None:
            raise ValueError(f"the elements do not divide evenly among the ranks, so {UNEQUAL_STEPS}")
        return ending != "drop"


def _size_rank_and_members(group: Any) -> tuple[int, int, ranks.Peers]:
    group = group.get_group() if hasattr(group, "get_group") else group
    library = ranks.distributed()
    if library is None or not isinstance(group, library.ProcessGroup):
        raise TypeError(f"group must be a torch.distributed process group that this rank belongs to, not {group!r}")
    return group.size(), group.rank(), tuple(library.get_process_group_ranks(group))


def shards_in(graph: Graph) -> list[Shard]:
    return [node for node in graph.nodes if isinstance(node, Shard)]


def _with_equal_shares(rounds: Iterator[Chunk], size: int, splittable: Callable[[], bool]) -> Iterator[Chunk]:
    for chunk, is_tail in split_tail(rounds, size, size - 1, lambda count: _missing(count, size, splittable())):
        yield chunk.positioned(_Dealt("tail", chunk.position, size)) if is_tail else chunk


def _missing(batches: int, size: int, splittable: bool) -> int:
    if batches % size and not splittable:
        raise ValueError(f"these batches are already collated and cannot be split; shard sooner, or {OTHER_CHOICES}")
    return -batches % size


def _tagged(chunk: Chunk) -> Chunk:
    return chunk.at(chunk.position._replace(checkpoint=_Dealt("input", chunk.position.checkpoint)), chunk.stride)


def _dealt(rounds: Iterator[Chunk], size: int, rank: int) -> Iterator[Chunk]:
    for chunk in rounds:
        if rank < len(chunk):
            own = chunk if size == 1 else chunk.take(np.arange(rank, len(chunk), size))
            yield own.at(own.position, chunk.stride * size)


def shard(source: Node, size: Any, rank: Any, uneven: str, implied: bool = False, group: Any = None) -> Node:
    if isinstance(source, Prefetch):  # or else every rank would prepare every batch
        return Prefetch(shard(source.input, size, rank, uneven, implied, group), source.size)
    return Shard(source, size, rank, uneven, implied, group)
