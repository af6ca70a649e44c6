"""The epoch and the seed of a dataset object."""

import contextlib
import secrets
import sys
import threading
from collections.abc import Iterator

from pipeflow import config
from pipeflow.plan.protocol.node import Context, Graph, Node
from pipeflow.randomness.keys import combine
from pipeflow.runtime.run import Run

_claiming = threading.Lock()


class Passes:
    """What all iterators over one dataset object share."""

    def __init__(self) -> None:
        self.next_epoch = 0
        self._seeds: dict[bool, int] = {}

    def claim(self, epoch: int | None) -> int:
        with _claiming:
            epoch = self.next_epoch if epoch is None else epoch
            self.next_epoch = epoch + 1
        return epoch

    def seed_for(self, graph: Graph) -> int:
        """`as_dataloader` may shard a dataset object that has already drawn a seed of its own."""
        shared = any(node.needs_common_seed() for node in graph.nodes)
        if shared not in self._seeds:
            self._seeds[shared] = _draw_seed(shared)
        return self._seeds[shared]

    def adopt(self, seed: int, epoch: int) -> None:
        self._seeds, self.next_epoch = {True: seed, False: seed}, epoch

    @contextlib.contextmanager
    def looking(self, node: Node, passive: bool = False) -> Iterator[Context]:
        """The next pass, as far as that is settled: a look draws no seed."""
        seed = next(iter(self._seeds.values()), config.get_seed() or 0)
        run = Run(Graph(node), seed, self.next_epoch, looking=True, passive=passive)
        try:
            yield Context.of(run)
        finally:
            run.close()

    def length(self, node: Node) -> int | None:
        with self.looking(node, passive=True) as context:
            return node.length(context)


def _draw_seed(sharded: bool) -> int:
    seed, torch = config.get_seed(), sys.modules.get("torch")
    if sharded:
        return seed or 0
    if seed is not None:
        return combine(seed, config.count_seed_drawn()) >> 1
    if torch is None:  # then nobody has seeded it
        return secrets.randbits(63)
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_())


def required_length(passes: Passes, node: Node) -> int:
    length = passes.length(node)
    if length is None:
        advice = "it repeats for ever" if node.endless else "get_dataset_size() counts it, and cache() keeps the count"
        raise TypeError(f"this dataset's length is not known without reading it: {advice}")
    return length
