"""The tasks of one stage that are on workers. They end in any order, and are handed on in their own."""

import collections
import dataclasses
import queue
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from pipeflow.columns.chunk import START, Chunk
from pipeflow.plan.protocol.task import Task
from pipeflow.runtime.autotune import Sample
from pipeflow.runtime.execute import Outcome
from pipeflow.runtime.executors import Executor
from pipeflow.runtime.sizing import Sizer


@dataclasses.dataclass(slots=True, eq=False)
class Entry:
    future: Any
    part: Chunk
    width: int  # of the executor, when it was submitted
    counted: bool = False  # it has ended, and the sizes have learnt from it


class Window:
    """While the oldest task is late, later ones go on being started, as far as their results fit the byte budget."""

    def __init__(self, parts: Iterator[Chunk], executor: Executor, sizer: Sizer, task: Callable[[Chunk], Task]) -> None:
        self._parts, self._executor, self._sizer, self._task = parts, executor, sizer, task
        self.entries: collections.deque[Entry] = collections.deque()
        self.upstream_error: Exception | None = None  # to be raised once the earlier tasks have been delivered
        self._ended: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._result_bytes: int | None = None
        self._input_has_ended = False
        if executor.tuner:
            executor.tuner.restart(time.perf_counter())

    def fill(self, size: int | None = None) -> None:
        if size is None:
            width, result_bytes = self._executor.width(), self._result_bytes
            size = width + 1 if result_bytes is None else self._sizer.window(width, result_bytes)
        try:
            while len(self.entries) < size and self.upstream_error is None:
                if not (part := next(self._parts, None)):
                    self._input_has_ended = True
                    return
                future = self._executor.submit(part.at(START, part.stride), self._task(part))
                self.entries.append(Entry(future, part, self._executor.width()))
                if self._overtakes(future):
                    future.add_done_callback(lambda _, ended=self._ended: ended.put(None))
        except Exception as error:
            self.upstream_error = error

    def _overtakes(self, future: Any) -> bool:
        """How far ahead the input is read must not follow timing where that could show in a user's draws."""
        return isinstance(future, Future) and self._sizer.may_follow_timing

    def wait_for_oldest(self, timeout: float | None) -> Outcome:
        oldest, deadline = self.entries[0], None if timeout is None else time.perf_counter() + timeout
        while self._overtakes(oldest.future) and not oldest.future.done():
            while not self._ended.empty():
                self._ended.get()
            self._go_on_past_oldest()
            started = time.perf_counter()
            try:
                if not oldest.future.done():
                    self._ended.get(timeout=deadline and max(0.0, deadline - started))
            except queue.Empty:
                raise TimeoutError from None
            self._note_wait(started)
        started = time.perf_counter()
        outcome: Outcome = oldest.future.result(timeout)
        self._note_wait(started)
        self._count(oldest, outcome)
        return outcome

    def _note_wait(self, started: float) -> None:
        if self._executor.tuner:
            self._executor.tuner.waited(time.perf_counter() - started)

    def _go_on_past_oldest(self) -> None:
        ended = 0
        for entry in self.entries:
            if not entry.counted and entry.future.done():
                if entry.future.exception() or not is_whole(entry.future.result()):
                    return
                self._count(entry, entry.future.result())
            ended += entry.counted
        if ended and self._result_bytes is not None:
            width = self._executor.width()
            self.fill(min(ended + 2 * width, self._sizer.deepest_window(width, self._result_bytes)))

    def _count(self, entry: Entry, outcome: Outcome) -> None:
        if not entry.counted:
            entry.counted, self._result_bytes = True, self._sizer.learn(entry.part.rows, outcome)
            if not self._input_has_ended:  # from then on workers fall idle, and the last tasks are the late ones
                self._executor.record(Sample(entry.part.rows, *outcome.seconds), entry.width)

    def cancel(self) -> None:
        for entry in self.entries:
            entry.future.cancel()


def is_whole(outcome: Outcome) -> bool:
    return outcome.chunk is not None and not outcome.task.failure
