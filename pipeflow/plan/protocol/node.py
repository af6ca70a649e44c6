"""Nodes: the steps of a chain as the user wrote them. None changes once it is built."""

import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pipeflow.columns.chunk import Chunk, Position
from pipeflow.plan.protocol import tuning
from pipeflow.plan.protocol.context import Context, RandomAccess
from pipeflow.plan.protocol.graph import Graph, Rules
from pipeflow.plan.protocol.placement import Place, Workers
from pipeflow.plan.protocol.reader import drop
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.protocol.step import NO_COLUMNS, Columns, Step

_INHERITED = (
    "endless", "batched", "drops_remainder", "rows_each", "shuffled", "reshuffled", "augmented", "sharded",
    "split_by_rank",
)  # fmt: skip


class Node:
    """An operator or source. It defines `stream`, or `access` if it is indexed, and `length` if it can tell."""

    # What an operator declares.
    reads: Columns = None  # the columns whose values it must see; steps on the others may run after it
    Checkpoint: Any = Position  # the type that `stream` restarts from; its default value is the start
    step: Step | None = None  # runs on its output
    measure: Step | None = None  # runs on its input
    runs_on: Place | Workers | None = None  # where it does work of its own, if that is worth showing
    indexed = False
    one_to_one = False  # each element in gives one out, in order
    count_follows = False  # the number of elements out depends only on the number in
    transparent = False  # it changes neither rows nor random draws, and may come and go between saving and resuming
    joins = False  # its chunks hold the rows of its inputs as `Branches`
    keeps_rows = False  # each element out is an element in, unchanged
    makes_on_delivery = False  # it defines `on_delivery`
    users_objects: tuple[Any, ...] = ()  # the dataset or sampler that it reads
    advice: str | None = None  # for `stats()`, if it is the bottleneck
    runs_on_device = False  # it may follow `to`, although it changes rows
    takes_keys = False  # a source that can fetch a row by any key of a sampler's, and not only by number
    iterator_defaults: Mapping[str, Any] = {}  # a seed, timeout or pinning, for an iterator that was given none
    groups = False  # its elements are groups of the elements of its input

    # What holds for the chain up to here. A node starts with what its inputs have, and changes what it must.
    columns: tuple[str, ...] | None = None
    endless = False
    batched = 0  # how many times
    batch_first = True  # every cell of a batch has the rows on axis 0
    drops_remainder = False
    rows_each = 1  # the rows that one element is made from
    shuffled = False
    reshuffled = False  # the order changes with the epoch
    augmented = False  # by a built-in random transform
    sharded = False  # each rank gets rows of its own
    split_by_rank = False  # a user's sampler or iterable already gives each rank rows of its own
    has_originals = False  # each element is still an object that a Python source returned
    filtered_index = False  # it would be indexed if it had no filters
    numbered = False  # it is not indexed, yet works out its elements from row numbers alone
    nesting = 0  # of concat, zip and mix
    device: Any = None  # that its batches have been moved to
    flat_map: Any = None  # the one that made its elements, which may turn out to be batches
    file_stream: Any = None  # the streamed file source, if only row-by-row steps lie between

    def __init__(self, name: str, *inputs: "Node", **arguments: Any) -> None:
        """`arguments` are shown to users, and must be the same for a saved state to load."""
        self.name, self.inputs, self.arguments = name, inputs, arguments
        if inputs:
            self.columns, self.batch_first = inputs[0].columns, all(node.batch_first for node in inputs)
            for trait in _INHERITED:
                setattr(self, trait, max(getattr(node, trait) for node in inputs))
            self.numbered = self.reads == NO_COLUMNS and all(node.indexed or node.numbered for node in inputs)
            self.has_originals = self.keeps_rows and all(node.has_originals for node in inputs)
            self.device = self._device_after(inputs)
            self.nesting = max(node.nesting for node in inputs) + self.joins
            self.flat_map = None if self.groups else inputs[0].flat_map

    def _device_after(self, inputs: Sequence["Node"]) -> Any:
        devices = {node.device for node in inputs}
        if devices != {None} and (len(devices) > 1 or not (self.keeps_rows or self.runs_on_device)):
            raise ValueError(f"{self.name} does not work on batches that are on a device; put to() after it")
        return inputs[0].device

    @property
    def title(self) -> str:
        """Its name, with that of any function that it calls."""
        return self.step.label if self.step and (self.inputs or self.step.calls_user) else self.name

    @property
    def input(self) -> "Node":
        return self.inputs[0]

    # Running

    def stream(self, context: Context, checkpoint: Any) -> Iterator[Chunk]:
        """Its chunks, from a checkpoint that one of them carried."""
        raise NotImplementedError

    def access(self, context: Context) -> RandomAccess:
        raise NotImplementedError

    def length(self, context: Context) -> int | None:
        """The exact number of elements, if that is known without reading them."""
        return context.input().length() if self.one_to_one else None

    def surely_endless(self, context: Context) -> bool:
        """An `endless` node still ends if what it repeats is empty, or if a filter keeps nothing."""
        inputs = enumerate(context.request.graph.inputs.get(self, ()))
        return self.count_follows and any(node.endless and context.input(n).surely_endless() for n, node in inputs)

    def open(self, context: Context, position: Position) -> Iterator[Chunk]:
        """An operator overrides this if it can reach an offset faster than by making the elements before it."""
        if context.request.by_index:
            return _scan(self.access(context), context.salt, position.offset, self.rows_each)
        checkpoint = self.Checkpoint() if position.checkpoint is None else position.checkpoint
        chunks = self.stream(context, restored(self.Checkpoint, checkpoint))
        return drop(chunks, position.offset) if position.offset else chunks

    def on_delivery(self, context: Context) -> tuple[Callable[[Chunk], list[Any]], Callable[[Any], Any]]:
        """A function from a chunk to an item for each element, and one from an item to its batch."""
        raise NotImplementedError

    # Resolving

    def ask(self, request: Request) -> Request:
        """What it asks of its inputs, given what is asked of it."""
        if self.reads is None:
            return request.anew(rearranged=False)
        columns = None if request.columns is None else request.columns | self.reads
        return request.anew(needs=self.reads, columns=columns, weighed=request.weighed)

    def uses_index(self, request: Request) -> bool:
        """Whether it runs by `access` even though it is read in sequence."""
        return self.indexed

    def steps(self, request: Request) -> Sequence[Step]:
        return () if self.step is None else (self.step,)

    def flat_inputs(self, rules: Rules) -> Sequence["Node"]:
        return self.inputs

    def needs_steady_tasks(self) -> bool:
        return self.step is not None and self.step.needs_steady_tasks()

    def calls_user(self) -> bool:
        """Whether a pass over it runs a user's code, anywhere."""
        return any(step is not None and step.calls_user for step in (self.step, self.measure))

    def needs_calling_thread(self, graph: Graph) -> bool:
        """Whether it runs a user's code that has asked for no workers."""
        return any(own and own.calls_user and own.place is Place.CALLER for own in (self.step, self.measure))

    def version(self) -> Any:
        """A value that changes if its source's data does, or None if that could change unnoticed."""
        return 0 if self.inputs and not (self.step and self.step.reads_files) else None

    def generators(self) -> Sequence[Any]:
        """A user's random generators that decide its order, and whose states are therefore saved with a position."""
        return ()

    # Describing

    def identity(self) -> Any:
        """What must be the same for a saved state to load."""
        return self.arguments

    def at_hand(self) -> bool:
        """Whether `length` can answer without reading a file or a row."""
        return True

    def locate(self, fragment: int, row: int) -> str:
        """For sources: where a row came from, in words."""
        return f"row {row}"


def restored(kind: Any, value: Any) -> Any:
    """A value of this type, from the lists that JSON made of its named tuples."""
    if typing.get_origin(kind) is list:
        return [restored(typing.get_args(kind)[0], item) for item in value]
    if hasattr(kind, "_fields") and not isinstance(value, kind):
        return kind(*map(restored, kind.__annotations__.values(), value))
    return value


def _scan(access: RandomAccess, salt: int, start: int, rows_each: int) -> Iterator[Chunk]:
    """Consecutive elements, in chunks that grow, so that the first come early."""
    stop, at = access
    most = max(1, tuning.current.planned_rows * min(rows_each, 8) // rows_each)
    size = min(4096, most)
    while start < stop:
        yield at(np.arange(start, min(start + size, stop)), salt).positioned(None, start)
        start, size = start + size, min(size * 2, most)
