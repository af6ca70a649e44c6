"""The step that runs built-in transforms on whole chunks."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeflow import checks
from pipeflow.columns.base import Column, counting_within
from pipeflow.columns.build import concat
from pipeflow.columns.chunk import Chunk
from pipeflow.columns.memory import Array
from pipeflow.columns.stacking import restack, unstack_all
from pipeflow.ops.rows.column_mapping import ColumnMapping
from pipeflow.plan.protocol.placement import Place, Workers
from pipeflow.plan.protocol.step import Step
from pipeflow.plan.protocol.task import StoppedError, Task
from pipeflow.randomness.draws import Draws
from pipeflow.randomness.keys import combine, scramble
from pipeflow.transforms.base import Transform

_BULKY_ROWS = 4


class Placed(NamedTuple):
    """A transform, and the place in the graph that its draws depend on, which fusion does not change."""

    transform: Transform
    nodes_back: int
    number: int


@dataclasses.dataclass(eq=False)
class Kernels(Step):
    label: str
    transforms: list[Placed]
    mapping: ColumnMapping
    workers: Workers | None
    depth: int  # how many times the cells were batched
    skip: bool

    def __post_init__(self) -> None:
        self.transforms = _fused(self.transforms)
        kernels = [placed.transform for placed in self.transforms]
        self.calls_user = any(kernel.calls_user for kernel in kernels)
        self.expands = any(kernel.expands or kernel.heavy for kernel in kernels)
        usual = Place.SHARED_POOL if any(kernel.heavy for kernel in kernels) else Place.ANYWHERE
        self.place = self.workers or (Place.CALLER if self.calls_user else usual)
        self.writes = self.touches = self.mapping.touched()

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
        return cls(label, [Placed(item, 0, index) for index, item in enumerate(run)], mapping, workers, depth, skip)

    def absorb(self, node_id: int, later: Step, later_node_id: int) -> Step | None:
        if not isinstance(later, Kernels) or self.skip or later.skip or not (self.mapping.last and later.mapping.first):
            return None
        if (self.calls_user or later.calls_user) and self.workers != later.workers:
            return None
        names, following = self.mapping.outputs or self.mapping.inputs, later.mapping
        if following.inputs != names or following.outputs not in (None, names) or not following.last:
            return None
        gap = later_node_id - node_id
        transforms = [placed._replace(nodes_back=placed.nodes_back + gap) for placed in self.transforms]
        label = f"{self.label[:-1]}, {later.label.removeprefix('map(')}"
        return Kernels(
            label, transforms + later.transforms, self.mapping, self.workers or later.workers, self.depth, False
        )

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        def work(part: Chunk, _: int) -> Chunk:
            columns = self._run(self.transforms, self.mapping.read(part.columns), part.keys, task)
            return part.holding(self.mapping.write(part.columns, columns))

        checks.present(self.mapping.inputs, chunk.columns)  # no row is at fault for that, so none may be skipped
        return task.on_rows(chunk, work, self.skip)

    def _run(self, transforms: list[Placed], columns: list[Column], keys: Array, task: Task) -> list[Column]:
        for number, (transform, nodes_back, index) in enumerate(transforms):
            if task.switch.off:
                raise StoppedError
            if transform.bulky and len(keys) > _BULKY_ROWS and number + 1 < len(transforms):
                cuts = [(start, start + _BULKY_ROWS) for start in range(0, len(keys), _BULKY_ROWS)]
                rest = transforms[number:]
                parts = [self._run(rest, [c.slice(*cut) for c in columns], keys[slice(*cut)], task) for cut in cuts]
                return [concat(pieces) for pieces in zip(*parts, strict=True)]
            draws = Draws(keys, combine(task.node_id - nodes_back, index), task.seeds_globals)
            columns = _on_rows(transform, columns, draws, self.depth - transform.whole_batches)
        return columns


def _on_rows(transform: Transform, columns: list[Column], draws: Draws, depth: int) -> list[Column]:
    """Takes batches apart, so that the transform treats each row alone."""
    if not depth:
        return transform.apply(columns, draws)
    rows, sizes = unstack_all({f"input {number}": column for number, column in enumerate(columns)})
    draws.keys = scramble(np.repeat(draws.keys, sizes), counting_within(sizes))
    results = _on_rows(transform, list(rows.values()), draws, depth - 1)
    name = f"the result of {type(transform).__name__}"
    return [restack(name, result, sizes, columns[min(i, len(columns) - 1)]) for i, result in enumerate(results)]


def _fused(transforms: list[Placed]) -> list[Placed]:
    result: list[Placed] = []
    for placed in transforms:
        if result and (both := result[-1].transform.fuse(placed.transform)):
            result[-1] = placed._replace(transform=both)
        else:
            result.append(placed)
    return result
