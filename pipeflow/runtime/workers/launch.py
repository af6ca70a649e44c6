"""Starting and ending worker processes: forked from a template where that is safe, and else each on its own."""

import contextlib
import os
import selectors
import signal
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from pipeflow.runtime.inheritance.settings import worker_environment
from pipeflow.runtime.workers import shared_memory
from pipeflow.runtime.workers.broadcast import Broadcast
from pipeflow.runtime.workers.channel import NOTHING, Channel
from pipeflow.runtime.workers.serve import TEMPLATE
from pipeflow.runtime.workers.slots import Slots
from pipeflow.runtime.workers.threads import ThreadPool

_BOOT = f"import sys; sys.path[:] = sys.argv[4:]; from {__package__}.serve import main; main(*map(int, sys.argv[1:4]))"


class TemplateDiedError(Exception):
    """It ended while it was importing or unpickling a user's code. The message tells how."""


class Process:
    """The main process's end of a worker or template."""

    def __init__(self, with_slots: bool) -> None:
        ours, self.their_end = socket.socketpair()
        ours.setblocking(True)  # the user may have called `socket.setdefaulttimeout`
        self.their_end.setblocking(True)
        self.channel, self.slots = Channel(ours, shared_memory.create() if with_slots else None), Slots()
        self.selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()  # these open no file
        self.selector.register(ours, selectors.EVENT_READ)
        self.broadcasts: weakref.WeakSet[Broadcast] = weakref.WeakSet()
        self.pid = 0
        self.popen: subprocess.Popen[bytes] | None = None
        self.template: Template | None = None  # the one that forked it

    @property
    def their_files(self) -> list[int]:
        return [self.their_end.fileno(), *([] if self.channel.file is None else [self.channel.file])]

    def spawn(self, worker_id: int) -> None:
        """The process ends with the thread that calls this."""
        options: dict[str, Any] = {"pass_fds": self.their_files, "process_group": 0}
        if sys.platform == "win32":
            self.their_end.set_inheritable(True)
            options = {"close_fds": False}
        numbers = *[*self.their_files, -1][:2], worker_id
        command = [sys.executable, "-c", _BOOT, *map(str, numbers), *map(str, sys.path)]
        self.popen = subprocess.Popen(command, stdin=subprocess.DEVNULL, env=worker_environment(), **options)
        self.pid = self.popen.pid

    def send_broadcasts(self, broadcasts: Sequence[Broadcast]) -> None:
        for broadcast in broadcasts:
            if broadcast not in self.broadcasts:
                self.broadcasts.add(broadcast)
                header = "keep", broadcast.name, broadcast.sizes, {held.name for held in self.broadcasts}
                self.channel.send(header, broadcast.body, files=[] if broadcast.file is None else [broadcast.file])

    def is_running(self) -> bool:
        if self.popen is not None:
            return self.popen.poll() is None
        try:
            with open(f"/proc/{self.pid}/stat", "rb") as status:
                return status.read().rpartition(b")")[2].split()[0] != b"Z"
        except OSError:
            return False

    def kill(self) -> None:
        """A process that has been waited for, or whose template has, may have passed its id on to another."""
        parent = self.template.process if self.template else self
        if parent.popen is None or parent.popen.returncode is not None or not self.pid:
            return
        if sys.platform == "win32":
            parent.popen.kill()
            return
        with contextlib.suppress(OSError):
            os.killpg(self.pid, signal.SIGKILL)  # also ends processes that the user's code started

    def end(self) -> str:
        """Kills the process if it still runs, and describes how it ended."""
        self.kill()
        pid, self.pid = self.pid, 0
        code = self.template.exit_code(pid) if self.template else self.popen.wait() if self.popen else None
        self.their_end.close()
        self.channel.close()
        if code is None:
            return "was killed together with the process that it was forked from"
        name = next((known.name for known in signal.Signals if known == -code), "")
        return f"was killed by signal {-code} ({name})" if code < 0 else f"exited with code {code}"


class Template:
    def __init__(self) -> None:
        self.process, self._lock, self._thread = Process(with_slots=False), threading.Lock(), ThreadPool(1)
        self.is_forking = self.has_ended = False
        try:
            self._thread.submit(self.process.spawn, TEMPLATE).result()
        except BaseException:
            self.end()
            raise
        self.process.their_end.close()

    def fork(self, worker: Process, worker_id: int, broadcasts: Sequence[Broadcast]) -> bool:
        """False if the user's code has made that unsafe."""
        with self._lock:
            self.is_forking = True
            try:
                self.process.send_broadcasts(broadcasts)
                names = [broadcast.name for broadcast in broadcasts]
                self.process.channel.send(("fork", worker_id, names), NOTHING, files=worker.their_files)
                worker.pid = self.process.channel.receive().header or 0
            finally:
                self.is_forking = False
            if worker.pid:
                worker.template, worker.broadcasts = self, self.process.broadcasts.copy()
            return bool(worker.pid)

    def exit_code(self, pid: int) -> int | None:
        with self._lock, contextlib.suppress(EOFError, OSError):
            self.process.channel.send(("wait", pid), NOTHING)
            code: int = self.process.channel.receive().header
            return code
        return None

    def end(self) -> str:
        self.process.kill()
        with self._lock:
            ended, self.has_ended = self.has_ended, True
            return "had ended" if ended else self.process.end()


class Launcher:
    """Starts the workers of one pool."""

    def __init__(self) -> None:
        self._template: Template | None = None
        self._forks, self._lock = sys.platform == "linux", threading.Lock()

    def start(self, worker_id: int, broadcasts: Sequence[Broadcast]) -> Process:
        worker = Process(with_slots=True)
        try:
            with self._lock:
                self._forks = self._forks and self._fork(worker, worker_id, broadcasts)
            if not worker.pid:
                worker.spawn(worker_id)
        except BaseException:
            worker.end()
            raise
        worker.their_end.close()
        return worker

    def _fork(self, worker: Process, worker_id: int, broadcasts: Sequence[Broadcast]) -> bool:
        """A template that has died since its last use is replaced, and no task is blamed for that."""
        was_used, template = self._template is not None, self._template or Template()
        self._template = template
        try:
            return template.fork(worker, worker_id, broadcasts)
        except (EOFError, ConnectionError):
            how, self._template = template.end(), None
            if not was_used:
                raise TemplateDiedError(how) from None
        return self._fork(worker, worker_id, broadcasts)

    def interrupt(self) -> None:
        """For a pool that is stopping: its template may be stuck in an import."""
        if (template := self._template) and template.is_forking:
            self._forks = False
            template.process.kill()

    def close(self) -> None:
        if template := self._template:
            template.end()
