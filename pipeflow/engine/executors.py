"""Starting a stage's tasks on the threads or processes that it asked for."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from pipeflow.columns.chunk import Chunk
from pipeflow.engine.execute import run_in_process, run_on_thread
from pipeflow.engine.planner import Stage
from pipeflow.engine.run import Run
from pipeflow.engine.step import Step
from pipeflow.workers import outside
from pipeflow.workers.choice import Workers
from pipeflow.workers.shipment import Shipment, ship
from pipeflow.workers.threads import shared_pool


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
    shipments = [run.once(debt.step, lambda step=debt.step: _ship(step)) for debt in stage.owed]  # type: ignore[misc]
    addresses = [(debt.node_id, debt.lane) for debt in stage.owed]
    init_identity = None
    if init := run.worker_init_fn:
        shipments.append(run.once(_Init, lambda: _ship(_Init(init))))
        init_identity = hash(shipments[-1].body.payload)
    details = run.task(), init_identity, outside.process_identity()
    if (executor := run.executor) is not None:
        return Starter(
            max(workers.count, outside.width(executor)),
            lambda chunk: outside.OutsideJob(executor, run_in_process, shipments, addresses, chunk, *details),
        )
    pool = workers.pool()
    return Starter(
        workers.count, lambda chunk: pool.submit(run_in_process, shipments, addresses, chunk, *details, pin=pin)
    )


def _ship(step: Step) -> Shipment:
    try:
        return ship(step)
    except Exception as error:
        error.add_note(
            f"pipeflow: {step.label} cannot be sent to a worker process; build what holds locks, files or connections "
            "inside pf.per_worker, or use threads (python_multiprocessing=False)"
        )
        raise
