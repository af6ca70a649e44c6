"""A pool of worker processes, each driven by one thread of the main process. Any idle one takes the next task."""

import collections
import contextlib
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from pipeflow import resources
from pipeflow.columns import memory
from pipeflow.errors import WorkerError
from pipeflow.io import pickling
from pipeflow.runtime.workers.broadcast import Broadcast
from pipeflow.runtime.workers.launch import Launcher, Process, TemplateDiedError
from pipeflow.runtime.workers.slots import IN_FLIGHT
from pipeflow.runtime.workers.threads import start_thread

_POLL = 0.1
_GRACE = 1.0  # seconds that a cancelled task may run on before its worker is replaced
_SHORT_TASK = 0.06  # seconds; after such a task a worker holds a second one, so that it need not wait for the next
_WORTH_A_FORK = 2**20  # bytes of a pickle, from which workers should share one unpickled copy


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


class _Team:
    """What the drivers of a pool share. They must not hold the pool itself, or it would never end."""

    def __init__(self) -> None:
        self.launcher, self.lock = Launcher(), threading.Lock()
        self.waiting: collections.deque[Job] = collections.deque()
        self.drivers: list[_Driver] = []
        self.idle: list[_Driver] = []
        self.running_drivers = 0

    def stop(self, owner: int) -> None:
        """The garbage collector may call it at any point, so it takes no lock."""
        if os.getpid() == owner:
            for driver in self.drivers:
                driver.stop()
            self.launcher.interrupt()


class ProcessPool:
    def __init__(self, size: int) -> None:
        self._team = _Team()
        weakref.finalize(self, self._team.stop, os.getpid())
        self.resize(size)

    @property
    def size(self) -> int:
        return len(self._team.drivers)

    def resize(self, size: int) -> None:
        """A process starts with its first task. One that is no longer wanted finishes those that it has."""
        team = self._team
        with team.lock:
            for driver in team.drivers[size:]:
                driver.retiring = True
                driver.inbox.put(None)
            new = [_Driver(team, worker_id) for worker_id in range(len(team.drivers), size)]
            team.drivers = team.drivers[:size] + new
            team.idle = [driver for driver in team.idle if not driver.retiring]
            team.running_drivers += len(new)
        for driver in new:
            start_thread(driver.drive)

    def bytes_of_a_worker(self) -> int:
        """The memory that one more would take, going by the first."""
        process = self._team.drivers[0].process
        return resources.private_bytes(process.pid) if process else 0

    def submit(
        self,
        function: Callable[..., Any],
        broadcasts: Sequence[Broadcast],
        *arguments: Any,
        pin: bool,
        worker: int | None,
    ) -> Job:
        """Runs `function(broadcast objects, *arguments)`, on the given `worker` or else on the first that is free.

        With `pin`, the result's arrays land in pinned memory.
        """
        job, team = Job(pickling.dumps((function, arguments)), broadcasts, pin), self._team
        with team.lock:
            if worker is None and not team.idle:
                team.waiting.append(job)
            else:
                driver = team.idle[-1] if worker is None else team.drivers[worker]
                team.idle = [other for other in team.idle if other is not driver]
                driver.inbox.put(job)
        return job


class _Driver:
    """Keeps one process supplied with tasks, and replaces it when it dies."""

    def __init__(self, team: _Team, worker_id: int) -> None:
        self.team, self.worker_id = team, worker_id
        self.inbox: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self.stopping = self.retiring = False
        self.process: Process | None = None
        self._jobs: collections.deque[Job] = collections.deque()
        self._reply_slots: collections.deque[int] = collections.deque()  # one for each job that has been sent
        self._oldest_since, self._tasks_are_short = 0.0, False

    def stop(self) -> None:
        self.stopping = True
        self.inbox.put(None)
        if process := self.process:
            process.kill()

    def drive(self) -> None:
        while not self.stopping and (self._jobs or not self.retiring or not self.inbox.empty()):
            self._accept_job()
            try:
                if self._jobs and not self.stopping:
                    self._advance(self._jobs[0])
            except Exception as error:  # such as no descriptors left for a new process
                self._end_process()
                self._jobs.popleft().set_exception(error)
        self._end_process()
        with self.team.lock:
            self.team.running_drivers -= 1
            is_last = not self.team.running_drivers
        if is_last:
            self.team.launcher.close()

    def _accept_job(self) -> None:
        if len(self._jobs) == IN_FLIGHT:
            return
        job, team = None, self.team
        with team.lock:
            if self.inbox.empty():
                if team.waiting and not self.retiring and (not self._jobs or self._tasks_are_short):
                    job = team.waiting.popleft()
                elif self._jobs:
                    return
                elif not self.retiring:
                    team.idle.append(self)
        job = job or self.inbox.get()
        if job is not None and job.set_running_or_notify_cancel():
            self._jobs.append(job)
            self._accept_job()

    def _advance(self, job: Job) -> None:
        """Works on the oldest job, unless it was cancelled. One that is running gets a moment to end by itself."""
        if not job.abandoned_at or (self._reply_slots and time.monotonic() - job.abandoned_at <= _GRACE):
            try:
                self._exchange(job)
            except TemplateDiedError as death:
                self._record_death(job, str(death))
            return
        if self._reply_slots:
            self._end_process()
        self._jobs.popleft().set_result(None)

    def _exchange(self, job: Job) -> None:
        """Sends the waiting jobs, and waits briefly for the reply to the oldest. After a death, they are sent again."""
        if not self._reply_slots and self._needs_new_fork(job):
            self._end_process()
        process = self.process = self.process or self.team.launcher.start(self.worker_id, job.broadcasts)
        try:
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):  # a reply may still wait to be read
                self._send_jobs(process)
            if not process.selector.select(_POLL):
                if process.is_running():
                    return
                raise EOFError
            memory.thread.pinning = job.pin
            reply = process.channel.receive(None if job.pin else process.slots).body
        except (EOFError, ConnectionError):
            _let_exit(process)
            self._record_death(job, self._end_process())
            return
        process.slots.reply_was_read(self._reply_slots.popleft())
        self._tasks_are_short = time.monotonic() - self._oldest_since < _SHORT_TASK
        self._oldest_since = time.monotonic()
        result, error = pickling.loads(*reply)
        self._jobs.popleft().set_result(result) if error is None else self._jobs.popleft().set_exception(error)

    def _needs_new_fork(self, job: Job) -> bool:
        if self.process is None or self.process.template is None:
            return False
        return any(
            len(own.body.payload) > _WORTH_A_FORK for own in job.broadcasts if own not in self.process.broadcasts
        )

    def _send_jobs(self, process: Process) -> None:
        for job in list(self._jobs)[len(self._reply_slots) :]:
            if not self._reply_slots:
                self._oldest_since = time.monotonic()
            elif self._needs_new_fork(job):
                return
            slot, reply_slot = process.slots.for_a_task()
            self._reply_slots.append(reply_slot)
            process.send_broadcasts(job.broadcasts)
            process.channel.send(("run", [own.name for own in job.broadcasts], reply_slot), job.task, slot=slot)

    def _record_death(self, job: Job, how: str) -> None:
        job.deaths.append(how)
        if len(job.deaths) > 1:
            self._jobs.popleft().set_exception(WorkerDiedError(f"a worker process {how}, for the second time"))

    def _end_process(self) -> str:
        process, self.process = self.process, None
        self._reply_slots.clear()
        return process.end() if process else ""


def _let_exit(process: Process) -> None:
    """Gives it a moment to end by itself, so that its real exit code is reported."""
    deadline = time.monotonic() + _GRACE
    while process.is_running() and time.monotonic() < deadline:
        time.sleep(0.005)
