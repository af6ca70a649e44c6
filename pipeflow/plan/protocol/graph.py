"""The logical graph behind a dataset, and the rules by which it is resolved."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from pipeflow.columns.chunk import Chunk
from pipeflow.columns.memory import Array

if TYPE_CHECKING:
    from pipeflow.plan.protocol.node import Node


@dataclasses.dataclass(frozen=True)
class Rules:
    """Choices that decide results. They differ from these only while an old state finishes its epoch."""

    version: int = 2
    shuffles_before_filters: bool = True  # so that a shuffle of filtered, indexed rows is uniform
    counts_filters_together: bool = True  # filters in a row share one checkpoint
    sees_through_prefetch: bool = True
    merges_past_other_columns: bool = True  # a decode and a resize merge across `project` and maps of other columns
    weighs_whole_rows: bool = True  # a byte limit counts every column, after every earlier step
    narrows_joined_inputs: bool = True  # the inputs of `concat` and `mix` give only the columns that are used
    spreads_ready_batches: bool = True  # `shard` splits the last batches that `flat_map` made
    seeds_samplers: bool = True  # the global generators follow the seed and epoch while a user's sampler runs
    compares_tokenizers: bool = True  # a state knows a tokeniser by its content, and not by its name
    weigh: Callable[[Chunk], Array] = Chunk.element_bytes


CURRENT = Rules()


class Graph:
    """The nodes behind a dataset. Ids count inputs first, so no later or transparent node changes one."""

    def __init__(self, root: "Node", rules: Rules = CURRENT) -> None:
        self.root, self.rules = root, rules
        self.inputs = inputs_first(root, lambda node: node.flat_inputs(rules))
        self.nodes = sorted(self.inputs, key=lambda node: node.transparent)
        self.ids = {node: number for number, node in enumerate(self.nodes)}
        self._later: dict[Node, list[Node]] = {}

    def after(self, first: "Node") -> list["Node"]:
        """The nodes that this one feeds, directly or not."""
        if first not in self._later:
            fed = {first: None}
            for node, inputs in self.inputs.items():
                if not fed.keys().isdisjoint(inputs):
                    fed[node] = None
            self._later[first] = list(fed)[1:]
        return self._later[first]


def inputs_first(root: "Node", inputs_of: Callable[["Node"], Sequence["Node"]]) -> dict["Node", Sequence["Node"]]:
    """Each node with its inputs, and after them. A loop, since a long chain would overflow Python's stack."""
    done: dict[Node, Sequence[Node]] = {}
    stack: list[tuple[Node, Sequence[Node] | None]] = [(root, None)]
    while stack:
        node, inputs = stack.pop()
        if inputs is not None:
            done[node] = inputs
        elif node not in done:
            stack.append((node, inputs := inputs_of(node)))
            stack += [(earlier, None) for earlier in reversed(inputs)]
    return done
