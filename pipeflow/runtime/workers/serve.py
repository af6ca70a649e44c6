"""The program that a worker process runs."""

import contextlib
import ctypes
import os
import queue
import signal
import socket
import sys
import threading
from typing import Any

from pipeflow.io import pickling
from pipeflow.runtime.inheritance import snapshot
from pipeflow.runtime.workers import shared_memory
from pipeflow.runtime.workers.channel import IN_FLIGHT, Channel, Message
from pipeflow.runtime.workers.local import worker

_PR_SET_PDEATHSIG = 1


def main(connection: int, slots: int, worker_id: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":  # ends even a function that never lets the listening thread run
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    worker.id = worker_id
    channel = Channel(socket.socket(fileno=connection), slots if slots >= 0 else None, IN_FLIGHT)
    channel.connection.set_inheritable(False)
    inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(channel, inbox), daemon=True).start()
    broadcasts: dict[str, Any] = {}
    while True:
        _handle(inbox.get(), broadcasts, channel)


def _listen(channel: Channel, inbox: queue.SimpleQueue[Message]) -> None:
    """Always reading means that the two sides never both wait to write, and that the main process's end is noticed."""
    try:
        while True:
            inbox.put(channel.receive())
    finally:
        os._exit(0)


def _handle(message: Message, broadcasts: dict[str, Any], channel: Channel) -> None:
    kind, *details = message.header
    if kind == "keep":
        name, sizes, still_needed = details
        for stale in broadcasts.keys() - still_needed:
            del broadcasts[stale]
        body = message.body
        if message.file is not None:
            body = pickling.Pickled(body.payload, shared_memory.map_buffers(message.file, sizes))
            os.close(message.file)
        broadcasts[name] = body  # unpickled by the first task, which can report a failure
        return
    reply = run_pickled(message.body, details[0], broadcasts)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()
    with contextlib.suppress(OSError):
        channel.send(None, reply)


def run_pickled(
    task: pickling.Pickled, names: list[str], broadcasts: dict[str, Any], own_process: bool = True
) -> pickling.Pickled:
    """Calls a task's function with its broadcasts. The reply is a result and an error, of which one is None."""
    try:
        for name in names:
            if isinstance(broadcasts[name], pickling.Pickled):
                broadcasts[name] = snapshot.restore(broadcasts[name], own_process)
        function, arguments = pickling.loads(*task)
        return pickling.dumps((function([broadcasts[name] for name in names], *arguments), None), reply=True)
    except Exception as error:
        return pickling.dumps((None, pickling.Portable(error)), reply=True)
