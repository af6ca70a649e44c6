"""Nodes: the frozen steps of a graph, and what a pass may ask of them."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from pipeflow.columns.chunk import START, Chunk, Position
from pipeflow.columns.memory import Array
from pipeflow.plan.protocol.placement import Place, Workers
from pipeflow.plan.protocol.step import Owed, Step
from pipeflow.randomness.keys import combine
from pipeflow.runtime import run as runs
from pipeflow.runtime.run import Run


class Flow(NamedTuple):
    """Chunks, and the steps that every one of them still owes. No chunk is empty."""

    chunks: Iterator[Chunk]
    owed: tuple[Owed, ...] = ()

    def owing(self, *owed: Owed) -> "Flow":
        return Flow(self.chunks, (*self.owed, *owed))


def grouped(owed: tuple[Owed, ...]) -> bool:
    """Whether chunks that owe these steps hold batches that are not yet collated."""
    return any(debt.step.collates and not debt.lane for debt in owed)


class RandomAccess(NamedTuple):
    """Random access: `at(element numbers, salt)` gives a chunk that owes `owed`."""

    size: int
    at: Callable[[Array, int], Chunk]
    owed: tuple[Owed, ...]


class Pushdown(NamedTuple):
    """What later steps ask of a source."""

    columns: frozenset[str] | None = None
    mix_seed: int | None = None  # shuffle and interleave the fragments
    mix_rows: int = 0  # the size of the buffer that they reader
    share: tuple[int, int, bool] | None = None  # (ranks, rank, whether to cut fragments so that the shares are equal)
    batch_size: int = 1  # chunks of whole batches need no joining
    stacks: bool = False  # the step that collates them does

    def unbatched(self) -> "Pushdown":
        """For a node that runs earlier steps itself, so that no batch of their inputs need ever be held."""
        return self._replace(batch_size=1, stacks=False)


@dataclasses.dataclass(frozen=True, slots=True)
class Context:
    """A run, as one node sees it."""

    run: Run
    salt: int  # tells apart epochs, and the occurrences of a node within one
    hints: Pushdown
    endless: bool = False  # a later step repeats this one for ever
    as_rank: int | None = None  # answer for the first rank (0) or the last (-1), and not for this one

    @classmethod
    def of(cls, run: Run) -> "Context":
        return cls(run, combine(run.epoch), Pushdown())

    def salted(self, *parts: int) -> "Context":
        return Context(self.run, combine(self.salt, *parts), self.hints, self.endless, self.as_rank)

    def hinting(self, hints: Pushdown) -> "Context":
        return Context(self.run, self.salt, hints, self.endless, self.as_rank)

    def id_of(self, node: "Node") -> int:
        return self.run.graph.ids[node]

    def seed_for(self, node: "Node", salt: int) -> int:
        return combine(self.run.seed, self.id_of(node), salt)

    def owe(self, node: "Node", step: Step) -> Owed:
        return Owed(step, self.id_of(node))


class Node:
    """An operator or source. It defines `stream`, or `access` if it is indexed, and `length` if it can tell."""

    indexed = False
    one_to_one = False  # each element in gives one out, in order
    count_follows = False  # the number of elements out depends only on the number in
    transparent = False  # it changes neither rows nor random draws, and may come and go between saving and resuming
    batch_size: int | None = None
    repeat_count: int | None = None
    sharded = False  # it gives each rank rows of its own
    step: Step | None = None
    reads_on: Place | Workers = Place.CALLER  # for a source with no step

    # What holds for the chain up to here. A node starts with what its inputs have, and changes what it must.
    columns: tuple[str, ...] | None = None
    endless = False
    batched = 0  # how many times
    batch_first = True  # every cell of a batch has the rows on axis 0
    drops_remainder = False
    rows_each = 1  # planned for one element
    shuffled = False
    reshuffled = False  # the order changes with the epoch
    augmented = False  # by a built-in random transform

    def __init__(self, name: str, *inputs: "Node", **arguments: Any) -> None:
        """`arguments` are shown to users, and must be the same for a saved state to load."""
        self.name, self.inputs, self.arguments = name, inputs, arguments
        if inputs:
            self.columns, self.batch_first = inputs[0].columns, all(node.batch_first for node in inputs)
            for trait in ("endless", "batched", "drops_remainder", "rows_each", "shuffled", "reshuffled", "augmented"):
                setattr(self, trait, max(getattr(node, trait) for node in inputs))

    @property
    def title(self) -> str:
        """Its name, with that of any function that it calls."""
        return self.step.label if self.step and (self.inputs or self.step.calls_user) else self.name

    @property
    def input(self) -> "Node":
        return self.inputs[0]

    def length(self, context: Context) -> int | None:
        """The exact number of elements, if that is known without reading them."""
        return self.input_length(context) if self.one_to_one else None

    def surely_endless(self, context: Context) -> bool:
        """An `endless` node still ends if what it repeats is empty, or if a filter keeps nothing."""
        return self.count_follows and any(node.endless and node.surely_endless(context) for node in self.inputs)

    def access(self, context: Context) -> RandomAccess:
        raise NotImplementedError

    def stream(self, context: Context, checkpoint: Any) -> Flow:
        """Starts at a checkpoint that one of its chunks carried, or at the start for None."""
        raise NotImplementedError

    def open(self, context: Context, position: Position = START) -> Flow:
        checkpoint, skip = position
        if self.indexed:
            access = self.access(context)
            chunks, owed = _scan(access, context.salt, skip, self.rows_each), access.owed
        else:
            chunks, owed = self.stream(context, checkpoint)
            chunks = drop(context.run.owning(chunks), skip) if skip else context.run.owning(chunks)
        return Flow(context.run.meter.timed(context.id_of(self), chunks), owed)

    def demand(self, context: Context) -> Pushdown:
        """What it asks of its inputs, given what is asked of it."""
        return Pushdown()

    def at_hand(self) -> bool:
        """Whether `length` can answer without reading a file or a row."""
        return True

    def needs_steady_tasks(self) -> bool:
        """Whether the size of tasks could show in the draws of a global generator, and so must not follow timing."""
        return self.step is not None and self.step.needs_steady_tasks()

    def needs_common_seed(self) -> bool:
        return self.sharded

    def fragments(self) -> int:
        """Into how many parts `Pushdown.share` can divide it."""
        return 0

    def locate(self, fragment: int, row: int) -> str:
        """For sources: where a row came from, in words."""
        return f"row {row}"

    def identity(self) -> Any:
        """What must be the same for a saved state to load."""
        return self.arguments

    def upstream(self, context: Context) -> Context:
        return context.hinting(self.demand(context))

    def input_length(self, context: Context) -> int | None:
        return self.input.length(self.upstream(context))

    def input_access(self, context: Context) -> RandomAccess:
        return self.input.access(self.upstream(context))

    def input_flow(self, context: Context, position: Position | None) -> Flow:
        return self.input.open(self.upstream(context), position or START)


class Graph:
    """The nodes behind a dataset. Ids count inputs first, so no later or transparent node changes one."""

    def __init__(self, root: Node) -> None:
        self.root = root
        self.order = list(_inputs_first(root, {}))
        self.nodes = sorted(self.order, key=lambda node: node.transparent)
        self.ids = {node: number for number, node in enumerate(self.nodes)}


def length_at_hand(node: Node) -> int | None:
    """The length, if it is known without reading a file or a row."""
    graph = Graph(node)
    return node.length(Context.of(Run(graph, passive=True))) if all(n.at_hand() for n in graph.nodes) else None


def _inputs_first(node: Node, seen: dict[Node, None]) -> dict[Node, None]:
    if node not in seen:
        for earlier in node.inputs:
            _inputs_first(earlier, seen)
        seen[node] = None
    return seen


def counting(start: int, stop: int | None, rows_each: int = 1) -> Iterator[Array]:
    """Consecutive numbers in runs that grow, so that the first rows come early."""
    most = max(1, runs.tuning.planned_rows * min(rows_each, 8) // rows_each)
    size = min(4096, most)
    while stop is None or start < stop:
        end = start + size if stop is None else min(start + size, stop)
        yield np.arange(start, end)
        start, size = end, min(size * 2, most)


def _scan(access: RandomAccess, salt: int, start: int, rows_each: int) -> Iterator[Chunk]:
    for numbers in counting(start, access.size, rows_each):
        yield access.at(numbers, salt).positioned(None, int(numbers[0]))


def drop(chunks: Iterator[Chunk], count: int) -> Iterator[Chunk]:
    for chunk in chunks:
        if count < len(chunk):
            yield chunk.slice(count, len(chunk))
            break
        count -= len(chunk)
    yield from chunks
