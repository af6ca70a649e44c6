"""Running a list of steps on one chunk, here or in a worker."""

import dataclasses
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from pipeflow.columns import memory
from pipeflow.columns.base import Column
from pipeflow.columns.build import Mixed
from pipeflow.columns.chunk import Chunk
from pipeflow.columns.nulls import NullColumn
from pipeflow.io.pickling import Portable
from pipeflow.plan.protocol.branches import in_lane
from pipeflow.plan.protocol.step import Owed, Step
from pipeflow.plan.protocol.task import Failure, Task
from pipeflow.runtime.workers import local
from pipeflow.runtime.workers.external import process_identity

Examples = dict[tuple[int, str], Column]  # a typed row of a column, as it stands before the step with that number


@dataclasses.dataclass
class Outcome:
    chunk: Chunk
    steps_done: int
    failure: Failure | None
    skipped: list[Failure]
    counts: dict[tuple[int, str], float]
    examples: Examples


def settle_blanks(chunk: Chunk, examples: Examples, step_number: int) -> Chunk:
    """Gives columns of only nulls or only empty lists the type that earlier rows showed."""
    for name, column in chunk.columns.items():
        example = examples.get((step_number, name))
        if isinstance(column, NullColumn):
            if example is not None and (typed := column.like(example)) is not None:
                chunk = chunk.holding(chunk.columns | {name: typed})
        elif example is None and len(column) and not isinstance(column, Mixed):
            examples[step_number, name] = _sample(column)
    return chunk


def _sample(column: Column) -> Column:
    sample = column.take(np.zeros(1, np.int64))
    small = sample.nbytes() < 2**12
    return sample if small else NullColumn(1, lists=True).like(sample) or sample


def run_steps(
    owed: Sequence[Owed], chunk: Chunk, task: Task, examples: Examples | None, first_step: int = 0
) -> Outcome:
    """A worker has no `examples` of earlier rows. Where it needs some, it stops and leaves the rest to the caller."""
    seen = {} if examples is None else examples
    number = first_step
    pinning, task.stacks = memory.thread.pinning, any(debt.step.stacks for debt in owed)
    try:
        while number < len(owed) and len(chunk):
            step, task.node_id, lane, _ = owed[number]
            if step.needs_types and not lane:
                chunk = settle_blanks(chunk, seen, number)
                if examples is None and any(isinstance(column, NullColumn) for column in chunk.columns.values()):
                    return Outcome(chunk, number, task.failure, task.skipped, task.counts, seen)
            task.label, memory.thread.pinning = step.label, task.pin and not step.calls_user
            chunk = in_lane(chunk, lane, lambda part, step=step: _apply(step, part, task))  # type: ignore[misc]
            number += 1
    finally:
        memory.thread.pinning = pinning
    return Outcome(chunk, len(owed), task.failure, task.skipped, task.counts, seen)


def _apply(step: Step, chunk: Chunk, task: Task) -> Chunk:
    started, rows = time.perf_counter(), chunk.rows
    try:
        chunk = step.apply(chunk, task)
    except Exception as error:  # a fault of the whole chunk, such as a missing column
        task.report(error, chunk.ids[0], skip=False)
        chunk = chunk.slice(0, 0)
    task.count("busy", time.perf_counter() - started)
    if step.counted:
        task.count("rows", rows if step.collates else chunk.rows)
    return chunk


def run_on_thread(owed: Sequence[Owed], chunk: Chunk, task: Task, init: Callable[[int], Any] | None) -> Outcome:
    if init is not None:
        local.initialise(init, init)
    return run_steps(owed, chunk, task, None)


def run_in_process(
    shipped: list[Any],
    addresses: list[tuple[int, tuple[int, ...]]],
    chunk: Chunk,
    task: Task,
    init_identity: Hashable,
    sender: tuple[str, int],
) -> Outcome:
    """`shipped` holds the steps and, last, any `worker_init_fn`."""
    if init_identity is not None:
        local.initialise(shipped[-1].function, init_identity)
    task.seeds_globals = sender != process_identity()
    owed = [Owed(step, *address) for step, address in zip(shipped, addresses, strict=False)]
    outcome = run_steps(owed, chunk, task, None)
    outcome.failure = outcome.failure and _portable(outcome.failure)
    outcome.skipped = [_portable(failure) for failure in outcome.skipped]
    return outcome


def _portable(failure: Failure) -> Failure:
    return failure._replace(error=Portable(failure.error))  # type: ignore[arg-type]
