"""The kernel protocol: a transform is written once, for a chunk, and a single cell is a chunk of one."""

import re
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from pipeflow.columns.base import Column, OutputFormat
from pipeflow.columns.build import from_cells
from pipeflow.randomness.current import fresh_key
from pipeflow.randomness.draws import Draws

_NO_DRAWS = Draws(np.zeros(1, np.uint64), 0)


class Transform:
    """Subclasses define `column`, or `apply` if they take or give several columns. Neither may change its input."""

    random = False
    heavy = False  # worth a thread, and free of the GIL for most of its time
    expands = False  # its output may be many times its input
    bulky = False  # ... and so large that a chunk should go through the following transforms a few rows at a time
    calls_user = False
    whole_batches = False  # its cells are batches
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        transform = super().__new__(cls)
        transform._arguments = arguments, keywords
        return transform

    def column(self, column: Column, draws: Draws) -> Column:
        raise NotImplementedError

    def apply(self, columns: list[Column], draws: Draws) -> list[Column]:
        if len(columns) != 1:
            raise ValueError(f"{type(self).__name__} takes one column, not {len(columns)}; map each on its own")
        return [self.column(columns[0], draws)]

    def fuse(self, later: "Transform") -> "Transform | None":
        """One faster transform for this one and the next. It gets the draws of the next, so this must need none."""
        return None

    def parts(self) -> Sequence[Any]:
        """The transforms and callables that it merely runs in turn."""
        return [self]

    def own_draws(self) -> Draws:
        return Draws(np.array([fresh_key()], np.uint64), 0) if self.random else _NO_DRAWS

    def __call__(self, *cells: Any) -> Any:
        columns = self.apply([from_cells([cell]) for cell in cells], self.own_draws())
        results = [column.cells(OutputFormat.FUNCTION)[0] for column in columns]
        return results[0] if len(results) == 1 else tuple(results)

    def __repr__(self) -> str:
        arguments, keywords = self._arguments
        shown = [*map(repr, arguments), *(f"{name}={value!r}" for name, value in keywords.items())]
        return re.sub(r" at 0x\w+|<class '(?:\w+\.)*(\w+)'>", r"\1", f"{type(self).__name__}({', '.join(shown)})")


def flatten(operations: Sequence[Any]) -> list[Any]:
    return [part for item in operations for part in (item.parts() if isinstance(item, Transform) else [item])]
