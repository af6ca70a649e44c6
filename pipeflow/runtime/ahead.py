"""Making finished batches on a background thread while the training step runs, and the next epoch's first ones too."""

import dataclasses
import itertools
import os
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from pipeflow.plan.physical import Plan
from pipeflow.plan.protocol import tuning
from pipeflow.runtime.background import in_background
from pipeflow.runtime.output import OutputBuffer
from pipeflow.runtime.run import Run
from pipeflow.runtime.stats import Clock

_BYTES_AHEAD, _BATCHES_AHEAD = 2**26, 64
_BATCHES_TIMED = 4
_KEPT_SECONDS = 5.0  # after a longer pause between epochs, the start of one is not worth the risk of stale rows


def _share_of_room(buffer: OutputBuffer) -> float:
    """At most a half, so that one buffer can be made while another waits."""
    return min(0.5, max(buffer.nbytes() / _BYTES_AHEAD, len(buffer.items) / _BATCHES_AHEAD))


class NextEpoch:
    """The start of the pass that is expected next. All iterators over one dataset object share it."""

    def __init__(self) -> None:
        self.loop_is_slow = False  # its steps take long enough to hide work behind
        self._lock = threading.Lock()
        self._started: _Started | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return NextEpoch, ()

    def prepare(self, key: Hashable, run: Run, buffers: Iterator[OutputBuffer], versions: list[Any]) -> None:
        """An error is left for the real pass to meet."""
        started = _Started(key, run, buffers, versions)
        started.close = weakref.finalize(started, run.close)
        try:
            first = list(itertools.islice(buffers, 1))
        except Exception:
            return
        started.buffers = itertools.chain(first, buffers)
        with self._lock:
            self._started = started

    def epoch_ended(self) -> None:
        if started := self._started:
            started.since = time.monotonic()

    def take(self, key: Hashable) -> tuple[Run, Iterator[OutputBuffer]] | None:
        with self._lock:
            started, self._started = self._started, None
        if started is None or started.key != key or started.process != os.getpid():
            return None
        if time.monotonic() - started.since > _KEPT_SECONDS or started.versions != _versions(started.run.plan):
            return None
        started.close.detach()
        return started.run, started.buffers


@dataclasses.dataclass(eq=False)
class _Started:
    """Its run is closed when it is dropped."""

    key: Hashable
    run: Run
    buffers: Iterator[OutputBuffer]
    versions: list[Any]
    close: Any = None
    since: float = dataclasses.field(default_factory=time.monotonic)
    process: int = dataclasses.field(default_factory=os.getpid)


def _versions(plan: Plan) -> list[Any]:
    return [node.version() for node in plan.graph.nodes]


def versions_for_early_start(plan: Plan) -> list[Any] | None:
    """None if a user's code would run before its epoch, or if the data could change unnoticed between two."""
    if any(node.calls_user() for node in plan.graph.nodes):
        return None
    versions = _versions(plan)
    return None if None in versions else versions


def ahead_of_a_slow_loop(
    buffers: Iterator[OutputBuffer], run: Run, clock: Clock, shared: NextEpoch, at_end: Callable[[], None]
) -> Iterator[OutputBuffer]:
    """With no step to hide behind, the calling thread is faster. So the work moves once the loop is seen to be slow.

    The first buffer is always made here, since a pass may start by calling a user's `set_epoch` or `__len__`.
    """
    least, batches, before = tuning.current.slow_step_seconds, 0, clock.consumed()
    for buffer in buffers:
        if not batches and not shared.loop_is_slow and least and len(buffer.items) > _BATCHES_TIMED:
            first, buffer = buffer.split(_BATCHES_TIMED)  # or else a long buffer would run out before the move
            yield first
            batches = _BATCHES_TIMED
        if batches >= _BATCHES_TIMED:
            shared.loop_is_slow = clock.consumed() - before > least * batches
        if shared.loop_is_slow or not least:
            batches, before = 0, clock.consumed()
            for later in run.owning(in_background(_then(buffers, at_end), _share_of_room, run, first=[buffer])):
                yield later
                batches += len(later.items)
            shared.loop_is_slow = clock.consumed() - before > least * batches
            shared.epoch_ended()
            return
        yield buffer
        batches += len(buffer.items)


def _then(buffers: Iterator[OutputBuffer], at_end: Callable[[], None]) -> Iterator[OutputBuffer]:
    yield from buffers
    at_end()
