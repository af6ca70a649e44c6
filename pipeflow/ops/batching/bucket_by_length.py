"""`bucket_by_length`: by boundaries, or by sorting within pools."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pipeflow import checks
from pipeflow.columns.base import OutputFormat, offsets_of, spans
from pipeflow.columns.chunk import ROW, Chunk, Position, measures_of
from pipeflow.columns.memory import Array
from pipeflow.columns.stacking import lengths_along
from pipeflow.ops.batching.batch import Batching, Functions
from pipeflow.ops.batching.bucket import Buckets
from pipeflow.ops.batching.collate import Collator
from pipeflow.ops.batching.pad import Pad
from pipeflow.ops.batching.pad_options import Padding, PadInfo
from pipeflow.plan.protocol.context import Context
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.placement import Place
from pipeflow.plan.protocol.reader import ChunkReader
from pipeflow.plan.protocol.step import NO_COLUMNS, Step
from pipeflow.plan.protocol.task import Task
from pipeflow.randomness.keys import combine
from pipeflow.randomness.permutation import shuffled

NAME = "bucket_by_length"
_BATCHES_IN_POOL = 128
_WITH_COLLATE_FN = {
    "column_names",
    "batch_size",
    "max_tokens",
    "length_column",
    "pool_size",
    "axis",
    "pad_to_multiple_of",
}
_PER_UNIT = 1000  # a duration in seconds is measured to the millisecond


@dataclasses.dataclass(eq=False)
class MeasureLength(Step):
    """The measure is in thousandths, since a `length_column` may hold fractions."""

    names: tuple[str, ...]
    function: Callable[..., Any] | None
    length_column: str | None
    pad: Pad
    max_tokens: int | None
    below: int | None = None
    reads: frozenset[str] = NO_COLUMNS
    label, counted, writes, measures, needs_types = NAME, False, NO_COLUMNS, True, True

    def __post_init__(self) -> None:
        self.calls_user, self.reads = (
            self.function is not None,
            frozenset([self.length_column] if self.length_column else self.names),
        )
        self.place = Place.CALLER if self.calls_user else Place.ANYWHERE

    def width(self, measures: Array) -> Array:
        """In thousandths too: what a row is padded to, if it is the longest of its batch."""
        if self.length_column and self.pad.multiple == 1:
            return measures
        whole = -(-measures // _PER_UNIT)
        widths: Array = np.max([self.pad.width(whole, name) for name in self.names], axis=0)
        return widths * _PER_UNIT

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        checks.present(self.reads, chunk.columns)
        results = None
        if self.function:
            cells = [chunk.columns[name].copy().cells(OutputFormat.FUNCTION) for name in self.names]
            chunk, results = task.call_each(self.function, chunk, cells)

        def work(part: Chunk, start: int) -> Chunk:
            lengths = self._lengths(part) if results is None else _numbers(results[start : start + len(part)])
            measures = lengths * _PER_UNIT if lengths.dtype.kind == "i" else np.ceil((lengths * _PER_UNIT).round(2))
            self._check(measures.astype(np.int64), lengths)
            return part.measured(measures.astype(np.int64))

        return task.on_elements(chunk, work)

    def _lengths(self, chunk: Chunk) -> Array:
        if self.length_column:
            return _numbers(chunk.columns[self.length_column].whole(OutputFormat.NUMPY))
        lengths = [lengths_along(name, chunk.columns[name], self.pad.axis) for name in self.names]
        if self.pad.truncate:
            limits = [self.pad.fixed_length(name) or self.pad.max_length or 2**62 for name in self.names]
            lengths = list(map(np.minimum, lengths, limits))
        longest: Array = np.max(lengths, axis=0)
        return longest

    def _check(self, measures: Array, lengths: Array) -> None:
        if self.max_tokens and self.width(measures).max() > self.max_tokens * _PER_UNIT:
            raise ValueError(
                f"a row of length {lengths.max()} is, with its padding, over max_tokens={self.max_tokens} on its own; "
                "raise max_tokens, or give max_length and truncate"
            )
        if self.below and lengths.max() >= self.below:
            raise ValueError(
                f"pad_to_bucket_boundary needs lengths below the last boundary, {self.below}, not {lengths.max()}"
            )


def _numbers(values: Any) -> Array:
    array = np.asarray(values)
    if array.ndim != 1 or array.dtype.kind not in "iuf" or not (np.isfinite(array) & (array >= 0)).all():
        raise ValueError(f"a length must be one number that is not negative, not {values[0]!r}")
    return array.astype(np.float64 if array.dtype.kind == "f" else np.int64)


def _checked(boundaries: Any, sizes: Any, usual_size: int) -> tuple[list[int], list[int]]:
    boundaries = _integers("bucket_boundaries", boundaries)
    if boundaries != sorted(set(boundaries)):
        raise ValueError(f"bucket_boundaries must rise strictly, not {boundaries}")
    sizes = _integers("bucket_batch_sizes", [usual_size] * (len(boundaries) + 1) if sizes is None else sizes)
    if len(sizes) != len(boundaries) + 1:
        raise ValueError(f"bucket_batch_sizes needs {len(boundaries) + 1} entries, one more than bucket_boundaries")
    return boundaries, sizes


def _within_tokens(boundaries: list[int], sizes: list[int], measure: MeasureLength) -> tuple[list[int], list[int]]:
    if not (tokens := measure.max_tokens):
        return boundaries, sizes
    while boundaries[-1] <= tokens and not measure.below:  # the open last bucket needs bounds of its own
        boundaries, sizes = [*boundaries, boundaries[-1] * 5 // 4 + 1], [*sizes, sizes[-1]]
    longest = np.array([*boundaries, boundaries[-1]]) * _PER_UNIT - (1 if measure.length_column else _PER_UNIT)
    return boundaries, np.clip(tokens * _PER_UNIT // np.maximum(measure.width(longest), 1), 1, sizes).tolist()


class ByBoundaries(Buckets):
    def __init__(
        self,
        source: Node,
        measure: MeasureLength,
        collator: Collator,
        drop_remainder: bool,
        boundaries: Any,
        sizes: Any,
        to_boundary: bool,
        shown: dict[str, Any],
    ) -> None:
        self.measure, self.batch_size = measure, shown["batch_size"]
        if shown["pool_size"] or (self.batch_size and sizes is not None):
            raise ValueError(
                "with bucket_boundaries, give no pool_size, and batch_size or bucket_batch_sizes but not both"
            )
        boundaries, sizes = _checked(boundaries, sizes, self.batch_size or measure.max_tokens or 1)
        if checks.flag("pad_to_bucket_boundary", to_boundary):
            measure.pad.labels_are_widths, measure.below = True, boundaries[-1]
        shown |= {
            "bucket_boundaries": boundaries,
            "bucket_batch_sizes": sizes,
            "pad_to_bucket_boundary": to_boundary or None,
        }
        super().__init__(NAME, source, collator, drop_remainder, **shown)
        self.boundaries, self.sizes = map(np.array, _within_tokens(boundaries, sizes, measure))

    def bucket_of(self, measures: Array) -> Array:
        small = len(self.boundaries) < 2**15  # NumPy sorts 16-bit integers by radix
        return np.searchsorted(self.boundaries * _PER_UNIT, measures, "right").astype(np.int16 if small else np.int64)

    def capacity(self, buckets: Array) -> Array:
        return self.sizes[buckets]

    def labels(self, buckets: Array) -> Array | None:
        return np.asarray(self.boundaries.take(buckets, mode="clip") - 1)


class ByPools(Batching):
    measure: MeasureLength

    def __init__(
        self, source: Node, measure: MeasureLength, collator: Collator, drop_remainder: bool, shown: dict[str, Any]
    ) -> None:
        super().__init__(NAME, source, collator, drop_remainder, **shown)
        self.measure, self.batch_size, self.pool_size = measure, shown["batch_size"], shown["pool_size"]
        self.count_follows = measure.max_tokens is None

    def stream(self, context: Context, checkpoint: Position) -> Iterator[Chunk]:
        reader = ChunkReader(context.input().open(checkpoint), checkpoint)
        while reader.ready():
            checkpoint, pool = reader.position, self._take_pool(reader)
            measures, spare = measures_of(pool), 0
            if not self.measure.max_tokens and self.batch_size:
                spare = len(pool) % self.batch_size
            order = np.argsort(measures[: len(pool) - spare], kind="stable")
            sizes = self._cut(measures[order])
            if self.shuffled:  # seeded by the rows' order, so it changes exactly when the shuffle before it does
                turn = shuffled(len(sizes), combine(*pool.ids[:16, ROW].tolist()))
                order, sizes = order[spans(offsets_of(sizes)[turn], sizes[turn])], sizes[turn]
            if spare and not self.drops_remainder:
                order, sizes = np.append(order, np.arange(len(order), len(pool))), np.append(sizes, spare)
            if len(sizes):
                yield pool.measured(None).take(order).grouped(sizes).positioned(checkpoint)

    def _take_pool(self, reader: ChunkReader) -> Chunk:
        tokens, size = self.measure.max_tokens, self.batch_size
        if tokens is None:
            assert size is not None
            return reader.take(max(1, (self.pool_size or size * _BATCHES_IN_POOL) // size) * size)
        if self.pool_size:
            return reader.take(self.pool_size)
        rows, budget = (size or tokens) * _BATCHES_IN_POOL, tokens * _PER_UNIT * _BATCHES_IN_POOL
        return reader.take(rows, budget, measures_of)

    def _cut(self, ascending: Array) -> Array:
        tokens, size = self.measure.max_tokens, self.batch_size
        if tokens is None:
            return np.full(len(ascending) // (size or 1), size)
        fitting = np.minimum(
            tokens * _PER_UNIT // np.maximum(self.measure.width(ascending), 1), size or tokens * _PER_UNIT
        )
        sizes, left = [], len(ascending)
        while left:  # from the longest down, since a batch's longest row decides how many fit
            sizes.append(min(left, int(fitting[left - 1])))
            left -= sizes[-1]
        return np.array(sizes[::-1])


def _integers(name: str, values: Any) -> list[int]:
    if not isinstance(values, Sequence | np.ndarray) or not len(values):
        raise TypeError(f"{name} must be a list of integers, not {values!r}")
    return [checks.integer(f"each of {name}", value) for value in values]


def bucket_by_length(
    source: Node,
    names: tuple[str, ...],
    boundaries: Sequence[int] | None,
    sizes: Sequence[int] | None,
    function: Callable[..., Any] | None,
    pad_info: PadInfo | None,
    to_boundary: bool,
    drop_remainder: bool,
    batch_size: int | None,
    max_tokens: int | None,
    length_column: str | None,
    pool_size: int | None,
    options: Padding,
    functions: Functions,
) -> Node:
    if function is not None and length_column is not None:
        raise ValueError("give element_length_function or length_column, not both")
    if sizes is None and batch_size is None and max_tokens is None:
        raise ValueError("give batch_size or max_tokens, or bucket_batch_sizes with bucket_boundaries")
    pad, function = (
        Pad(NAME, pad_info, options, names),
        function and checks.function("element_length_function", function),
    )
    measure = MeasureLength(names, function, length_column, pad, max_tokens)
    checks.present([*names, *measure.reads], source.columns)
    shown: dict[str, Any] = {"column_names": names, "batch_size": batch_size, "max_tokens": max_tokens}
    shown |= {"length_column": length_column, "pool_size": pool_size, "pad_info": pad_info, **options.given()}
    collator = _collator(source, functions, to_boundary, shown) or pad
    if boundaries is not None:
        return ByBoundaries(source, measure, collator, drop_remainder, boundaries, sizes, to_boundary, shown)
    if sizes is not None or to_boundary:
        raise ValueError("bucket_batch_sizes and pad_to_bucket_boundary need bucket_boundaries")
    return ByPools(source, measure, collator, drop_remainder, shown)


def _collator(source: Node, functions: Functions, to_boundary: bool, shown: dict[str, Any]) -> Collator | None:
    if (collator := functions.collator(source)) is not None:
        given = [name for name, value in shown.items() if value is not None and name not in _WITH_COLLATE_FN]
        if to_boundary or given:
            name = "pad_to_bucket_boundary" if to_boundary else given[0]
            raise ValueError(f"collate_fn replaces padding, so it cannot be combined with {name}")
        shown["collate_fn"] = True
    return collator
