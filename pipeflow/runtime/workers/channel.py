"""Messages between the main process and one worker."""

import os
import pickle
import socket
import struct
from typing import Any, NamedTuple

from pipeflow.columns import memory
from pipeflow.io.pickling import Pickled
from pipeflow.runtime.workers import shared_memory

IN_FLIGHT = 2  # tasks that one worker holds at most, and so the slots that each direction needs
_SLOT_SIZE = 2**40  # the file is sparse, so only the bytes that are written take memory
_LENGTH = struct.Struct("Q")


class Message(NamedTuple):
    header: Any
    body: Pickled
    file: int | None


class Channel:
    """Sends arrays through slots in shared memory, and the rest through a socket, which is also the fallback.

    The receiver copies arrays out of their slot, so that nothing it keeps is ever overwritten or holds a descriptor.
    """

    def __init__(self, connection: socket.socket, slots: int | None, first_slot: int) -> None:
        self.connection, self._slots, self._first_slot, self._sent = connection, slots, first_slot, 0

    def send(self, header: Any, body: Pickled, *, file: int | None = None, use_slot: bool = True) -> None:
        start = None
        if use_slot and body.buffers and self._slots is not None:
            start = (self._first_slot + self._sent % IN_FLIGHT) * _SLOT_SIZE
            self._sent += 1
            if not shared_memory.write(self._slots, body.buffers, start):
                start = None
        frame = pickle.dumps((header, body.payload, [len(buffer) for buffer in body.buffers], start))
        if file is None:
            self.connection.sendall(_LENGTH.pack(len(frame)) + frame)
        else:
            socket.send_fds(self.connection, [_LENGTH.pack(len(frame))], [file])
            self.connection.sendall(frame)
        for buffer in body.buffers if start is None else ():
            self.connection.sendall(buffer)

    def receive(self) -> Message:
        """Raises `EOFError` or `OSError` once the other side is gone."""
        files: list[int] = []
        prefix = b""
        if shared_memory.AVAILABLE:
            prefix, files, _, _ = socket.recv_fds(self.connection, _LENGTH.size, 1)
        (length,) = _LENGTH.unpack(prefix + self._fill(bytearray(_LENGTH.size - len(prefix))))
        header, payload, sizes, start = pickle.loads(self._fill(bytearray(length)))
        buffers = [memory.empty((size,), "uint8") for size in sizes]
        for buffer, offset in zip(buffers, shared_memory.starts_of(sizes, start or 0), strict=False):
            if start is None or self._slots is None:
                self._fill(buffer)
            else:
                shared_memory.read_into(self._slots, buffer, offset)
        return Message(header, Pickled(payload, buffers), files[0] if files else None)

    def _fill(self, target: Any) -> Any:
        rest = memoryview(target)
        while len(rest):
            count = self.connection.recv_into(rest)
            if not count:
                raise EOFError
            rest = rest[count:]
        return target

    def close(self) -> None:
        self.connection.close()
        if self._slots is not None:
            os.close(self._slots)
