"""The step that runs built-in transforms on whole chunks."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeflow import checks
from pipeflow.columns.base import Column, counting_within
from pipeflow.columns.chunk import Chunk
from pipeflow.columns.joining import concat
from pipeflow.columns.memory import Array
from pipeflow.columns.stacking import restack, unstack_all
from pipeflow.ops.rows.column_mapping import ColumnMapping
from pipeflow.plan.protocol.placement import Place, Workers
from pipeflow.plan.protocol.step import Step, column_set
from pipeflow.plan.protocol.task import Task
from pipeflow.randomness.draws import Draws
from pipeflow.randomness.keys import combine, scramble
from pipeflow.transforms.base import Transform, marked_like
from pipeflow.transforms.read_file import ReadFile

_BULKY_ROWS, _UNSIZED_ROWS = 4, 64


class Numbered(NamedTuple):
    """A transform, and the place in the graph that its draws depend on, which fusion does not change."""

    transform: Transform
    nodes_back: int
    number: int


@dataclasses.dataclass(eq=False)
class Kernels(Step):
    label: str
    transforms: list[Numbered]
    mapping: ColumnMapping
    workers: Workers | None
    depth: int  # how many times the cells were batched
    resizes: bool  # it skips the rows that fail
    merged_ids: tuple[int, ...] = ()
    needs_types = True

    def __post_init__(self) -> None:
        self.transforms = _fused(self.transforms)
        kernels = [numbered.transform for numbered in self.transforms]
        self.calls_user = any(kernel.calls_user or hasattr(kernel, "cell") for kernel in kernels)
        self.reads_files = any(isinstance(kernel, ReadFile) for kernel in kernels)
        self.expands = any(kernel.expands or kernel.heavy for kernel in kernels)
        self.place = self.workers or _usual_place(kernels)
        self.reads, self.writes = column_set(self.mapping.inputs), self.mapping.written()

    @classmethod
    def of(
        cls,
        label: str,
        run: Sequence[Transform],
        mapping: ColumnMapping,
        workers: Workers | None,
        depth: int,
        skip: bool,
    ) -> "Kernels":
        for transform in run:
            if transform.whole_batches and not depth:
                raise ValueError(f"{type(transform).__name__} mixes the rows of a batch, so map it after batch()")
        return cls(label, [Numbered(item, 0, index) for index, item in enumerate(run)], mapping, workers, depth, skip)

    def leads_into(self, later: "Kernels") -> bool:
        """Whether the two could be one step."""
        if self.resizes or later.resizes or ((self.calls_user or later.calls_user) and self.workers != later.workers):
            return False
        return self.mapping.leads_into(later.mapping)

    @staticmethod
    def merged(run: Sequence[tuple["Kernels", int]]) -> "Kernels":
        """One step for these, each with its node's id, which stands at the last of the nodes."""
        (first, _), (_, last_id) = run[0], run[-1]
        if len(run) == 1:
            return first
        transforms = [own._replace(nodes_back=last_id - node_id) for step, node_id in run for own in step.transforms]
        label = f"map({', '.join(step.label.removeprefix('map(')[:-1] for step, _ in run)})"
        workers, ids = next((step.workers for step, _ in run if step.workers), None), tuple(n for _, n in run[:-1])
        return Kernels(label, transforms, first.mapping, workers, first.depth, False, ids)

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        def work(part: Chunk, _: int) -> Chunk:
            inputs = self.mapping.read(part.columns)
            columns = [marked_like(result, inputs[0]) for result in self._run(self.transforms, inputs, part.keys, task)]
            return part.holding(self.mapping.write(part.columns, columns))

        checks.present(self.mapping.inputs, chunk.columns)  # no row is at fault for that, so none may be skipped
        return task.on_rows(chunk, work, self.resizes)

    def _run(self, transforms: list[Numbered], columns: list[Column], keys: Array, task: Task) -> list[Column]:
        for number, (transform, nodes_back, index) in enumerate(transforms):
            task.stop_if_cancelled()
            if len(keys) > (rows := _rows_at_once(transform, last=number + 1 == len(transforms)) or len(keys)):
                return self._run_in_slices(transforms[number:], columns, keys, task, rows)
            draws = Draws(keys, combine(task.node_id - nodes_back, index), task.seeds_globals)
            columns = _on_rows(transform, columns, draws, self.depth - transform.whole_batches)
        return columns

    def _run_in_slices(
        self, transforms: list[Numbered], columns: list[Column], keys: Array, task: Task, rows: int
    ) -> list[Column]:
        parts, size = [], 0
        for start in range(0, len(keys), rows):
            inputs = [column.slice(start, start + rows) for column in columns]
            parts.append(self._run(transforms, inputs, keys[start : start + rows], task))
            task.reserve(size := size + sum(column.nbytes() for column in parts[-1]))
        return [concat(slices) for slices in zip(*parts, strict=True)]


def _usual_place(kernels: list[Transform]) -> Place:
    if any(kernel.calls_user for kernel in kernels):
        return Place.CALLER
    return Place.SHARED_POOL if any(kernel.heavy for kernel in kernels) else Place.ANYWHERE


def _rows_at_once(transform: Transform, last: bool) -> int | None:
    """Large results go on to the next transform a few at a time, and those of unknown size are counted as they come."""
    if transform.bulky and not last:
        return _BULKY_ROWS
    return _UNSIZED_ROWS if transform.bulky or isinstance(transform, ReadFile) else None


def _on_rows(transform: Transform, columns: list[Column], draws: Draws, depth: int) -> list[Column]:
    """Takes batches apart, so that the transform treats each row alone."""
    if not depth:
        return transform.apply(columns, draws)
    rows, sizes = unstack_all({f"input {number}": column for number, column in enumerate(columns)})
    draws.keys = scramble(np.repeat(draws.keys, sizes), counting_within(sizes))
    results = _on_rows(transform, list(rows.values()), draws, depth - 1)
    name = f"the result of {type(transform).__name__}"
    return [restack(name, result, sizes, columns[min(i, len(columns) - 1)]) for i, result in enumerate(results)]


def _fused(transforms: list[Numbered]) -> list[Numbered]:
    result: list[Numbered] = []
    for numbered in transforms:
        if result and (both := result[-1].transform.fuse(numbered.transform)):
            result[-1] = numbered._replace(transform=both)
        else:
            result.append(numbered)
    return result
