"""A thread pool that ends with its owner and, unlike the standard one, lets Python exit past a stuck function."""

import itertools
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

from pipeflow import config
from pipeflow.runtime.workers.local import worker

_Jobs = queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]
_RETIRE: Any = object()  # in place of a job, it ends the thread that takes it
_EXIT_SECONDS = 2.0
_started: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


def start_thread(target: Callable[..., None], *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, name="pipeflow", daemon=True)
    thread.start()
    _started.add(thread)
    return thread


def _wait_for_threads() -> None:
    """Gives threads a moment to end, since one that is in native code while Python exits can abort the process."""
    deadline = time.monotonic() + _EXIT_SECONDS
    for thread in list(_started):
        thread.join(max(0.0, deadline - time.monotonic()))


# At exit, finalizers run newest first, so every pool and iterator has been told to stop before this one runs.
weakref.finalize(start_thread, _wait_for_threads)


class ThreadPool(Executor):
    def __init__(self, size: int) -> None:
        self.size = size
        self._jobs: _Jobs = queue.SimpleQueue()
        self._ids: set[int] = set()  # of the threads that run
        self._threads, self._lock = 0, threading.Lock()
        weakref.finalize(self, self._jobs.put, None)

    def resize(self, size: int) -> None:
        with self._lock:
            for _ in range(size, self._threads):
                self._jobs.put(_RETIRE)
            self.size, self._threads = size, min(size, self._threads)

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._jobs.put((future, lambda: function(*arguments, **keywords)))
        with self._lock:
            if self._threads < self.size:
                worker_id = next(number for number in itertools.count() if number not in self._ids)
                self._ids.add(worker_id)
                start_thread(_work, self._jobs, worker_id, self._ids)
                self._threads += 1
        return future


def _work(jobs: _Jobs, worker_id: int, ids: set[int]) -> None:
    worker.id = worker_id
    while job := jobs.get():
        if job is _RETIRE:
            ids.discard(worker_id)
            return
        _run(*job)
        del job  # an idle thread must not keep a dataset alive
    jobs.put(None)


def _run(future: Future[Any], call: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)


_shared: weakref.WeakValueDictionary[tuple[int, int], ThreadPool] = weakref.WeakValueDictionary()


def shared_pool() -> ThreadPool:
    """The pool for file reads and heavy built-in transforms. It lasts as long as some pass holds it."""
    key = os.getpid(), config.get_num_parallel_workers()
    return _shared.get(key) or _shared.setdefault(key, ThreadPool(key[1]))
