"""Sources whose rows are in memory, or need none."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pipeflow.columns.arrays import Dense
from pipeflow.columns.base import Column
from pipeflow.columns.chunk import ROW, Chunk
from pipeflow.ops.sources.table import IndexedSource, Table
from pipeflow.plan.protocol.context import Context
from pipeflow.plan.protocol.step import NO_COLUMNS, Step
from pipeflow.plan.protocol.task import Task


class InMemory(Table):
    """`make` builds the columns on first use. `origins` names the file of each row."""

    borrows = False  # its columns lie in a user's arrays

    def __init__(
        self,
        name: str,
        make: Callable[[], Mapping[str, Column]],
        names: tuple[str, ...] | None,
        size: int | None = None,
        origins: list[str] | None = None,
        **arguments: Any,
    ) -> None:
        super().__init__(name, **arguments)
        self.make, self.columns, self.size, self.origins = make, names, size, origins

    def load(self, context: Context) -> Mapping[str, Column]:
        return self.make()

    def length(self, context: Context) -> int | None:
        return super().length(context) if self.size is None else self.size

    def at_hand(self) -> bool:
        return self.size is not None or super().at_hand()

    def version(self) -> Any:
        return None if self.borrows else 0

    def identity(self) -> Any:
        return self.columns, self.size or len(next(iter(self.tables.get(None, self.make).values())))

    def locate(self, fragment: int, row: int) -> str:
        return f"row {row}" + (f" ({self.origins[row]})" if self.origins else "")


class Count(Step):
    label = "RangeDataset"
    reads, writes = NO_COLUMNS, frozenset(["index"])

    def __init__(self, numbers: range) -> None:
        self.numbers = numbers

    def bytes_read_per_row(self) -> float:
        return 8

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        rows = chunk.ids[:, ROW].astype(np.int64)
        return chunk.holding({"index": Dense(rows * self.numbers.step + self.numbers.start)})


class Range(IndexedSource):
    step: Count

    def __init__(self, numbers: range) -> None:
        if not all(
            -(2**63) <= number < 2**63 for number in (numbers.start, numbers.stop, numbers.stop - numbers.start)
        ):
            raise ValueError(f"start, stop and their difference must fit int64, unlike those of {numbers}")
        super().__init__("RangeDataset", start=numbers.start, stop=numbers.stop, step=numbers.step)
        self.columns, self.step = ("index",), Count(numbers)

    def version(self) -> Any:
        return 0

    def size_of(self, context: Context) -> int:
        return len(self.step.numbers)
