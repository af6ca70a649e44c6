"""`to(device)`, and the built-in transforms that run after it."""

from collections.abc import Sequence
from typing import Any

from pipeflow.columns.base import OutputFormat
from pipeflow.columns.chunk import Chunk
from pipeflow.columns.devices import OnDevice, objects_moved, tensors_moved
from pipeflow.ops.rows.column_mapping import ColumnMapping
from pipeflow.ops.rows.nodes import MapNode
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.placement import Place, Workers
from pipeflow.plan.protocol.step import Step, column_set
from pipeflow.plan.protocol.task import Task
from pipeflow.randomness.draws import Draws
from pipeflow.randomness.keys import combine
from pipeflow.transforms.base import Transform


class Move(Step):
    place, needs_types = Place.MAIN_PROCESS, True

    def __init__(self, device: Any) -> None:
        self.label, self.device = f"to({device})", device

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        device = task.device or self.device
        form = OutputFormat.PINNED if device.type == "cuda" else OutputFormat.TORCH

        def work(part: Chunk, _: int) -> Chunk:
            cells = {name: tensors_moved(column.cells(form), device) for name, column in part.columns.items()}
            return part.holding({name: OnDevice.of(objects_moved(own, device)) for name, own in cells.items()})

        return task.on_elements(chunk, work)


class ToDevice(MapNode):
    """The draws of later steps are those that they would make without it, and a state loads with or without it."""

    transparent = True

    def __init__(self, source: Node, device: Any) -> None:
        if not (source.batched or source.flat_map):
            raise ValueError("to() moves batches, so put it after batch(); for single rows, give the iterator device=")
        if source.device is not None:
            raise ValueError(f"these batches are already on {source.device}")
        super().__init__("to", source, Move(device), device=str(device))
        self.device = device


class DeviceKernels(Step):
    """Runs built-in transforms on a batch at a time."""

    place: Place | Workers = Place.MAIN_PROCESS
    works_on_device = True

    def __init__(self, label: str, transforms: Sequence[Transform], mapping: ColumnMapping, skips: bool) -> None:
        for transform in transforms:
            if type(transform).on_device is Transform.on_device:
                raise ValueError(f"{type(transform).__name__} does not run on a device; map it before to()")
        self.label, self.transforms, self.mapping, self.resizes = label, transforms, mapping, skips
        self.reads, self.writes = column_set(mapping.inputs), mapping.written()

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        def work(part: Chunk, _: int) -> Chunk:
            inputs = zip(*(own.each(OutputFormat.FUNCTION) for own in self.mapping.read(part.columns)), strict=True)
            results = [self._run(list(cells), part.keys[row : row + 1], task) for row, cells in enumerate(inputs)]
            return part.holding(self.mapping.write(part.columns, list(map(OnDevice.of, zip(*results, strict=True)))))

        return task.on_elements(chunk, work, self.resizes)

    def _run(self, batches: list[Any], keys: Any, task: Task) -> list[Any]:
        for number, transform in enumerate(self.transforms):
            batches = transform.on_device(batches, Draws(keys, combine(task.node_id, number)))
        return batches
