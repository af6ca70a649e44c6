"""Starting a stage's tasks on the threads or processes that it asked for."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from pipeflow.columns.chunk import Chunk
from pipeflow.plan.physical import PlannedStep, Stage, map_leaves
from pipeflow.plan.protocol.placement import Place, Workers
from pipeflow.plan.protocol.step import Step
from pipeflow.plan.protocol.task import Task
from pipeflow.runtime.execute import run_in_process, run_on_thread
from pipeflow.runtime.run import Run
from pipeflow.runtime.workers import external
from pipeflow.runtime.workers.broadcast import Broadcast, broadcast_of
from pipeflow.runtime.workers.processes import ProcessPool
from pipeflow.runtime.workers.threads import ThreadPool, shared_pool


class Executor(NamedTuple):
    width: int  # tasks that can run at once
    submit: Callable[[Chunk, Task], Any]  # returns a future of an `Outcome`


@dataclasses.dataclass(eq=False)
class _WorkerInit(Step):
    function: Callable[[int], Any]
    label = "worker_init_fn"


def _own_pool(workers: Workers, make: Callable[[int], Any]) -> Any:
    """It is kept by process id, since threads do not survive a fork."""
    return workers.pools.get(os.getpid()) or workers.pools.setdefault(os.getpid(), make(workers.count))


def thread_pool(place: Place | Workers | None, run: Run) -> ThreadPool:
    if isinstance(place, Workers):
        pool: ThreadPool = _own_pool(place, ThreadPool)
        return pool
    return run.once(place, lambda: ThreadPool(1)) if place is Place.BACKGROUND else run.once(shared_pool, shared_pool)


def executor_for(stage: Stage, run: Run) -> Executor:
    if isinstance(stage.place, Workers) and stage.place.processes:
        return _on_processes(stage, stage.place, run)
    pool, init = thread_pool(stage.place, run), run.worker_init_fn if isinstance(stage.place, Workers) else None
    return Executor(pool.size, lambda chunk, task: pool.submit(run_on_thread, stage.steps, chunk, task, init))


def _on_processes(stage: Stage, workers: Workers, run: Run) -> Executor:
    broadcasts: list[Broadcast] = []

    def numbered(planned: PlannedStep) -> PlannedStep:
        broadcasts.append(run.once(planned.step, lambda: _broadcast(planned.step)))
        return planned._replace(step=len(broadcasts) - 1, place=Place.CALLER)  # type: ignore[arg-type]

    steps, init_identity = map_leaves(stage.steps, numbered), None
    if init := run.worker_init_fn:
        broadcasts.append(run.once(_WorkerInit, lambda: _broadcast(_WorkerInit(init))))
        init_identity = hash(broadcasts[-1].body.payload)

    def submit(chunk: Chunk, task: Task) -> Any:
        pin, task.pin = task.pin, False  # the main process pins the arrays as it receives them
        arguments = run_in_process, broadcasts, steps, chunk, task, init_identity, external.process_identity()
        if run.executor is not None:
            return external.ExternalJob(run.executor, *arguments)
        return _own_pool(workers, ProcessPool).submit(*arguments, pin=pin)

    return Executor(max(workers.count, 0 if run.executor is None else external.width(run.executor)), submit)


def _broadcast(step: Step) -> Broadcast:
    try:
        return broadcast_of(step)
    except Exception as error:
        error.add_note(
            f"pipeflow: {step.label} cannot be sent to a worker process; build what holds locks, files or connections "
            "inside pf.per_worker, or use threads (python_multiprocessing=False)"
        )
        raise
