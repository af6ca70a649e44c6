"""Collecting the rows that users' code makes."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pipeflow.columns.compiled import Intake, Mould

_WORTH_A_PATTERN = 32  # rows, unless they are to be stacked
_AS_IT_IS = Intake(1)


class ColumnBuilder:
    """The first row is the pattern by which all are taken apart. Once one does not fit it, all are kept whole.

    Its length counts the rows collected and those `skipped`.
    """

    def __init__(self, intake: Intake) -> None:
        self._intake, self.skipped = intake, 0
        self._wants_pattern = intake.rows >= (2 if intake.stack else _WORTH_A_PATTERN)
        self._mould = Mould(None, _AS_IT_IS if self._wants_pattern else intake)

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
        misfits = []
        if self._wants_pattern:
            self._mould.pour(call, function, itertools.islice(pending, 1), switch)
            if not (first := self.rows):
                return
            self._wants_pattern, self._mould = False, Mould(first[0], self._intake)
            misfits = self._mould.pour("cells", None, iter(first), switch)  # such as a tensor with gaps
        if not misfits and not switch.off:
            misfits = self._mould.pour(call, function, pending, switch)
        if misfits:
            rows, self._mould = [*self.rows, *misfits], Mould(None, self._intake)
            self._mould.pour("cells", None, iter(rows), switch)
            self.extend(function, pending, spread, switch)
