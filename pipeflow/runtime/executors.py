"""Starting a stage's tasks on the threads or processes that it asked for."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from pipeflow.columns.chunk import Chunk
from pipeflow.plan.physical import PlannedStep, Stage, leaves, map_leaves
from pipeflow.plan.protocol.placement import Place, Workers
from pipeflow.plan.protocol.step import Step
from pipeflow.plan.protocol.task import Task
from pipeflow.runtime.execute import run_in_process, run_on_thread
from pipeflow.runtime.inheritance import snapshot
from pipeflow.runtime.inheritance.pickler import ADVICE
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


def executor_for(stage: Stage, run: Run, worker: int | None = None) -> Executor:
    """With a `worker`, all tasks run on that one of the stage's own processes."""
    if isinstance(stage.place, Workers) and stage.place.processes:
        return _on_processes(stage, stage.place, run, worker)
    pool, init = thread_pool(stage.place, run), run.worker_init_fn if isinstance(stage.place, Workers) else None
    return Executor(pool.size, lambda chunk, task: pool.submit(run_on_thread, stage.steps, chunk, task, init))


def _on_processes(stage: Stage, workers: Workers, run: Run, worker: int | None) -> Executor:
    broadcasts: list[Broadcast] = []
    own_pool = run.executor is None or worker is not None

    def numbered(planned: PlannedStep) -> PlannedStep:
        broadcasts.append(run.once(planned.step, lambda: _broadcast(planned.step, own_pool)))
        return planned._replace(step=len(broadcasts) - 1, place=Place.CALLER)  # type: ignore[arg-type]

    steps, init_identity = map_leaves(stage.steps, numbered), None
    if init := run.worker_init_fn:
        broadcasts.append(run.once(_WorkerInit, lambda: _broadcast(_WorkerInit(init), own_pool)))
        init_identity = hash(snapshot.content_of(broadcasts[-1].body))

    def submit(chunk: Chunk, task: Task) -> Any:
        pin, task.pin = task.pin, False  # the main process pins the arrays as it receives them
        arguments = run_in_process, broadcasts, steps, chunk, task, init_identity, external.process_identity()
        if not own_pool:
            return external.ExternalJob(run.executor, *arguments)
        return _own_pool(workers, ProcessPool).submit(*arguments, pin=pin, worker=worker)

    if not own_pool:
        return Executor(max(workers.count, external.width(run.executor)), submit)
    if run.timeout and any(planned.step.timeout_excludes_start for planned in leaves(stage.steps)):
        run.once((workers, *broadcasts), lambda: _wait_until_started(workers, broadcasts))
    return Executor(workers.count if worker is None else 1, submit)


def _wait_until_started(workers: Workers, broadcasts: list[Broadcast]) -> None:
    pool = _own_pool(workers, ProcessPool)
    for job in [pool.submit(len, broadcasts, pin=False, worker=worker) for worker in range(workers.count)]:
        job.exception()  # the first real task reports it


def _broadcast(step: Step, same_machine: bool) -> Broadcast:
    try:
        return broadcast_of(step, same_machine, step.sent_for_each_pass)
    except Exception as error:
        error.add_note(f"pipeflow: {step.label} cannot be sent to a worker process; {ADVICE}")
        raise
