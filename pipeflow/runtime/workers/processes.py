"""A pool of worker processes, each driven by one thread of the main process."""

import collections
import contextlib
import dataclasses
import os
import queue
import selectors
import signal
import socket
import subprocess
import sys
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from pipeflow.columns import memory
from pipeflow.errors import WorkerError
from pipeflow.io import pickling
from pipeflow.runtime.inheritance.settings import worker_environment
from pipeflow.runtime.workers import shared_memory
from pipeflow.runtime.workers.broadcast import Broadcast
from pipeflow.runtime.workers.channel import IN_FLIGHT, Channel
from pipeflow.runtime.workers.threads import start_thread

_BOOT = f"import sys; sys.path[:] = sys.argv[4:]; from {__package__}.serve import main; main(*map(int, sys.argv[1:4]))"
_POLL = 0.1
_GRACE = 1.0  # seconds that a cancelled task may run on before its worker is replaced


class WorkerDiedError(WorkerError):
    """A worker died twice on one task. The caller catches this to add the task's rows to the message."""


class Job(Future[Any]):
    """A task's future. Cancelling it also stops a task that is under way."""

    def __init__(self, task: pickling.Pickled, broadcasts: Sequence[Broadcast], pin: bool) -> None:
        super().__init__()
        self.task, self.broadcasts, self.pin = task, broadcasts, pin
        self.deaths: list[str] = []
        self.abandoned_at: float | None = None

    def cancel(self) -> bool:
        self.abandoned_at = time.monotonic()
        return super().cancel()


class ProcessPool:
    def __init__(self, size: int) -> None:
        self._drivers = [_Driver(worker_id) for worker_id in range(size)]
        weakref.finalize(self, _stop, self._drivers, os.getpid())
        for driver in self._drivers:
            start_thread(driver.drive)

    def submit(
        self,
        function: Callable[..., Any],
        broadcasts: Sequence[Broadcast],
        *arguments: Any,
        pin: bool,
        worker: int | None,
    ) -> Job:
        """Runs `function(broadcast objects, *arguments)`, on the given `worker` or else on the least busy one.

        With `pin`, the result's arrays land in pinned memory.
        """
        job = Job(pickling.dumps((function, arguments)), broadcasts, pin)
        driver = min(
            self._drivers if worker is None else [self._drivers[worker]],
            key=lambda driver: (driver.assigned - driver.finished, driver.assigned),
        )
        driver.assigned += 1
        driver.inbox.put(job)
        return job


def _stop(drivers: list["_Driver"], owner: int) -> None:
    for driver in drivers if os.getpid() == owner else ():
        driver.stopping = True
        driver.inbox.put(None)
        if process := driver.process:
            process.kill()


@dataclasses.dataclass
class _Process:
    popen: subprocess.Popen[bytes]
    channel: Channel
    selector: selectors.BaseSelector
    broadcasts: weakref.WeakSet[Broadcast] = dataclasses.field(default_factory=weakref.WeakSet)

    @classmethod
    def start(cls, worker_id: int) -> "_Process":
        ours, theirs = socket.socketpair()
        ours.setblocking(True)  # the user may have called `socket.setdefaulttimeout`
        theirs.setblocking(True)
        slots = shared_memory.create()
        channel = Channel(ours, slots, 0)
        numbers = theirs.fileno(), -1 if slots is None else slots, worker_id
        options: dict[str, Any] = {"pass_fds": [number for number in numbers[:2] if number >= 0], "process_group": 0}
        if sys.platform == "win32":
            theirs.set_inheritable(True)
            options = {"close_fds": False}
        command = [sys.executable, "-c", _BOOT, *map(str, numbers), *map(str, sys.path)]
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.callback(channel.close)
            popen = subprocess.Popen(command, stdin=subprocess.DEVNULL, env=worker_environment(), **options)
            on_failure.pop_all()
        selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()  # unlike epoll, these open no file
        selector.register(ours, selectors.EVENT_READ)
        return cls(popen, channel, selector)

    def send(self, job: Job) -> None:
        for broadcast in job.broadcasts:
            if broadcast not in self.broadcasts:
                self.broadcasts.add(broadcast)
                still_needed = {held.name for held in self.broadcasts}
                header = "keep", broadcast.name, broadcast.sizes, still_needed
                self.channel.send(header, broadcast.body, file=broadcast.file, use_slot=False)
        self.channel.send(("run", [broadcast.name for broadcast in job.broadcasts]), job.task)

    def kill(self) -> None:
        if self.popen.returncode is None and sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(self.popen.pid, signal.SIGKILL)  # also ends processes that the user's code started
        self.popen.kill()

    def end(self) -> str:
        """Kills the process if it still runs, and describes how it ended."""
        self.kill()
        code = self.popen.wait()
        self.channel.close()
        name = next((known.name for known in signal.Signals if known == -code), "")
        return f"was killed by signal {-code} ({name})" if code < 0 else f"exited with code {code}"


class _Driver:
    """Keeps one process supplied with tasks, and replaces it when it dies."""

    def __init__(self, worker_id: int) -> None:
        self.worker_id = worker_id
        self.inbox: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self.assigned = self.finished = 0
        self.stopping = False
        self.process: _Process | None = None
        self._jobs: collections.deque[Job] = collections.deque()
        self._sent = 0

    def drive(self) -> None:
        while not self.stopping:
            self._accept_jobs()
            try:
                if self._jobs and not self.stopping:
                    self._advance(self._jobs[0])
            except Exception as error:  # such as no descriptors left for a new process
                self._end_process()
                self._finish().set_exception(error)
        self._end_process()

    def _accept_jobs(self) -> None:
        while len(self._jobs) < IN_FLIGHT and not (self._jobs and self.inbox.empty()):
            job = self.inbox.get()
            if job is None:
                return
            if job.set_running_or_notify_cancel():
                self._jobs.append(job)
            else:
                self.finished += 1

    def _advance(self, job: Job) -> None:
        """Works on the oldest job, unless it was cancelled. One that is running gets a moment to end by itself."""
        if not job.abandoned_at or (self._sent and time.monotonic() - job.abandoned_at <= _GRACE):
            self._exchange(job)
            return
        if self._sent:
            self._end_process()
        self._finish().set_result(None)

    def _exchange(self, job: Job) -> None:
        """Sends the waiting jobs, and waits briefly for the reply to the oldest. After a death, they are sent again."""
        process = self.process = self.process or _Process.start(self.worker_id)
        try:
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):  # a reply may still wait to be read
                for waiting in list(self._jobs)[self._sent :]:
                    self._sent += 1
                    process.send(waiting)
            if not process.selector.select(_POLL):
                if process.popen.poll() is None:
                    return
                raise EOFError
            memory.thread.pinning = job.pin
            reply = process.channel.receive().body
        except (EOFError, ConnectionError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.popen.wait(_GRACE)  # let it exit by itself, so that its real exit code is reported
            job.deaths.append(self._end_process())
            if len(job.deaths) > 1:
                self._finish().set_exception(WorkerDiedError(f"a worker process {job.deaths[-1]}, for the second time"))
            return
        result, error = pickling.loads(*reply)
        if error is None:
            self._finish().set_result(result)
        else:
            self._finish().set_exception(error)

    def _finish(self) -> Job:
        self.finished += 1
        self._sent = max(0, self._sent - 1)
        return self._jobs.popleft()

    def _end_process(self) -> str:
        process, self.process, self._sent = self.process, None, 0
        return process.end() if process else ""
