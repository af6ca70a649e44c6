"""How many rows go into a task, and how many tasks are in flight. No row or draw depends on either."""

from collections.abc import Iterator

from pipeflow.columns.base import Column
from pipeflow.columns.chunk import Chunk
from pipeflow.columns.nested import Struct, Tensors
from pipeflow.plan.physical import Plan, Stage, Steps, leaves
from pipeflow.plan.protocol import tuning
from pipeflow.plan.protocol.branches import branches_in
from pipeflow.plan.protocol.placement import Place
from pipeflow.plan.protocol.step import Step
from pipeflow.plan.protocol.task import Task
from pipeflow.runtime.execute import Outcome

_TASK_SECONDS = 0.02
_TASKS_BEHIND_A_STRAGGLER = 32  # for each worker
_ROWS_PER_BRANCH = 32


def bytes_read_per_row(steps: Steps, chunk: Chunk) -> float:
    """What these steps add to a chunk that holds only row numbers. Of the inputs of a concat, the largest counts."""
    total = 0.0
    for planned in steps:
        total += planned.step.bytes_read_per_row()
        branches = planned.branches or {}
        for column in branches_in(chunk).values() if branches else ():
            parts = [(branches[n], part) for n, part in column.parts.items() if n in branches and len(part)]
            total += max((bytes_read_per_row(own, part) * part.rows / len(part) for own, part in parts), default=0)
    return total


def _holds_tensors(column: Column) -> bool:
    """Thousands of them alive at once would keep the garbage collector busy."""
    return any(map(_holds_tensors, column.children)) if isinstance(column, Struct) else type(column) is Tensors


class Sizer:
    """Starts with one element and grows, within the bytes that earlier results show a row to take.

    Timing counts only on workers, and only if no user's code runs in the calling thread. There it could draw from the
    same global generator as the model, and a seeded run would no longer repeat.
    """

    def __init__(self, stage: Stage, plan: Plan) -> None:
        steps, self.tuning = [planned.step for planned in leaves(stage.steps)], tuning.current
        self.steps, self.on_workers = stage.steps, stage.on_workers
        self.calls_user, expands = any(step.calls_user for step in steps), any(step.expands for step in steps)
        self.may_follow_timing = self.calls_user and not plan.needs_steady_tasks
        self.timed = self.on_workers and self.may_follow_timing
        self.predictable = not (self.on_workers or self.calls_user or expands)
        self.most_bytes = self.tuning.task_bytes * _scale_of(stage, steps)
        self.window_bytes = self.tuning.window_bytes // max(1, plan.worker_stages)
        self.allowed = self.tuning.planned_rows if self.predictable else 1
        self.result_bytes, self.rows_done = 0.0, 0
        self.least_rows = _rows_for_branches(stage)

    def cut(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            start, count = 0, len(chunk)
            row_bytes = bytes_read_per_row(self.steps, chunk) + chunk.nbytes() / chunk.rows
            while start < count:
                fitting = self.most_bytes / max(row_bytes, self.result_bytes, 1)
                elements = max(1, int(min(self.allowed, fitting) * count / chunk.rows))
                yield chunk.slice(start, start + elements)
                start += elements

    def cut_smaller(self, part: Chunk) -> Iterator[Chunk]:
        """For a task that could not be run whole."""
        self.allowed = self.allowed if self.predictable else 1
        return self.cut(iter([part.slice(0, len(part) // 2), part.slice(len(part) // 2, len(part))]))

    def window(self, width: int, result_bytes: int) -> int:
        """How many tasks to keep in flight: enough for every worker and a few ahead, within the byte budget."""
        fitting = self.window_bytes // max(result_bytes, 1)
        return max(2, min(3 * width, max(width + 1, fitting // 8), fitting))

    def deepest_window(self, width: int, result_bytes: int) -> int:
        """How many tasks may pile up behind one that is late."""
        return min(_TASKS_BEHIND_A_STRAGGLER * width, self.window_bytes // 8 // max(result_bytes, 1))

    def learn(self, rows: int, outcome: Outcome) -> int:
        """Returns the bytes of the result, if they were not known."""
        if self.predictable or outcome.chunk is None:
            return 0
        size = max(outcome.chunk.nbytes(), outcome.task.peak_bytes)
        self.result_bytes, self.rows_done = tuning.discounted(outcome.chunk, size) / rows, self.rows_done + rows
        grown = max(self.allowed, rows * (4 if self.on_workers else 8))
        self.allowed = min(
            max(self._most_rows(rows, outcome.chunk, outcome.task), 0 if self.timed else self.least_rows), grown
        )
        return size

    def _most_rows(self, rows: int, result: Chunk, task: Task) -> int:
        if not self.calls_user:
            return self.tuning.planned_rows
        if not self.on_workers:
            tensors = any(map(_holds_tensors, result.columns.values()))
            return self.tuning.caller_rows if tensors else tuning.caller_rows(self.rows_done)
        if not self.timed:
            return self.tuning.worker_rows
        busy = sum(seconds for (_, what), seconds in task.counts.items() if what == "busy")
        return max(1, min(64 * self.tuning.worker_rows, int(rows * _TASK_SECONDS / max(busy, 1e-6))))


def _scale_of(stage: Stage, steps: list[Step]) -> int:
    """How many times the usual bytes a task needs, so that starting it is a small part of its time."""
    if stage.place is Place.SHARED_POOL:
        return 8
    only_gathers = stage.place is Place.MAIN_PROCESS and len(steps) == 2 and steps[-1].stacks
    costly = stage.on_workers or only_gathers or any(step.expands for step in steps)
    return max(4 if costly else 1, *(step.task_scale for step in steps))


def _rows_for_branches(stage: Stage) -> int:
    """A task costs something for each input of a concat or mix that it has rows of."""
    return _ROWS_PER_BRANCH * max(len(planned.branches or ()) for planned in stage.steps)
