"""The epoch and the seed of a dataset object."""

import contextlib
import secrets
import sys
import threading
from collections.abc import Iterator
from typing import Any

from pipeflow import config
from pipeflow.ops.ranks.shard import shards_in
from pipeflow.plan.physical import Plan
from pipeflow.plan.protocol import tuning
from pipeflow.plan.protocol.context import Context, Purpose
from pipeflow.plan.protocol.graph import Graph
from pipeflow.plan.protocol.memo import Memo
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.rewrites import physical_plan
from pipeflow.randomness.keys import combine
from pipeflow.runtime.ahead import NextEpoch
from pipeflow.runtime.operators import context_of
from pipeflow.runtime.run import Run

_claiming = threading.Lock()


class Passes:
    """What all iterators over one dataset object share."""

    def __init__(self) -> None:
        self.next_epoch = 0
        self._seeds: dict[bool, int] = {}
        self._plans, self.started_early = Memo(), NextEpoch()

    def graph(self, node: Node) -> Graph:
        return self._plans.latest("graph", node, lambda: Graph(node))

    def plan(self, request: Request) -> Plan:
        """Planning takes as long as a short pass, so a plan is used again while all that it depends on is the same."""
        world = [(*shard.size_and_rank(), shard.deals_fragments(request.graph)) for shard in shards_in(request.graph)]
        return self._plans.latest("plan", (request, tuning.current, world), lambda: physical_plan(request))

    def claim(self, epoch: int | None) -> int:
        with _claiming:
            epoch = self.next_epoch if epoch is None else epoch
            self.next_epoch = epoch + 1
        return epoch

    def seed(self, shared: bool, default: int | None = None) -> int:
        """`as_dataloader` may need one that all ranks share, from a dataset object that has drawn one of its own."""
        if shared not in self._seeds:
            self._seeds[shared] = _draw_seed(shared) if shared or default is None else default
        return self._seeds[shared]

    def adopt(self, seed: int, epoch: int) -> None:
        self._seeds, self.next_epoch = {True: seed, False: seed}, epoch

    @contextlib.contextmanager
    def looking(
        self, node: Node, purpose: Purpose = Purpose.LOOK, shown: Node | None = None, **asked: Any
    ) -> Iterator[Context]:
        """A pass that uses up no epoch. It has the seed of the next real one, if that has been drawn already.

        What is `asked` goes into its `Request`.
        """
        seed, graph = next(iter(self._seeds.values()), config.get_seed() or 0), Graph(node)
        plan, shown_id = physical_plan(Request(graph, **asked)), None if shown is None else graph.ids[shown]
        with Run(plan, seed, self.next_epoch, purpose, shown_node=shown_id) as run:
            yield context_of(run)

    def length(self, node: Node, for_trainer: bool = False) -> int | None:
        with self.looking(node, Purpose.LEN, equal_steps=for_trainer) as context:
            return context.length()


def length_at_hand(node: Node) -> int | None:
    """The length, if it is known without reading a file or a row."""
    if not all(earlier.at_hand() for earlier in Graph(node).nodes):
        return None
    with Passes().looking(node, Purpose.REPR) as context:
        return context.length()


def _draw_seed(sharded: bool) -> int:
    seed, torch = config.get_seed(), sys.modules.get("torch")
    if sharded:
        return seed or 0
    if seed is not None:
        return combine(seed, config.count_seed_drawn()) >> 1
    if torch is None:  # then nobody has seeded it
        return secrets.randbits(63)
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_())


def required_length(passes: Passes, node: Node, for_trainer: bool = False) -> int:
    length = passes.length(node, for_trainer)
    if length is None:
        advice = "it repeats for ever" if node.endless else "get_dataset_size() counts it, and cache() keeps the count"
        raise TypeError(f"this dataset's length is not known without reading it: {advice}")
    return length
