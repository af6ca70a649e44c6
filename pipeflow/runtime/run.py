"""One pass over a graph: its settings, and the one way to stop it."""

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from pipeflow.columns.chunk import PLACE, ROW
from pipeflow.columns.memory import Array
from pipeflow.plan.protocol.task import CancelToken, Failure, Task
from pipeflow.runtime.meter import Meter

if TYPE_CHECKING:
    from pipeflow.plan.protocol.node import Graph

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Tuning:
    """Sizes that change speed and memory, and never a result."""

    planned_rows: int = 2**15  # in a chunk that holds no data yet
    task_bytes: int = 2**20
    caller_rows: int = 512  # for a user's function in the calling thread
    worker_rows: int = 64  # for a user's function on workers
    window_bytes: int = 2**31  # ahead in one stage; an eighth of it, where that keeps every worker busy
    fuse: bool = True


tuning = Tuning()


@dataclasses.dataclass(eq=False)
class Run:
    graph: "Graph"
    seed: int = 0
    epoch: int = 0
    looking: bool = False  # no epoch is used up, and no other rank takes part
    passive: bool = False  # only lengths are asked for, and no user's function may run
    frozen: str | None = None  # why random draws are refused
    pin: bool = False
    shown_node: int | None = None
    timeout: float | None = None
    worker_init_fn: Callable[[int], Any] | None = None
    executor: Any = None
    meter: Meter = dataclasses.field(default_factory=Meter)
    switch: CancelToken = dataclasses.field(default_factory=CancelToken)
    kept: dict[Any, Any] = dataclasses.field(default_factory=dict)  # what the pass needs only once, however it repeats
    _cursors: weakref.WeakSet[Generator[Any, None, None]] = dataclasses.field(default_factory=weakref.WeakSet)

    def task(self, pin: bool = False) -> Task:
        return Task(self.epoch, self.switch, self.frozen, pin, self.shown_node)

    def nested(self, graph: "Graph", **changes: Any) -> "Run":
        """A pass over another graph, which stops when this one does."""
        return dataclasses.replace(self, graph=graph, meter=Meter(), kept={}, shown_node=None, **changes)

    def detached(self, graph: "Graph", frozen: str) -> "Run":
        """A pass of its own, on the same workers."""
        return Run(
            graph, frozen=frozen, timeout=self.timeout, worker_init_fn=self.worker_init_fn, executor=self.executor
        )

    def once(self, key: Any, make: Callable[[], T]) -> T:
        if key not in self.kept:
            self.kept[key] = make()
        value: T = self.kept[key]
        return value

    def owning(self, cursor: Iterator[T]) -> Iterator[T]:
        """Registers a generator that holds something, so that `close` runs its `finally`."""
        if isinstance(cursor, Generator):
            self._cursors.add(cursor)
        return cursor

    def close(self) -> None:
        self.switch.off = True
        for cursor in list(self._cursors):
            with contextlib.suppress(ValueError):  # it is running on another thread, which will see the switch
                cursor.close()
        self.kept.clear()

    def locate(self, ids: Array) -> str:
        place = int(ids[PLACE])
        return self.graph.nodes[place >> 32].locate(place & 0xFFFFFFFF, int(ids[ROW]))

    def explain(self, failure: Failure) -> BaseException:
        failure.error.add_note(f"pipeflow: in {failure.label}, at {self.locate(failure.ids)}")
        return failure.error
