"""Steps: the stateless work that a chunk still owes, such as reading, mapping and collating."""

from typing import NamedTuple

from pipeflow.columns.chunk import Chunk
from pipeflow.plan.protocol.placement import Place, Workers
from pipeflow.plan.protocol.task import Task


class Step:
    """A function from a chunk to a chunk with the same elements, unless a row fails or the step is a filter."""

    label: str
    place: Place | Workers = Place.ANYWHERE
    calls_user = False
    collates = False  # it turns groups of rows into batches
    stacks = False  # ... which it needs to be of one shape
    needs_types = False  # columns of only nulls or empty lists must first take the type of earlier rows
    names_columns = False  # a user's rows decide which columns come out
    counted = True  # its rows are those that the statistics show for its node
    expands = False  # its output may be much larger than its input
    task_scale = 1  # how many times the usual bytes suit one of its tasks
    row_bytes: float | None = None  # for a read that knows the size of its rows
    writes: frozenset[str] | None = None  # the columns whose values it makes or removes; None for any
    touches: frozenset[str] | None = None  # those, and the ones it reads

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        raise NotImplementedError

    def needs_steady_tasks(self) -> bool:
        return self.calls_user and self.place is Place.CALLER

    def divide(self, names: frozenset[str]) -> "tuple[Step, Step | None]":
        """The part that yields these columns, and any part that can wait."""
        return self, None

    def absorb(self, node_id: int, later: "Step", later_node_id: int) -> "Step | None":
        """One faster step in place of this one and the next."""
        return None


class Owed(NamedTuple):
    """A step in one graph. `lane` leads to the input of a concat, zip or mix that it applies to."""

    step: Step
    node_id: int
    lane: tuple[int, ...] = ()
    moved_to: Workers | None = None

    @property
    def place(self) -> Place | Workers:
        return self.moved_to or self.step.place
