"""Functions and sources, pickled once for all workers and again only when they have changed."""

import copy
import os
import uuid
import weakref
from typing import Any

from pipeflow.io.pickling import Pickled
from pipeflow.runtime.inheritance import snapshot
from pipeflow.runtime.workers import shared_memory


class Broadcast:
    """A snapshot of an object. Its large arrays lie once in shared memory, which every worker maps."""

    _owner_of_file: "Broadcast"

    def __init__(self, pickled: Pickled) -> None:
        self.name = uuid.uuid4().hex
        self.sizes = [len(buffer) for buffer in pickled.buffers]
        self.file = shared_memory.create() if pickled.buffers else None
        if self.file is not None:
            close = weakref.finalize(self, os.close, self.file)
            if not shared_memory.write(self.file, pickled.buffers):
                close()
                self.file = None
        self.body = Pickled(pickled.payload, [bytes(buffer) for buffer in pickled.buffers if self.file is None])

    def under_new_name(self) -> "Broadcast":
        """Workers unpickle it anew, and so forget what they have changed, while the arrays are not written again."""
        other = copy.copy(self)
        other.name, other._owner_of_file = uuid.uuid4().hex, self
        return other

    def holds(self, pickled: Pickled) -> bool:
        if pickled.payload != self.body.payload or self.sizes != [len(buffer) for buffer in pickled.buffers]:
            return False
        if self.file is None:
            return all(old == bytes(new) for old, new in zip(self.body.buffers, pickled.buffers, strict=True))
        return shared_memory.holds(self.file, pickled.buffers)

    def self_contained(self) -> Pickled:
        """The snapshot together with its arrays, for workers that cannot map this machine's memory."""
        if self.file is None:
            return self.body
        return Pickled(self.body.payload, shared_memory.map_buffers(self.file, self.sizes))


_latest: weakref.WeakKeyDictionary[Any, Broadcast] = weakref.WeakKeyDictionary()


def broadcast_of(value: Any, same_machine: bool, fresh: bool = False) -> Broadcast:
    """The same broadcast as last time, unless `value` or its surroundings have changed, or a `fresh` one is wanted."""
    pickled = snapshot.take(value, same_machine)
    broadcast = _latest.get(value)
    if broadcast is None or not broadcast.holds(pickled):
        broadcast = _latest[value] = Broadcast(pickled)
    return broadcast.under_new_name() if fresh else broadcast
