"""Where a step asks to run."""

import dataclasses
import enum
from typing import Any

from pipeflow import checks


class Place(enum.Enum):
    CALLER = "the calling thread"  # users' code, by default
    ANYWHERE = "anywhere"  # cheap built-in work, which joins its neighbours
    MAIN_PROCESS = "the main process"  # reads of tables, which are not sent
    SHARED_POOL = "the thread pool"  # heavy built-in work
    BACKGROUND = "a background thread"  # what `prefetch` takes off the calling thread

    def __str__(self) -> str:
        return self.value


@dataclasses.dataclass(frozen=True)
class Workers:
    """Threads or processes that one step asked for. The runtime keeps their pool here, so it ends with the step."""

    count: int
    processes: bool
    pools: dict[int, Any] = dataclasses.field(default_factory=dict, compare=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Workers, (self.count, self.processes)

    def __str__(self) -> str:
        kind = ("process", "processes") if self.processes else ("thread", "threads")
        return f"{self.count} {kind[self.count > 1]}"


def requested(num_parallel_workers: Any, python_multiprocessing: Any = False) -> Workers | None:
    count = checks.optional_integer("num_parallel_workers", num_parallel_workers)
    processes = checks.flag("python_multiprocessing", python_multiprocessing)
    return None if count is None else Workers(count, processes)
