"""`num_parallel_workers="auto"`: how many workers a stage should have.

More workers help if each row then takes no longer. Where they only queue for the cores, the GIL or a server, a row
takes longer in proportion. So the tuner tries another number, compares a row's time, and goes back if it did not pay.
"""

import math
import statistics
from collections.abc import Callable
from typing import NamedTuple

_LEAST_SECONDS, _LEAST_TASKS = 0.15, 4  # of one measurement
_STARVED = 0.05  # the share of its time that the next step may wait
_GROWTH, _WORTH_A_TRIAL = 4, 1.5
_PAYS = 0.6  # with n times the workers, a row may take n to this power as long
_DRIFT = 2.5  # a row's time must change by this factor before a settled number is questioned


class Sample(NamedTuple):
    """Of one task."""

    rows: int
    seconds: float
    computing: float


class _Trial(NamedTuple):
    """What to compare with, and to go back to."""

    width: int
    row_seconds: float


class Autotuner:
    def __init__(self, width: int, cores: int, most: Callable[[], float]) -> None:
        """`most` tells how many workers fit in memory and within other limits."""
        self.width, self._cores, self._most = width, cores, most
        self._trial: _Trial | None = None
        self._settled: float | None = None  # a row's time when the number last came to rest
        self._more_did_not_pay = self._drifting = False
        self._samples: list[Sample] = []
        self.restart(0.0)

    def restart(self, now: float) -> None:
        """Begins a measurement."""
        self._since, self._waited = now, 0.0
        self._samples.clear()

    def waited(self, seconds: float) -> None:
        self._waited += seconds

    def record(self, sample: Sample, width: int, now: float) -> None:
        """Takes a task that was started with `width` workers, and may change their number."""
        if width == self.width:
            self._samples.append(sample)
        if len(self._samples) >= max(_LEAST_TASKS, self.width) and now - self._since >= _LEAST_SECONDS:
            row_seconds = statistics.median(own.seconds / own.rows for own in self._samples) or math.ulp(1)
            self.width = self._next_width(row_seconds, self._waited > _STARVED * (now - self._since))
            self.restart(now)

    def _next_width(self, row_seconds: float, starved: bool) -> int:
        trial, self._trial = self._trial, None
        if trial is not None and not self._paid(trial, row_seconds):
            self._settled, self._more_did_not_pay = trial.row_seconds, trial.width < self.width
            return trial.width
        if self._settled is None:
            width = self._changed(trial is not None and trial.width > self.width, starved)
        else:
            width = self._reconsidered(row_seconds / self._settled, starved)
        if width != self.width:
            self._trial, self._settled = _Trial(self.width, row_seconds), None
        elif starved and self._settled is None:
            self._settled, self._more_did_not_pay = row_seconds, False
        return width

    def _reconsidered(self, slowdown: float, starved: bool) -> int:
        """A drift must show in two measurements in a row, since one may hold only the late tasks."""
        was_drifting, self._drifting = self._drifting, not 1 / _DRIFT < slowdown < _DRIFT
        if self._drifting and was_drifting:
            self._settled, self._drifting = None, False
            return self._changed(slowdown > 1, starved)
        width = self.width if self._drifting or self._more_did_not_pay else self._grown(starved)
        return width if width >= _WORTH_A_TRIAL * self.width else self.width

    def _changed(self, shrinks: bool, starved: bool) -> int:
        return max(self._cores, self.width // 2) if shrinks and self.width > self._cores else self._grown(starved)

    def _paid(self, trial: _Trial, row_seconds: float) -> bool:
        """For fewer workers, that means that a row's time fell about as much."""
        return bool(row_seconds / trial.row_seconds < (self.width / trial.width) ** _PAYS)

    def _grown(self, starved: bool) -> int:
        if not starved:
            return self.width
        share = sum(own.computing for own in self._samples) / (sum(own.seconds for own in self._samples) or 1)
        filling = self._cores if share > 0.5 else self._cores / max(share, 1e-3)  # as many as keep the cores busy
        if filling < self.width + 1:  # spares the reading of how much memory is free
            return self.width
        return max(self.width, int(min(self.width * _GROWTH, filling, self._most())))
