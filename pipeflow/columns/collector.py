"""Collecting the rows that users' code makes."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pipeflow.columns.mould import Mould

_WORTH_A_PATTERN = 32  # rows


class Collector:
    """The first row is the pattern by which all are taken apart. Once one does not fit it, all are kept whole.

    Its length counts the rows collected and those `skipped`. With `copy`, their maker may go on to change them.
    """

    def __init__(self, expected: int, *, copy: bool = False) -> None:
        self._copy, self._wants_pattern, self.skipped = copy, expected >= _WORTH_A_PATTERN, 0
        self._mould = Mould(None, copy)

    def __len__(self) -> int:
        return len(self._mould.last_leaf) + self.skipped

    @property
    def rows(self) -> Sequence[Any]:
        return self._mould.rows

    def extend(self, function: Callable[..., Any] | None, pending: Iterator[Any], spread: bool, switch: Any) -> None:
        """Adds `function(cells)`, or `function(*cells)`, or without a function `cells`, until `switch.off`.

        An error passes through, and the rows before it stay.
        """
        call = "cells" if function is None else "function(*cells)" if spread else "function(cells)"
        if self._wants_pattern:
            self._mould.pour(call, function, itertools.islice(pending, 1), switch)
            if not self.rows:
                return
            self._wants_pattern = False
            self._recast(Mould(self.rows[0], self._copy), [], switch)
        while not switch.off and (misfits := self._mould.pour(call, function, pending, switch)):
            self._recast(Mould(None, self._copy), misfits, switch)

    def _recast(self, mould: Mould, more: list[Any], switch: Any) -> None:
        rows, self._mould = [*self.rows, *more], mould
        if mould.pour("cells", None, iter(rows), switch):  # even the pattern may not fit, as a tensor with gaps
            self._mould = Mould(None, self._copy)
            self._mould.pour("cells", None, iter(rows), switch)
