"""Settings that change speed and memory, and never a result. The property tests vary all of them."""

import dataclasses

from pipeflow.columns.chunk import Chunk

_COLUMNS_PER_TASK_BYTES = 64


@dataclasses.dataclass(frozen=True)
class Tuning:
    planned_rows: int = 2**15  # in a chunk that holds only row numbers
    task_bytes: int = 2**20  # what a task aims to make
    task_limit_bytes: int = 2**25  # a task that turns out to make more is cut up and run again
    caller_rows: int = 512  # in a task that calls a user's function in the calling thread
    worker_rows: int = 64  # in one that calls it on workers
    window_bytes: int = 2**31  # in flight on all workers of a pass; an eighth of it, where that keeps them busy
    slow_step_seconds: float = 1e-3  # if a loop takes this long for each batch, the next are made in the background

    # The rewrites of the optimiser.
    push_down_columns: bool = True
    defer: bool = True
    place: bool = True
    fuse: bool = True


current = Tuning()


def caller_rows(rows_done: int) -> int:
    """The speed of a user's code in the calling thread is unknown, so a task stays a small share of what is done."""
    return max(current.caller_rows, min(rows_done // 4, 8 * current.caller_rows))


def discounted(chunk: Chunk, size: int) -> float:
    """A chunk's `size`, or less if it is wide: each column has a fixed cost, which more rows must make up for."""
    return size / max(1, len(chunk.columns) // _COLUMNS_PER_TASK_BYTES)


def rows_to_pull(latest: Chunk, rows_done: int) -> int:
    """For an operator that runs a user's code itself: the size of the chunk after the latest."""
    fitting = current.task_bytes * latest.rows // max(1, int(discounted(latest, latest.nbytes())))
    return max(1, min(8 * latest.rows, caller_rows(rows_done), fitting))
