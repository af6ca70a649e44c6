"""What each worker keeps for itself."""

import threading
from collections.abc import Callable, Hashable
from typing import Any

from pipeflow import checks


class _Worker(threading.local):
    def __init__(self) -> None:
        self.id = 0
        self.initialised: set[Hashable] = set()


worker = _Worker()


def initialise(function: Callable[[int], Any], identity: Hashable) -> None:
    """Runs a `worker_init_fn`, unless this worker has run it before."""
    if identity not in worker.initialised:
        function(worker.id)
        worker.initialised.add(identity)


class _PerWorker:
    def __init__(self, factory: Callable[[], Callable[..., Any]]) -> None:
        self._factory, self._built = factory, threading.local()
        self.__name__ = getattr(factory, "__name__", "per_worker")

    def __reduce__(self) -> tuple[Any, ...]:
        return _PerWorker, (self._factory,)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if not hasattr(self._built, "function"):
            self._built.function = checks.function("what the factory of per_worker returns", self._factory())
        return self._built.function(*arguments, **keywords)


def per_worker(factory: Callable[[], Callable[..., Any]]) -> Callable[..., Any]:
    """A callable that builds the real one, `factory()`, once in each thread or process that uses it.

    It is for functions that hold a connection, a file or a model.

    >>> def make_lookup():
    ...     squares = {i: i * i for i in range(3)}
    ...     return lambda i: squares[i]
    >>> data = pf.RangeDataset(3).map(pf.per_worker(make_lookup), num_parallel_workers=2)
    >>> [int(row["index"]) for row in data]
    [0, 1, 4]
    """
    return _PerWorker(checks.function("factory", factory))
