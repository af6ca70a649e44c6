"""Tasks on an executor that the user owns: a Dask client or any `concurrent.futures.Executor`."""

import collections
import contextlib
import os
import threading
import uuid
import warnings
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import Any

from pipeflow.io import pickling
from pipeflow.io.pickling import Pickled
from pipeflow.runtime.workers.broadcast import Broadcast
from pipeflow.runtime.workers.serve import run_pickled

_KEPT = 32  # broadcasts that a worker remembers
_ATTEMPTS = 4
_IDENTITY = uuid.uuid4().hex

_kept: collections.OrderedDict[str, Any] = collections.OrderedDict()
_one_at_a_time = threading.Lock()
_scattered: weakref.WeakKeyDictionary[Broadcast, tuple[Any, Any]] = weakref.WeakKeyDictionary()


def process_identity() -> tuple[str, int]:
    return _IDENTITY, os.getpid()


class _Opaque:
    """A copy of pickled data that any executor can send. Dask would search a plain tuple or list for tasks."""

    def __init__(self, pickled: Pickled) -> None:
        self.pickled = Pickled(pickled.payload, [bytearray(buffer) for buffer in pickled.buffers])


def _run(task: _Opaque, names: list[str], sender: tuple[str, int], *sent: _Opaque) -> _Opaque | None:
    """Runs a task, or returns None if a broadcast is missing. The lock is for steps that are not thread-safe."""
    own_process = sender != process_identity()
    with _one_at_a_time if own_process else contextlib.nullcontext():
        broadcasts = {name: broadcast.pickled for name, broadcast in zip(names, sent, strict=False)}
        broadcasts |= {name: _kept[name] for name in names if name in _kept}
        if len(broadcasts) < len(set(names)):
            return None
        reply = run_pickled(task.pickled, names, broadcasts, own_process)
        _kept.update(broadcasts)
        while len(_kept) > max(_KEPT, len(names)):
            _kept.popitem(last=False)
        return _Opaque(reply)


class ExternalJob:
    """A task that carries only the names of its broadcasts, and is sent again with them to a worker that has none."""

    def __init__(self, executor: Any, function: Callable[..., Any], broadcasts: Sequence[Broadcast], *arguments: Any):
        self._executor, self._broadcasts = executor, broadcasts
        self._task = _Opaque(pickling.dumps((function, arguments)))
        self._future = self._submit(again=False)

    def _submit(self, again: bool) -> Any:
        arguments = self._task, [broadcast.name for broadcast in self._broadcasts], process_identity()
        if is_dask(self._executor):
            return self._executor.submit(_run, *arguments, *map(self._scatter, self._broadcasts), pure=False)
        sent = [_Opaque(broadcast.self_contained()) for broadcast in self._broadcasts if again]
        return self._executor.submit(_run, *arguments, *sent)

    def _scatter(self, broadcast: Broadcast) -> Any:
        client, future = _scattered.get(broadcast, (None, None))
        if client is not self._executor or future.status not in ("pending", "finished"):
            future = _on_cluster(self._executor, _Opaque(broadcast.self_contained()))
            _scattered[broadcast] = self._executor, future
        return future

    def result(self, timeout: float | None = None) -> Any:
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                if reply := self._future.result(timeout):
                    break
            except CancelledError:  # Dask lost every copy of a broadcast
                if not attempts_left or not is_dask(self._executor):
                    raise
            self._future = self._submit(again=True)
        result, error = pickling.loads(*reply.pickled)
        if error is not None:
            raise error
        return result

    def cancel(self) -> None:
        with contextlib.suppress(Exception):  # its owner may have shut the executor down
            self._future.cancel()


def _on_cluster(client: Any, data: _Opaque) -> Any:
    """`scatter` needs a worker, and an adaptive cluster starts one only for a task."""
    if client.nthreads():
        return client.scatter(data, hash=False, broadcast=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(_unchanged, data, pure=False)


def _unchanged(data: _Opaque) -> _Opaque:
    return data


def is_dask(executor: Any) -> bool:
    return hasattr(executor, "scatter")


def width(executor: Any) -> int:
    """How many tasks the executor can run at once, or 1 if it does not tell."""
    return int(sum(executor.nthreads().values()) if is_dask(executor) else getattr(executor, "_max_workers", 1))
