"""Running the steps of one task on one chunk, here or in a worker."""

import dataclasses
import sys
import time
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from pipeflow.columns import memory
from pipeflow.columns.chunk import KEY, Chunk
from pipeflow.columns.history import CutChunkError
from pipeflow.columns.memory import Array
from pipeflow.io.pickling import Portable
from pipeflow.plan.physical import PlannedStep, Steps, map_leaves
from pipeflow.plan.protocol.branches import Branches, branches_in
from pipeflow.plan.protocol.step import Columns
from pipeflow.plan.protocol.task import Failure, Task
from pipeflow.runtime.device import on_copy_stream
from pipeflow.runtime.inheritance import snapshot
from pipeflow.runtime.workers import local
from pipeflow.runtime.workers.external import process_identity


@dataclasses.dataclass
class Outcome:
    chunk: Chunk | None  # None if the task must be cut up and run again
    task: Task
    seconds: tuple[float, float]  # that it took, and that it computed for


def run_steps(steps: Steps, chunk: Chunk, task: Task) -> Outcome:
    pinning, started, computed = memory.thread.pinning, time.perf_counter(), time.thread_time()
    try:
        with on_copy_stream(task.device):
            result = _run(steps, chunk, task)
    except CutChunkError:
        result = None
    finally:
        memory.thread.pinning = pinning
    return Outcome(result, task, (time.perf_counter() - started, time.thread_time() - computed))


def _run(steps: Steps, chunk: Chunk, task: Task) -> Chunk:
    for planned in steps:
        if not len(chunk):
            break
        if planned.branches is None:
            chunk = _apply(planned, chunk, task)
        else:
            for name in branches_in(chunk):
                chunk = _run_branches(planned.branches, chunk, name, task)
    return chunk


def _apply(planned: PlannedStep, chunk: Chunk, task: Task) -> Chunk:
    step, task.node_id, task.key = planned[:3]
    task.label, memory.thread.pinning = step.label, task.pin and not step.calls_user
    if task.seeds_globals:
        snapshot.hold_generators_of(step)
    started, rows = time.perf_counter(), chunk.rows
    try:
        chunk = step.apply(_typed(chunk, step.reads, task) if step.needs_types else chunk, task)
    except Exception as error:  # a fault of the whole chunk, such as a missing column
        task.report(error, chunk.ids[0], skip=False)
        chunk = chunk.slice(0, 0)
    task.count("busy", time.perf_counter() - started)
    if step.counted:
        task.count("rows", rows if step.collates else chunk.rows)
    return chunk.at(chunk.position, 0) if step.resizes else chunk


def _typed(chunk: Chunk, names: Columns, task: Task) -> Chunk:
    typed = {name: task.typed(chunk, name) for name in chunk.columns if names is None or name in names}
    return chunk.holding(chunk.columns | typed)


def _run_branches(branches: Mapping[int, Steps], chunk: Chunk, name: str, task: Task) -> Chunk:
    """Runs each input's steps on its own rows. The chunk loses the rows that they drop, and ends where one fails."""
    column = branches_in(chunk)[name].compact()
    parts, kept, end, failure = dict(column.parts), np.ones(chunk.rows, bool), chunk.rows, task.failure
    for number, part in column.parts.items():
        task.failure = None
        parts[number] = done = _run(branches.get(number, ()), part, task)
        if done.stride == 0 or len(done) < len(part):
            places, survivors = column.places[number], _survivors(part, done)
            kept[places] = survivors
            if task.failure and (row := int(places[np.flatnonzero([True, *survivors])[-1]])) < end:
                end, failure = row, task.failure
    task.failure = failure
    return _holding_parts(chunk, name, column, parts, kept, end)


def _survivors(before: Chunk, after: Chunk) -> Array:
    if after.stride:
        return np.arange(len(before)) < len(after)
    return np.isin(before.element_ids()[:, KEY], after.element_ids()[:, KEY])


def _holding_parts(chunk: Chunk, name: str, old: Branches, parts: dict[int, Chunk], kept: Array, end: int) -> Chunk:
    stride = min(chunk.stride, *(part.stride and chunk.stride for part in parts.values()))
    if kept.all():
        column = Branches(parts, old.which)
        column.places = old.places
        return chunk.holding(chunk.columns | {name: column}).at(chunk.position, stride)
    rows = old.gathered({number: np.cumsum(kept[places]) - 1 for number, places in old.places.items()})
    chunk = chunk.holding(chunk.columns | {name: Branches(parts, old.which, rows)})
    chunk = chunk.slice(0, chunk.elements_within(end))
    return (chunk if stride else chunk.take(np.flatnonzero(kept[: chunk.rows]))).at(chunk.position, stride)


def run_on_thread(steps: Steps, chunk: Chunk, task: Task, init: Callable[[int], Any] | None) -> Outcome:
    if init is not None:
        local.initialise(init, init)
    return run_steps(steps, chunk, task)


def run_in_process(
    broadcast: list[Any], numbered: Steps, chunk: Chunk, task: Task, init_identity: Hashable, sender: tuple[str, int]
) -> Outcome:
    """Each of the `numbered` steps is a place in `broadcast`, whose last entry holds any `worker_init_fn`."""
    if init_identity is not None:
        local.initialise(broadcast[-1].function, init_identity)
    task.seeds_globals, had_torch = sender != process_identity(), "torch" in sys.modules
    steps = map_leaves(numbered, lambda planned: planned._replace(step=broadcast[planned.step]))  # type: ignore[call-overload]
    outcome = run_steps(steps, chunk, task if had_torch else task.fresh())
    if not had_torch and "torch" in sys.modules:  # a function imported it, and may have drawn before it was seeded
        outcome = run_steps(steps, chunk, task)
    outcome.task.failure = outcome.task.failure and _portable(outcome.task.failure)
    outcome.task.skipped = [_portable(failure) for failure in outcome.task.skipped]
    return outcome


def _portable(failure: Failure) -> Failure:
    return failure._replace(error=Portable(failure.error))  # type: ignore[arg-type]
