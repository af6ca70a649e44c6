"""The programs that a worker process and a template process run."""

import contextlib
import ctypes
import gc
import importlib
import os
import queue
import signal
import socket
import sys
import threading
import warnings
from typing import Any

from pipeflow.io import pickling
from pipeflow.runtime.inheritance import snapshot
from pipeflow.runtime.workers import forking, shared_memory
from pipeflow.runtime.workers.channel import NOTHING, Channel, Message
from pipeflow.runtime.workers.local import worker

TEMPLATE = -1  # in place of a worker's id
_PR_SET_PDEATHSIG = 1


def main(connection: int, slots: int, worker_id: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _end_with_parent()
    channel = _channel(connection, slots)
    if worker_id == TEMPLATE:
        _be_template(channel)
    else:
        _be_worker(channel, worker_id, {})


def _end_with_parent() -> None:
    """This ends even a function that never lets the listening thread run."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _channel(connection: int, slots: int = -1) -> Channel:
    channel = Channel(socket.socket(fileno=connection), slots if slots >= 0 else None)
    channel.connection.set_inheritable(False)
    return channel


def _be_template(channel: Channel) -> None:
    """It imports and unpickles once, and starts no thread, so that workers can be forked from it."""
    importlib.import_module("numpy.random")  # NumPy loads it on first use, which would be in every worker
    broadcasts: dict[str, Any] = {}
    own_files = forking.open_files()
    with contextlib.suppress(EOFError, OSError):
        while True:
            message = channel.receive()
            kind, *details = message.header
            if kind == "keep":
                _keep(message, broadcasts)
            elif kind == "wait":
                channel.send(os.waitstatus_to_exitcode(os.waitpid(details[0], 0)[1]), NOTHING)
            else:
                with contextlib.suppress(Exception):  # the first task tries again, and reports it
                    _restore(details[1], broadcasts, own_process=True)
                safe = forking.is_safe(own_files.keys() | message.files)
                channel.send(_fork(channel, message.files, details[0], broadcasts) if safe else None, NOTHING)
                for file in message.files:
                    os.close(file)
    os._exit(0)


def _fork(channel: Channel, files: list[int], worker_id: int, broadcasts: dict[str, Any]) -> int:
    _flush()
    gc.freeze()  # or else each worker's garbage collector would touch, and so copy, every object
    template = os.getpid()
    with warnings.catch_warnings(action="ignore"):  # about the idle threads of native libraries
        pid = os.fork()
    if pid:
        os.setpgid(pid, pid)
        return pid
    try:
        _end_with_parent()
        if os.getppid() == template:
            channel.close()
            forking.separate_from_parent()
            _be_worker(_channel(*files), worker_id, broadcasts)
    finally:
        os._exit(1)


def _be_worker(channel: Channel, worker_id: int, broadcasts: dict[str, Any]) -> None:
    worker.id = worker_id
    inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(channel, inbox), daemon=True).start()
    try:
        while True:
            _handle(inbox.get(), broadcasts, channel)
    except SystemExit as leaving:
        _flush()
        os._exit(leaving.code if isinstance(leaving.code, int) else 1)


def _listen(channel: Channel, inbox: queue.SimpleQueue[Message]) -> None:
    """Always reading means that the two sides never both wait to write, and that the main process's end is noticed."""
    try:
        while True:
            inbox.put(channel.receive())
    finally:
        os._exit(0)


def _handle(message: Message, broadcasts: dict[str, Any], channel: Channel) -> None:
    if message.header[0] == "keep":
        _keep(message, broadcasts)
        return
    _, names, reply_slot = message.header
    reply = run_pickled(message.body, names, broadcasts)
    _flush()
    with contextlib.suppress(OSError):
        channel.send(None, reply, slot=reply_slot)


def _keep(message: Message, broadcasts: dict[str, Any]) -> None:
    _, name, sizes, still_needed = message.header
    for stale in broadcasts.keys() - still_needed:
        del broadcasts[stale]
        gc.unfreeze()  # it may be in a cycle
    body = message.body
    for file in message.files:
        body = pickling.Pickled(body.payload, shared_memory.map_buffers(file, sizes))
        os.close(file)
    broadcasts[name] = body  # unpickled when it is first needed, where a failure can be reported


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()


def _restore(names: list[str], broadcasts: dict[str, Any], own_process: bool) -> None:
    for name in names:
        if isinstance(broadcasts[name], pickling.Pickled):
            broadcasts[name] = snapshot.restore(broadcasts[name], own_process)


def run_pickled(
    task: pickling.Pickled, names: list[str], broadcasts: dict[str, Any], own_process: bool = True
) -> pickling.Pickled:
    """Calls a task's function with its broadcasts. The reply is a result and an error, of which one is None."""
    try:
        _restore(names, broadcasts, own_process)
        function, arguments = pickling.loads(*task)
        return pickling.dumps((function([broadcasts[name] for name in names], *arguments), None), reply=True)
    except Exception as error:
        return pickling.dumps((None, pickling.Portable(error)), reply=True)
