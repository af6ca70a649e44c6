"""`batch` and `padded_batch`: consecutive rows make a batch."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeflow import checks
from pipeflow.columns.chunk import START, Chunk, Position
from pipeflow.ops.batching.collate import BatchInfo, CallCollate, Collator, MapThenStack, RaggedForms, Stack
from pipeflow.ops.batching.pad import Pad
from pipeflow.ops.batching.pad_options import Padding, PadInfo
from pipeflow.ops.rows.column_mapping import ColumnMapping
from pipeflow.ops.rows.nodes import MapNode
from pipeflow.ops.rows.select import Prune
from pipeflow.ops.rows.user_step import CallOptions
from pipeflow.plan.protocol.branches import as_rows
from pipeflow.plan.protocol.context import Context
from pipeflow.plan.protocol.graph import Graph
from pipeflow.plan.protocol.node import Node, restored
from pipeflow.plan.protocol.placement import Workers
from pipeflow.plan.protocol.reader import ChunkReader
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.protocol.step import NO_COLUMNS, Step

BatchSize = int | Callable[[BatchInfo], int]


class Batching(Node):
    """A node that decides which rows share a batch. `step` collates them later."""

    step: Collator
    groups = True
    batch_size: int | None = None

    def __init__(self, name: str, source: Node, step: Collator, drop_remainder: bool, **arguments: Any) -> None:
        self.step, dropping = step, checks.flag("drop_remainder", drop_remainder)
        super().__init__(name, source, **arguments, drop_remainder=dropping or None)
        self.batched, self.batch_first, self.drops_remainder = source.batched + 1, step.batch_first, dropping
        self.columns, self.rows_each = step.names_after(None if step.calls_user else source.columns), 1

    def ask(self, request: Request) -> Request:
        return self.step.ask(request.anew(needs=NO_COLUMNS), self.measure.reads if self.measure else NO_COLUMNS)

    def length(self, context: Context) -> int | None:
        if not (self.count_follows and self.batch_size) or (rows := context.input().length()) is None:
            return None
        return rows // self.batch_size if self.drops_remainder else -(-rows // self.batch_size)


class Batch(Batching):
    reads = NO_COLUMNS

    class Checkpoint(NamedTuple):
        position: Position = START
        number: int = 0

    def __init__(
        self, name: str, source: Node, size: BatchSize, drop_remainder: bool, step: Collator, **arguments: Any
    ):
        self.size = size if callable(size) else checks.integer("batch_size", size)
        self.batch_size = None if callable(self.size) else self.size
        self.count_follows = self.batch_size is not None
        super().__init__(name, source, step, drop_remainder, batch_size=self.batch_size or "callable", **arguments)

    def ask(self, request: Request) -> Request:
        asked = super().ask(request)._replace(batch_size=self.batch_size or 1, stacks=self.step.stacks)
        return asked._replace(columns=request.columns, weighed=request.weighed) if self.step.stacks else asked

    def calls_user(self) -> bool:
        return callable(self.size) or super().calls_user()

    def needs_calling_thread(self, graph: Graph) -> bool:
        return callable(self.size) or super().needs_calling_thread(graph)

    def steps(self, request: Request) -> Sequence[Step]:
        """A column that nothing uses need not stack, whether or not its source could leave it out."""
        used = request.columns_to_read
        return [Prune(used), self.step] if used is not None and self.step.stacks else [self.step]

    def open(self, context: Context, position: Position) -> Iterator[Chunk]:
        rows, number = restored(self.Checkpoint, position.checkpoint or ())
        if self.batch_size and self.input.indexed and rows.checkpoint is None:  # it need not plan the batches it skips
            rows = rows._replace(offset=rows.offset + position.offset * self.batch_size)
            position = Position(self.Checkpoint(rows, number + position.offset))
        return super().open(context, position)

    def stream(self, context: Context, checkpoint: Checkpoint) -> Iterator[Chunk]:
        """Where the number of rows is known, a short last batch goes with the others, which saves a task."""
        reader, number = (
            ChunkReader(map(as_rows, context.input().open(checkpoint.position)), checkpoint.position),
            checkpoint.number,
        )
        end = context.input().length() if self.input.indexed and self.batch_size and not self.drops_remainder else None
        while ready := reader.ready():
            checkpoint, size = self.Checkpoint(reader.position, number), self.size
            if callable(size):
                size = ready = checks.integer("the result of batch_size", size(BatchInfo(number, context.epoch)))
            rows = reader.take(ready if number * size + ready == end else max(size, ready // size * size))
            if len(rows) < size and self.drops_remainder:
                return
            sizes = np.full(-(-len(rows) // size), size)
            sizes[-1] -= -len(rows) % size
            yield rows.grouped(sizes, np.arange(number, number + len(sizes))).positioned(checkpoint)
            number += len(sizes)


class Collating(MapNode):
    """Collates the batches that a batch sampler chose."""

    step: Collator

    def __init__(self, sampled: Node, step: Collator) -> None:
        super().__init__("batch", sampled, step)
        self.batched, self.columns = 1, step.names_after(None if step.calls_user else sampled.columns)

    def ask(self, request: Request) -> Request:
        return self.step.ask(super().ask(request), NO_COLUMNS)


class Functions(NamedTuple):
    """What a user may give in place of plain stacking, and how it is called."""

    per_batch_map: Any
    collate_fn: Any
    options: CallOptions

    def collator(self, source: Node) -> CallCollate | None:
        if self.options.as_python and self.collate_fn is None and self.per_batch_map is None:
            raise ValueError("as_python is for collate_fn or per_batch_map, and neither is given")
        if self.collate_fn is None:
            return None
        return CallCollate(checks.function("collate_fn", self.collate_fn), self.options, source.has_originals)


def batch(
    source: Node,
    size: BatchSize,
    drop_remainder: bool,
    functions: Functions,
    mapping: ColumnMapping,
    ragged: RaggedForms | None,
) -> Node:
    per_batch_map, options = functions.per_batch_map, functions.options
    if per_batch_map is None and (mapping.inputs or mapping.outputs):
        raise ValueError("input_columns and output_columns are for per_batch_map, which is not given")
    if call := functions.collator(source):
        if per_batch_map is not None or ragged:
            raise ValueError("collate_fn replaces stacking, so it cannot be combined with per_batch_map or ragged")
        return Batch("batch", source, size, drop_remainder, call, collate_fn=True)
    if per_batch_map is None:
        return Batch("batch", source, size, drop_remainder, Stack("batch", ragged, options.workers), ragged=ragged)
    step = MapThenStack(checks.function("per_batch_map", per_batch_map), mapping, ragged, options)
    node = Batch("batch", source, size, drop_remainder, step, per_batch_map=True, ragged=ragged)
    node.columns = step.names_after(mapping.names_after(source.columns))
    return node


def padded_batch(
    source: Node,
    size: BatchSize,
    drop_remainder: bool,
    workers: Workers | None,
    pad_info: PadInfo | None,
    options: Padding,
) -> Node:
    step = Pad("padded_batch", pad_info, options, workers=workers)
    return Batch("padded_batch", source, size, drop_remainder, step, pad_info=pad_info, **options.given())
