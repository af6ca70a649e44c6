"""`split`."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeflow import checks
from pipeflow.columns.base import OutputFormat, counting_within, offsets_of
from pipeflow.columns.chunk import PART, PLACE, ROW, Chunk
from pipeflow.columns.memory import Array
from pipeflow.ops.order.keys import key_columns, key_pass
from pipeflow.ops.order.sample import Picker, Picking
from pipeflow.ops.rows.nodes import FilterNode
from pipeflow.plan.protocol.context import Context
from pipeflow.plan.protocol.memo import Memo
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.protocol.step import NO_COLUMNS, Step
from pipeflow.plan.protocol.task import Task
from pipeflow.randomness.keys import combine, scramble, uniform
from pipeflow.randomness.permutation import permute, shuffled

_SALT = 0x5B117  # keeps a split apart from a shuffle with the same seed


class Sizes:
    """Counts, or fractions that add up to 1."""

    def __init__(self, sizes: Sequence[float]) -> None:
        if not isinstance(sizes, Sequence | np.ndarray) or not len(sizes):
            raise TypeError(f"sizes must be a list of counts or of fractions, not {sizes!r}")
        self.counts = all(isinstance(size, numbers.Integral) for size in sizes)
        self.values = [int(size) if self.counts else size for size in sizes]
        for size in sizes:
            checks.number("each of sizes", size)
        if not self.counts and abs(sum(sizes) - 1) > 1e-6:
            raise ValueError(f"the fractions in sizes must add up to 1, not {sum(sizes):g}")

    def fractions(self) -> Array:
        edges: Array = np.cumsum([0, *self.values], dtype=float)
        return edges / (edges[-1] or 1)

    def edges(self, rows: int) -> list[int]:
        if not self.counts:
            return [round(edge * rows) for edge in self.fractions()[:-1].tolist()] + [rows]
        if sum(self.values) != rows:
            raise ValueError(f"the counts in sizes add up to {sum(self.values)}, but the dataset has {rows} rows")
        return list(offsets_of(np.array(self.values)).tolist())


class Part(Picking):
    def __init__(self, source: Node, sizes: Sizes, part: int, seed: int | None, stratify: str | None, memo: Memo):
        super().__init__("split", source, sizes=sizes.values, part=part, seed=seed, stratify=stratify)
        self.sizes, self.part, self.stratify, self.memo = sizes, part, stratify, memo
        self.seed = None if seed is None else combine(seed, _SALT)

    def count(self, size: int) -> int:
        edges = self.sizes.edges(size)
        return edges[self.part + 1] - edges[self.part]

    def picker(self, context: Context, size: int) -> Picker:
        first, seed = self.sizes.edges(size)[self.part], self.seed
        if self.stratify:
            order = self.memo.get(size, lambda: self._stratified(context, size))
            return lambda numbers, salt: order[numbers + first]
        return lambda numbers, salt: numbers + first if seed is None else permute(numbers + first, size, seed)

    def _stratified(self, context: Context, size: int) -> Array:
        """An order in which any run of rows holds every class in about its overall proportion."""
        classes: dict[Any, int] = {}
        with key_pass(context, self.input, self.stratify or "") as side:
            columns = key_columns(side, self.stratify or "")
            cells = (repr(cell) for column in columns for cell in column.each(OutputFormat.PYTHON))
            labels = np.fromiter((classes.setdefault(cell, len(classes)) for cell in cells), np.int64)
        rows = np.arange(size) if self.seed is None else shuffled(size, self.seed)
        rows = rows[np.argsort(labels[rows], kind="stable")]
        counts = np.bincount(labels)
        rank = counting_within(counts)
        order: Array = rows[np.argsort((rank + 0.5) / np.repeat(counts, counts), kind="stable")]
        edges = self.sizes.edges(size)
        for part in np.split(order, edges[1:-1]):
            part[:] = np.sort(part) if self.seed is None else part[shuffled(len(part), self.seed)]
        return order


class KeepPart(Step):
    """Decides by where a row came from, so the copies of a repeated row all go to one part."""

    label = "split"
    reads = writes = NO_COLUMNS
    resizes = True

    def __init__(self, low: float, high: float, seed: int) -> None:
        self.low, self.high, self.seed = low, high, seed

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        ids = chunk.element_ids()
        origin = scramble(scramble(ids[:, ROW], ids[:, PART]), ids[:, PLACE] & np.uint64(0xFFFFFFFF))
        chance = uniform(origin, self.seed)
        return chunk.take(np.flatnonzero((self.low <= chance) & (chance < self.high)))


def _refuse_reshuffled(source: Node) -> None:
    if source.reshuffled:
        raise ValueError(
            "split after a step that reshuffles would put other rows in the parts in each epoch; split first, "
            "then shuffle the parts"
        )


class StreamPart(FilterNode):
    def ask(self, request: Request) -> Request:
        return super().ask(request).checking(_refuse_reshuffled)


def split(source: Node, sizes: Sizes, seed: int | None, stratify: str | None) -> list[Node]:
    """With no seed, the rows keep their order."""
    _refuse_reshuffled(source)
    checks.present(stratify and [stratify], source.columns)
    parts = range(len(sizes.values))
    if source.indexed:
        memo = Memo()
        return [Part(source, sizes, part, seed, stratify, memo) for part in parts]
    if sizes.counts or seed is None or stratify:
        raise ValueError(
            "a stream splits only at random and by fractions, such as [0.9, 0.1]; for counts, randomize=False or "
            "stratify, make it indexed with streaming=False or cache()"
        )
    edges = sizes.fractions().tolist()
    steps = [KeepPart(edges[part], edges[part + 1], combine(seed, _SALT)) for part in parts]
    return [StreamPart("split", source, steps[part], sizes=sizes.values, part=part, seed=seed) for part in parts]
