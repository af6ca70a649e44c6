"""Where a step asks to run."""

import enum
import os
from typing import Any

from pipeflow import checks
from pipeflow.runtime.workers.processes import ProcessPool
from pipeflow.runtime.workers.threads import ThreadPool


class Place(enum.Enum):
    CALLER = "the calling thread"  # users' code, by default
    ANYWHERE = "with its neighbours"  # cheap built-in work
    NEAR_DATA = "the main process"  # reads of data that is not sent to workers
    SHARED_POOL = "the shared thread pool"  # heavy built-in work


class Workers:
    """Threads or processes that one step asked for. They start on first use and end with the step."""

    def __init__(self, count: int, processes: bool) -> None:
        self.count, self.processes = count, processes
        self._pools: dict[int, Any] = {}  # by process id, since threads do not survive a fork

    def __reduce__(self) -> tuple[Any, ...]:
        return Workers, (self.count, self.processes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Workers) and (self.count, self.processes) == (other.count, other.processes)

    def __hash__(self) -> int:
        return hash((self.count, self.processes))

    def __str__(self) -> str:
        kind = ("process", "processes") if self.processes else ("thread", "threads")
        return f"{self.count} {kind[self.count > 1]}"

    def pool(self) -> Any:
        make = ProcessPool if self.processes else ThreadPool
        return self._pools.get(os.getpid()) or self._pools.setdefault(os.getpid(), make(self.count))


def requested(num_parallel_workers: Any, python_multiprocessing: Any = False) -> Workers | None:
    count = checks.optional_integer("num_parallel_workers", num_parallel_workers)
    processes = checks.flag("python_multiprocessing", python_multiprocessing)
    return None if count is None else Workers(count, processes)
