"""One pass over a plan: its settings, and the one way to stop it."""

import contextlib
import dataclasses
import os
import warnings
import weakref
from collections.abc import Callable, Generator, Hashable, Iterator
from typing import Any, TypeVar

from pipeflow.columns.chunk import PLACE, ROW
from pipeflow.columns.memory import Array
from pipeflow.errors import PipeflowWarning
from pipeflow.plan.physical import Plan
from pipeflow.plan.protocol.context import Purpose
from pipeflow.plan.protocol.task import CancelToken, Failure, Task
from pipeflow.runtime.meter import Meter

T = TypeVar("T")


@dataclasses.dataclass(eq=False)
class Run:
    plan: Plan
    seed: int = 0
    epoch: int = 0
    purpose: Purpose = Purpose.PASS
    frozen: str | None = None  # why random draws are refused
    pin: bool = False
    shown_node: int | None = None
    epoch_is_given: bool = False
    timeout: float | None = None
    worker_init_fn: Callable[[int], Any] | None = None
    executor: Any = None
    device: Any = None  # that batches are delivered on
    meter: Meter = dataclasses.field(default_factory=Meter)
    token: CancelToken = dataclasses.field(default_factory=CancelToken)
    _process: int = dataclasses.field(default_factory=os.getpid)
    _kept: dict[Hashable, Any] = dataclasses.field(default_factory=dict)
    _generators: weakref.WeakSet[Generator[Any, None, None]] = dataclasses.field(default_factory=weakref.WeakSet)

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def task(self, pin: bool = False) -> Task:
        return Task(self.epoch, self.token, self.frozen, pin, self.shown_node, seed=self.seed)

    def nested(self, plan: Plan, seed: int) -> "Run":
        """A pass over another plan, which stops when this one does."""
        return dataclasses.replace(self, plan=plan, seed=seed, pin=False, shown_node=None, meter=Meter(), _kept={})

    def detached(self, plan: Plan, frozen: str) -> "Run":
        """A pass of its own, on the same workers."""
        return Run(
            plan, frozen=frozen, timeout=self.timeout, worker_init_fn=self.worker_init_fn, executor=self.executor
        )

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._kept:
            self._kept[key] = make()
        value: T = self._kept[key]
        return value

    def owning(self, items: Iterator[T]) -> Iterator[T]:
        """Registers a generator that holds something, so that `close` runs its `finally`."""
        if isinstance(items, Generator):
            self._generators.add(items)
        return items

    def close(self) -> None:
        self.token.cancelled = True
        for generator in (
            list(self._generators) if self._process == os.getpid() else ()
        ):  # a fork has no threads to stop
            with contextlib.suppress(ValueError):  # it is running on another thread, which will see the token
                generator.close()
        self._kept.clear()

    def locate(self, ids: Array) -> str:
        place = int(ids[PLACE])
        return self.plan.graph.nodes[place >> 32].locate(place & 0xFFFFFFFF, int(ids[ROW]))

    def explain(self, failure: Failure) -> BaseException:
        failure.error.add_note(f"pipeflow: in {failure.label}, at {self.locate(failure.ids)}")
        return failure.error

    def warn_of(self, skipped: list[Failure]) -> None:
        for failure in skipped:
            counts = self.meter.counts
            counts[failure.node_id, "skipped"] += 1
            total = int(counts[failure.node_id, "skipped"])
            if total <= 3 or str(total).rstrip("0") == "1":  # then at 10, 100, ...
                where, error = self.locate(failure.ids), failure.error
                message = f"{failure.label} skipped {where} ({total} so far): {type(error).__name__}: {error}"
                warnings.warn(message, PipeflowWarning, stacklevel=2)
