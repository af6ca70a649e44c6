"""Starting a stage's tasks on the threads or processes that it asked for."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from pipeflow.columns.chunk import Chunk
from pipeflow.plan.protocol.placement import Workers
from pipeflow.plan.protocol.step import Step
from pipeflow.plan.rewrites import Stage
from pipeflow.runtime.execute import run_in_process, run_on_thread
from pipeflow.runtime.run import Run
from pipeflow.runtime.workers import external as outside
from pipeflow.runtime.workers.broadcast import Broadcast, broadcast_of
from pipeflow.runtime.workers.threads import shared_pool


class Starter(NamedTuple):
    width: int  # tasks that can run at once
    start: Callable[[Chunk], Any]  # returns a future of an `Outcome`


@dataclasses.dataclass(eq=False)
class _Init(Step):
    function: Callable[[int], Any]
    label = "worker_init_fn"


def starter(stage: Stage, run: Run, pin: bool) -> Starter:
    workers = stage.place if isinstance(stage.place, Workers) else None
    if workers and workers.processes:
        return _on_processes(stage, workers, run, pin)
    pool = workers.pool() if workers else run.once(shared_pool, shared_pool)
    init = run.worker_init_fn if workers else None
    return Starter(pool.size, lambda chunk: pool.submit(run_on_thread, stage.owed, chunk, run.task(pin), init))


def _on_processes(stage: Stage, workers: Workers, run: Run, pin: bool) -> Starter:
    broadcasts = [run.once(debt.step, lambda step=debt.step: _ship(step)) for debt in stage.owed]  # type: ignore[misc]
    addresses = [(debt.node_id, debt.lane) for debt in stage.owed]
    init_identity = None
    if init := run.worker_init_fn:
        broadcasts.append(run.once(_Init, lambda: _ship(_Init(init))))
        init_identity = hash(broadcasts[-1].body.payload)
    details = run.task(), init_identity, outside.process_identity()
    if (executor := run.executor) is not None:
        return Starter(
            max(workers.count, outside.width(executor)),
            lambda chunk: outside.ExternalJob(executor, run_in_process, broadcasts, addresses, chunk, *details),
        )
    pool = workers.pool()
    return Starter(
        workers.count, lambda chunk: pool.submit(run_in_process, broadcasts, addresses, chunk, *details, pin=pin)
    )


def _ship(step: Step) -> Broadcast:
    try:
        return broadcast_of(step)
    except Exception as error:
        error.add_note(
            f"pipeflow: {step.label} cannot be sent to a worker process; build what holds locks, files or connections "
            "inside pf.per_worker, or use threads (python_multiprocessing=False)"
        )
        raise
