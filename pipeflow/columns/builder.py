"""Collecting copies of the rows that users' code makes."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pipeflow.columns.compiled import CompiledLoop, Expected


class ColumnBuilder:
    """Splits each row into its fields, by the layout of the first. Once one does not fit that, all are kept whole.

    Its length counts the rows collected and those `skipped`.
    """

    def __init__(self, expected: Expected) -> None:
        self._expected, self.skipped, self._has_pattern = expected, 0, False
        self._loop = CompiledLoop(None, expected)

    def __len__(self) -> int:
        return len(self._loop.last_leaf) + self.skipped

    @property
    def rows(self) -> Sequence[Any]:
        return self._loop.rows

    @property
    def full(self) -> bool:
        """Whether the rows have used up `Expected.most_bytes`."""
        return self._loop.room < 0

    @property
    def size(self) -> int:
        """About the bytes of the rows, leaving out single numbers."""
        return self._expected.most_bytes - self._loop.room

    def extend(self, function: Callable[..., Any] | None, pending: Iterator[Any], unpack: bool, token: Any) -> None:
        """Adds `function(cells)`, `function(*cells)` or, with no function, `cells`, until it is full or cancelled.

        An error passes through, and the rows before it stay.
        """
        call = "cells" if function is None else "function(*cells)" if unpack else "function(cells)"
        misfits = [] if self._has_pattern else self._start(function, pending, unpack, token)
        if not (misfits or token.cancelled or self.full):
            misfits = self._loop.run(call, function, pending, token)
        if misfits:
            self._keep_whole(misfits[0], token)
            self.extend(function, pending, unpack, token)

    def _start(
        self, function: Callable[..., Any] | None, pending: Iterator[Any], unpack: bool, token: Any
    ) -> list[Any]:
        """Compiles the loop for the first row, which may itself not fit, as a tensor that is not contiguous."""
        for cells in itertools.islice(pending, 1):
            first = [cells if function is None else function(*cells) if unpack else function(cells)]
            self._has_pattern, self._loop = True, CompiledLoop(first[0], self._expected)
            return self._loop.run("cells", None, map(first.pop, [0]), token)  # popped, so that we hold no reference
        return []

    def _keep_whole(self, misfit: Any, token: Any) -> None:
        rows, self._loop = iter([*self.rows, misfit]), CompiledLoop(None, self._expected)
        for row in rows:  # the loop stops after each row once it is full, but none of these may be lost
            self._loop.run("cells", None, itertools.chain([row], rows), token)
