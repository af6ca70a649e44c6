"""Cells of unlike types in one column."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from pipeflow.columns.base import Column, OutputFormat
from pipeflow.columns.memory import Array


class Mixed(Column):
    """Row i is the next cell of `parts[which[i]]`. There are two parts or more, each of its own `cell_type`.

    Keeping them apart means that no cell's value or dtype depends on which rows share its chunk.
    """

    __slots__ = ("parts", "rows", "which")

    def __init__(self, parts: Sequence[Column], which: Array) -> None:
        self.parts, self.which, self.rows = parts, which, np.empty(len(which), np.int64)
        for number, part in enumerate(parts):
            self.rows[which == number] = np.arange(len(part))

    def __len__(self) -> int:
        return len(self.which)

    def cell_type(self) -> Hashable:
        return id(self)

    def rows_of_parts(self) -> list[Array]:
        return [np.flatnonzero(self.which == number) for number in range(len(self.parts))]

    def _selected(self, rows: Any, select: Callable[[Column, Array], Column]) -> Column:
        present, which = np.unique(self.which[rows], return_inverse=True)
        parts = [select(self.parts[old], self.rows[rows][which == new]) for new, old in enumerate(present.tolist())]
        return Mixed(parts, which) if len(parts) > 1 else parts[0] if parts else self.parts[0].slice(0, 0)

    def take(self, indices: Array) -> Column:
        return self._selected(indices, lambda part, rows: part.take(rows))

    def slice(self, start: int, stop: int) -> Column:
        return self._selected(np.s_[start:stop], lambda part, rows: part.slice(int(rows[0]), int(rows[-1]) + 1))

    def with_each(self, function: Callable[[Column], Column]) -> "Mixed":
        return Mixed([function(part) for part in self.parts], self.which)

    def each(self, form: OutputFormat) -> Iterable[Any]:
        cells = [iter(part.each(form)) for part in self.parts]
        return map(next, map(cells.__getitem__, self.which.tolist()))

    def gathered(self, values: Sequence[Array]) -> Array:
        """An array with an entry for each row, from such an array for each part."""
        result = np.empty((len(self), *values[0].shape[1:]), values[0].dtype)
        for number, own in enumerate(values):
            result[self.which == number] = own
        return result

    def row_bytes(self) -> Array:
        return self.gathered([part.row_bytes() for part in self.parts])

    def nbytes(self) -> int:
        return sum(part.nbytes() for part in self.parts)

    def nulls(self) -> Array:
        return self.gathered([part.nulls() for part in self.parts])

    def shapes(self) -> Array | None:
        shapes = [own for part in self.parts if (own := part.shapes()) is not None]
        alike = len(shapes) == len(self.parts) and len({own.shape[1] for own in shapes}) == 1
        return self.gathered(shapes) if alike else None
