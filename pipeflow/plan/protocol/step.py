"""Steps: stateless work on chunks, such as reading, mapping and collating."""

from collections.abc import Iterable
from typing import Any

from pipeflow.columns.chunk import Chunk
from pipeflow.plan.protocol.placement import Place, Workers
from pipeflow.plan.protocol.task import Task

Columns = frozenset[str] | None  # None stands for all, or for any
NO_COLUMNS: frozenset[str] = frozenset()


def column_set(names: Iterable[str] | None) -> Columns:
    return None if names is None else frozenset(names)


class Step:
    """A function from a chunk to a chunk. The optimiser may run it later than written, or together with others.

    It gives the same elements, unless it `resizes`, or a row fails: then it gives those before that row.
    """

    label: str
    place: Place | Workers = Place.ANYWHERE
    reads: Columns = None
    writes: Columns = None  # the columns whose values it makes, changes or removes

    resizes = False  # it drops or multiplies elements
    measures = False  # it gives `Chunk.measures`, for the operator that follows
    collates = False  # it turns groups of rows into batches
    stacks = False  # ... for which they must have one shape
    calls_user = False
    needs_types = False  # `None` and `[]` in the columns that it reads must first take the type of earlier rows
    names_columns = False  # a user's rows decide which columns come out
    reads_files = False  # that its rows name, and that may change at any time
    works_on_device = False
    device: Any = None  # that its batches are on
    timeout_excludes_start = False  # of its worker processes
    sent_for_each_pass = False  # worker processes start each pass with a new copy of it

    counted = True  # its rows are those that the statistics show for its node
    merged_ids: tuple[int, ...] = ()  # of earlier nodes whose work it does too
    expands = False  # its output may be much larger than its input
    task_scale = 1  # how many times the usual bytes suit one of its tasks

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        raise NotImplementedError

    def move_to(self, device: Any) -> None:
        """Called once, as the chain is built, if it follows `to`."""
        if not self.works_on_device or isinstance(self.place, Workers):
            what = "num_parallel_workers" if self.works_on_device else self.label
            raise ValueError(f"{what} does not work on batches that are on a device; put to() after it")
        self.device, self.place = device, Place.MAIN_PROCESS if self.place is Place.ANYWHERE else self.place

    def bytes_read_per_row(self) -> float:
        """For a step that fills a chunk of row numbers."""
        return 0

    def needs_steady_tasks(self) -> bool:
        """Whether the size of tasks could show in the draws of a global generator, and so must not follow timing."""
        return self.calls_user and self.place is Place.CALLER

    def can_follow(self, reads: frozenset[str], writes: frozenset[str]) -> bool:
        """Whether it may wait until after steps that were written after it, and that use these columns."""
        if self.reads is None or self.writes is None:
            return False
        return self.writes.isdisjoint(reads | writes) and self.reads.isdisjoint(writes)

    def split(self, names: frozenset[str]) -> "tuple[Step, Step | None]":
        """The part that makes these columns, and any part that can wait."""
        return self, None
