"""Where a step asks to run."""

import dataclasses
import enum
from typing import Any, Literal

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

    count: int | None  # None for "auto"
    processes: bool
    pools: dict[int, Any] = dataclasses.field(default_factory=dict, compare=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Workers, (self.count, self.processes)

    def __str__(self) -> str:
        kind = ("process", "processes") if self.processes else ("thread", "threads")
        return f"{kind[1]} (auto)" if self.count is None else f"{self.count} {kind[self.count > 1]}"


WorkerCount = int | Literal["auto"] | None


def requested(num_parallel_workers: Any, python_multiprocessing: Any = False) -> Workers | None:
    processes = checks.flag("python_multiprocessing", python_multiprocessing)
    if isinstance(num_parallel_workers, str):
        if num_parallel_workers != "auto":
            raise TypeError(f'num_parallel_workers must be an integer or "auto", not {num_parallel_workers!r}')
        return Workers(None, processes)
    count = checks.optional_integer("num_parallel_workers", num_parallel_workers)
    return None if count is None else Workers(count, processes)


def for_a_source(num_parallel_workers: Any, python_multiprocessing: Any) -> Workers | None:
    """As in MindSpore, a source with one worker is read by the calling thread."""
    workers = requested(num_parallel_workers, python_multiprocessing)
    return None if workers is None or workers.count == 1 else workers
