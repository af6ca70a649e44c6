"""`batch` and `padded_batch`: consecutive rows make a batch."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pipeflow import checks
from pipeflow.columns.chunk import START, Chunk, Position
from pipeflow.ops.batching.collate import BatchInfo, CallCollate, Collator, MapThenStack, RaggedForms, Stack
from pipeflow.ops.batching.pad import Pad
from pipeflow.ops.batching.pad_options import Padding, PadInfo
from pipeflow.ops.rows.column_mapping import ColumnMapping, replaced_names
from pipeflow.plan.protocol.branches import Unite, owed_in_lanes, side_by_side
from pipeflow.plan.protocol.node import Context, Flow, Node, Pushdown, grouped
from pipeflow.plan.protocol.placement import Workers
from pipeflow.plan.protocol.reader import ChunkReader
from pipeflow.plan.protocol.step import Owed

BatchSize = int | Callable[[BatchInfo], int]
_UNWRAP = Unite("batch")
_UNWRAP.counted = False


def ungrouped(
    owed: tuple[Owed, ...], context: Context, node: Node
) -> tuple[Callable[[Chunk], Chunk], tuple[Owed, ...]]:
    """How to see a chunk's elements as rows. Batches that are not yet collated move into a lane, and stay deferred."""
    if not grouped(owed):
        return lambda chunk: chunk, owed
    return lambda chunk: side_by_side([chunk]), owed_in_lanes([owed], context.owe(node, _UNWRAP))


class Batching(Node):
    """A node that decides which rows share a batch. `step` collates them later."""

    step: Collator

    def __init__(self, name: str, source: Node, step: Collator, drop_remainder: bool, **arguments: Any) -> None:
        self.step, dropping = step, checks.flag("drop_remainder", drop_remainder)
        super().__init__(name, source, **arguments, drop_remainder=dropping or None)
        self.batched, self.batch_first, self.drops_remainder = source.batched + 1, step.batch_first, dropping
        self.columns, self.rows_each = step.names_after(None if step.calls_user else source.columns), 1

    def length(self, context: Context) -> int | None:
        if not (self.count_follows and self.batch_size) or (rows := self.input_length(context)) is None:
            return None
        return rows // self.batch_size if self.drops_remainder else -(-rows // self.batch_size)


class Batch(Batching):
    def __init__(
        self, name: str, source: Node, size: BatchSize, drop_remainder: bool, step: Collator, **arguments: Any
    ):
        self.size = size if callable(size) else checks.integer("batch_size", size)
        self.batch_size = None if callable(self.size) else self.size
        self.count_follows = self.batch_size is not None
        super().__init__(name, source, step, drop_remainder, batch_size=self.batch_size or "callable", **arguments)

    def demand(self, context: Context) -> Pushdown:
        stacks = self.step.stacks
        return Pushdown(context.hints.columns if stacks else None, batch_size=self.batch_size or 1, stacks=stacks)

    def open(self, context: Context, position: Position = START) -> Flow:
        checkpoint, skip = position
        if (
            checkpoint and self.batch_size and self.input.indexed
        ):  # it can seek past the batches, and need not plan them
            (_, row), number = checkpoint
            position = ((None, row + skip * self.batch_size), number + skip), 0
        return super().open(context, position)

    def stream(self, context: Context, checkpoint: Any) -> Flow:
        position, number = checkpoint or (None, 0)
        flow = self.input_flow(context, position)
        wrap, owed = ungrouped(flow.owed, context, self)
        end = self.input_length(context) if self.input.indexed and not self.drops_remainder else None
        chunks = self._chunks(ChunkReader(map(wrap, flow.chunks), position), number, context.run.epoch, end)
        return Flow(chunks, (*owed, context.owe(self, self.step)))

    def _chunks(self, reader: ChunkReader, number: int, epoch: int, end: int | None) -> Iterator[Chunk]:
        """Where the `end` of the rows is known, a short last batch goes with the others, which saves a task."""
        while ready := reader.ready():
            checkpoint, size = (reader.position, number), self.size
            if callable(size):
                size = ready = checks.integer("the result of batch_size", size(BatchInfo(number, epoch)))
            last = self.batch_size and number * size + ready == end
            rows = reader.take(ready if last else max(size, ready // size * size))
            if len(rows) < size and self.drops_remainder:
                return
            sizes = np.full(-(-len(rows) // size), size)
            sizes[-1] -= -len(rows) % size
            yield rows.grouped(sizes, np.arange(number, number + len(sizes))).positioned(checkpoint)
            number += len(sizes)


class Collating(Batching):
    """Collates the batches that a batch sampler chose."""

    count_follows = True

    def length(self, context: Context) -> int | None:
        return self.input_length(context)

    def open(self, context: Context, position: Position = START) -> Flow:
        return self.input_flow(context, position).owing(context.owe(self, self.step))


def batch(
    source: Node,
    size: BatchSize,
    drop_remainder: bool,
    workers: Workers | None,
    per_batch_map: Any,
    mapping: ColumnMapping,
    ragged: RaggedForms | None,
    collate_fn: Any,
) -> Node:
    if collate_fn is not None and (per_batch_map is not None or ragged):
        raise ValueError("collate_fn replaces stacking, so it cannot be combined with per_batch_map or ragged")
    if per_batch_map is None and (mapping.inputs or mapping.outputs):
        raise ValueError("input_columns and output_columns are for per_batch_map, which is not given")
    if collate_fn is not None:
        call = CallCollate(checks.function("collate_fn", collate_fn), workers)
        node = Batch("batch", source, size, drop_remainder, call, collate_fn=True)
    elif per_batch_map is not None:
        checks.present(mapping.inputs, source.columns)
        step = MapThenStack(checks.function("per_batch_map", per_batch_map), mapping, ragged, workers)
        node = Batch("batch", source, size, drop_remainder, step, per_batch_map=True, ragged=ragged)
        if names := source.columns:
            inputs = mapping.inputs or names
            node.columns = step.names_after(replaced_names(names, inputs, mapping.outputs or inputs))
    else:
        node = Batch("batch", source, size, drop_remainder, Stack("batch", ragged, workers), ragged=ragged)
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
