"""Messages between the main process and one worker or template."""

import os
import pickle
import socket
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from pipeflow.columns import memory
from pipeflow.io.pickling import Pickled
from pipeflow.runtime.workers import shared_memory
from pipeflow.runtime.workers.slots import Slots, start_of

NOTHING = Pickled(b"", [])
_LENGTH = struct.Struct("Q")
_MOST_FILES = 2


class Message(NamedTuple):
    header: Any
    body: Pickled
    files: list[int]


class Channel:
    """Sends arrays through slots in shared memory, and the rest through a socket, which is also the fallback."""

    def __init__(self, connection: socket.socket, file: int | None) -> None:
        self.connection, self.file = connection, file

    def send(self, header: Any, body: Pickled, *, slot: int | None = None, files: Sequence[int] = ()) -> None:
        if self.file is None or slot is None or not shared_memory.write(self.file, body.buffers, start_of(slot)):
            slot = None
        frame = pickle.dumps((header, body.payload, [len(buffer) for buffer in body.buffers], slot))
        if files:
            socket.send_fds(self.connection, [_LENGTH.pack(len(frame))], files)
            self.connection.sendall(frame)
        else:
            self.connection.sendall(_LENGTH.pack(len(frame)) + frame)
        for buffer in body.buffers if slot is None else ():
            self.connection.sendall(buffer)

    def receive(self, lender: Slots | None = None) -> Message:
        """Arrays are copied out of their slot, unless it is lent. Raises `EOFError` or `OSError` at the end."""
        files: list[int] = []
        prefix = b""
        if shared_memory.AVAILABLE:
            prefix, files, _, _ = socket.recv_fds(self.connection, _LENGTH.size, _MOST_FILES)
        (length,) = _LENGTH.unpack(prefix + self._fill(bytearray(_LENGTH.size - len(prefix))))
        header, payload, sizes, slot = pickle.loads(self._fill(bytearray(length)))
        if slot is None or self.file is None:
            buffers = [self._fill(memory.empty((size,), "uint8")) for size in sizes]
        else:
            buffers = (lender and lender.lend(self.file, slot, sizes)) or self._copied(self.file, slot, sizes)
        return Message(header, Pickled(payload, buffers), files)

    @staticmethod
    def _copied(file: int, slot: int, sizes: list[int]) -> list[Any]:
        buffers = [memory.empty((size,), "uint8") for size in sizes]
        for buffer, offset in zip(buffers, shared_memory.starts_of(sizes, start_of(slot)), strict=False):
            shared_memory.read_into(file, buffer, offset)
        return buffers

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
        if self.file is not None:
            os.close(self.file)
