"""How many rows go into a task. No row or draw depends on this, only speed, memory and how far a pass reads ahead."""

from collections.abc import Iterator

from pipeflow.columns.base import Column
from pipeflow.columns.chunk import Chunk
from pipeflow.columns.nested import Struct, Tensors
from pipeflow.plan.protocol.node import Graph
from pipeflow.plan.protocol.placement import Place, Workers
from pipeflow.plan.rewrites import Stage
from pipeflow.runtime import run as runs
from pipeflow.runtime.execute import Outcome

_TASK_SECONDS = 0.02
_COLUMNS_A_BUDGET = 64


def _holds_tensors(column: Column) -> bool:
    """Thousands of them alive at once would keep the garbage collector busy."""
    return any(map(_holds_tensors, column.children)) if isinstance(column, Struct) else isinstance(column, Tensors)


def _caller_rows(rows_done: int) -> int:
    """The speed of a user's code in the calling thread is unknown, so a task stays a small share of what is done."""
    least = runs.tuning.caller_rows
    return max(least, min(rows_done // 4, 8 * least))


def _weight(result: Chunk, size: int) -> float:
    """Its `size`, or less if it is wide: each column costs a task something, which more rows must make up for."""
    return size / max(1, len(result.columns) // _COLUMNS_A_BUDGET)


def rows_to_pull(latest: Chunk, rows_done: int) -> int:
    """For a cursor that runs a user's code itself: the size of the chunk after the latest."""
    fitting = runs.tuning.task_bytes * latest.rows // max(1, int(_weight(latest, latest.nbytes())))
    return max(1, min(8 * latest.rows, _caller_rows(rows_done), fitting))


class Sizer:
    """Starts with one element and grows, within the bytes that earlier results show a row to take.

    Timing counts only on workers, and only if no user's code runs in the calling thread. There it could draw from the
    same global generator as the model, and a seeded run would no longer repeat.
    """

    def __init__(self, stage: Stage, graph: Graph) -> None:
        steps = [debt.step for debt in stage.owed]
        self.on_workers = isinstance(stage.place, Workers) or stage.place is Place.SHARED_POOL
        self.calls_user = any(step.calls_user for step in steps)
        self.timed = self.on_workers and self.calls_user and not any(node.needs_steady_tasks() for node in graph.nodes)
        expands = any(step.expands for step in steps)
        self.predictable = not (self.on_workers or self.calls_user or expands)
        costly = 8 if stage.place is Place.SHARED_POOL else 4 if self.on_workers or expands else 1  # to start a task
        self.most_bytes = runs.tuning.task_bytes * max(costly, *(step.task_scale for step in steps))
        self.read_bytes = sum(step.row_bytes or 0 for step in steps)
        self.allowed = runs.tuning.planned_rows if self.predictable else 1
        self.result_bytes, self.rows_done = 0.0, 0

    def cut(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            start, count, row_bytes = 0, len(chunk), self.read_bytes + chunk.nbytes() / chunk.rows
            while start < count:
                fitting = self.most_bytes / max(row_bytes, self.result_bytes, 1)
                elements = max(1, int(min(self.allowed, fitting) * count / chunk.rows))
                yield chunk.slice(start, start + elements)
                start += elements

    def learn(self, rows: int, outcome: Outcome) -> int:
        """Returns the bytes of the result, if they were not known."""
        if self.predictable:
            return 0
        size = outcome.chunk.nbytes()
        self.result_bytes, self.rows_done = _weight(outcome.chunk, size) / rows, self.rows_done + rows
        self.allowed = min(self._most(rows, outcome), max(self.allowed, rows * (4 if self.on_workers else 8)))
        return size if self.on_workers else 0

    def _most(self, rows: int, outcome: Outcome) -> int:
        if not self.calls_user:
            return runs.tuning.planned_rows
        if not self.on_workers:
            tensors = any(map(_holds_tensors, outcome.chunk.columns.values()))
            return runs.tuning.caller_rows if tensors else _caller_rows(self.rows_done)
        if not self.timed:
            return runs.tuning.worker_rows
        busy = sum(seconds for (_, what), seconds in outcome.counts.items() if what == "busy")
        return max(1, min(64 * runs.tuning.worker_rows, int(rows * _TASK_SECONDS / max(busy, 1e-6))))
