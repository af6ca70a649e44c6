"""Starting a stage's tasks on the threads or processes that it asked for."""

import dataclasses
import functools
import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from pipeflow import config, resources
from pipeflow.columns.chunk import Chunk
from pipeflow.plan.physical import PlannedStep, Stage, leaves, map_leaves
from pipeflow.plan.protocol.placement import Place, Workers
from pipeflow.plan.protocol.step import Step
from pipeflow.plan.protocol.task import Task
from pipeflow.runtime.autotune import Autotuner, Sample
from pipeflow.runtime.execute import run_in_process, run_on_thread
from pipeflow.runtime.inheritance import snapshot
from pipeflow.runtime.inheritance.pickler import ADVICE
from pipeflow.runtime.run import Run
from pipeflow.runtime.workers import external
from pipeflow.runtime.workers.broadcast import Broadcast, broadcast_of
from pipeflow.runtime.workers.processes import ProcessPool
from pipeflow.runtime.workers.threads import ThreadPool, shared_pool

_MOST_THREADS, _MOST_PROCESSES = 256, 64  # for "auto", unless there are more cores than that
_FIRST_WIDTH = 4


class Executor(NamedTuple):
    width: Callable[[], int]  # tasks that can run at once
    submit: Callable[[Chunk, Task], Any]  # returns a future of an `Outcome`
    tuner: Autotuner | None = None
    pool: ThreadPool | ProcessPool | None = None

    def record(self, sample: Sample, width: int) -> None:
        if self.tuner is not None and self.pool is not None:
            self.tuner.record(sample, width, time.perf_counter())
            if self.tuner.width != self.pool.size:
                self.pool.resize(self.tuner.width)


@dataclasses.dataclass(eq=False)
class _WorkerInit(Step):
    function: Callable[[int], Any]
    label = "worker_init_fn"


def _own_pool(workers: Workers) -> tuple[Any, Autotuner | None]:
    """It is kept by process id, since threads do not survive a fork."""
    kept: tuple[Any, Autotuner | None] | None = workers.pools.get(os.getpid())
    if kept is None:
        cores = config.get_num_parallel_workers()
        pool = (ProcessPool if workers.processes else ThreadPool)(workers.count or min(cores, _FIRST_WIDTH))
        tuner = None if workers.count else Autotuner(pool.size, cores, functools.partial(_most_workers, pool, cores))
        kept = workers.pools.setdefault(os.getpid(), (pool, tuner))
    return kept


def _most_workers(pool: ThreadPool | ProcessPool, cores: int) -> float:
    """New processes may take up to half of the memory that is left."""
    if isinstance(pool, ThreadPool):
        return max(cores, _MOST_THREADS)
    fitting = pool.size + resources.available_bytes() / 2 / max(1, pool.bytes_of_a_worker())
    return min(max(cores, _MOST_PROCESSES), fitting)


def thread_pool(place: Place | Workers | None, run: Run) -> ThreadPool:
    """For work that is not tuned, "auto" means the shared pool."""
    if isinstance(place, Workers) and place.count:
        pool: ThreadPool = _own_pool(place)[0]
        return pool
    return run.once(place, lambda: ThreadPool(1)) if place is Place.BACKGROUND else run.once(shared_pool, shared_pool)


def executor_for(stage: Stage, run: Run, worker: int | None = None) -> Executor:
    """With a `worker`, all tasks run on that one of the stage's own processes."""
    if not isinstance(stage.place, Workers):
        pool, tuner, init = thread_pool(stage.place, run), None, None
    elif stage.place.processes:
        return _on_processes(stage, stage.place, run, worker)
    else:
        (pool, tuner), init = _own_pool(stage.place), run.worker_init_fn

    def submit(chunk: Chunk, task: Task) -> Any:
        return pool.submit(run_on_thread, stage.steps, chunk, task, init)

    return Executor(lambda: pool.size, submit, tuner, pool)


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
        return pool.submit(*arguments, pin=pin, worker=worker)

    if not own_pool:
        width = max(workers.count or 2, external.width(run.executor))
        return Executor(lambda: width, submit)
    pool, tuner = _own_pool(workers)
    if run.timeout and any(planned.step.timeout_excludes_start for planned in leaves(stage.steps)):
        run.once((workers, *broadcasts), lambda: _wait_until_started(pool, broadcasts))
    return Executor(lambda: pool.size if worker is None else 1, submit, tuner, pool)


def _wait_until_started(pool: ProcessPool, broadcasts: list[Broadcast]) -> None:
    for job in [pool.submit(len, broadcasts, pin=False, worker=worker) for worker in range(pool.size)]:
        job.exception()  # the first real task reports it


def _broadcast(step: Step, same_machine: bool) -> Broadcast:
    try:
        return broadcast_of(step, same_machine, step.sent_for_each_pass)
    except Exception as error:
        error.add_note(f"pipeflow: {step.label} cannot be sent to a worker process; {ADVICE}")
        raise
