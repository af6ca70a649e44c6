"""`Transform`, the base class of built-in transforms and of users' own."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from pipeflow.columns.arrays import FROM_LISTS, RAGGED, Dense, Ragged, marks_of
from pipeflow.columns.base import Column, OutputFormat
from pipeflow.columns.build import from_cells
from pipeflow.columns.cells import snapshot
from pipeflow.columns.objects import Objects, Strings
from pipeflow.randomness.current import fresh_key, rng
from pipeflow.randomness.draws import Draws

_NO_DRAWS = Draws(np.zeros(1, np.uint64), 0)
_NOT_RANDOM = "a Transform that draws random numbers must set random = True, so that cache() cannot freeze its draws"


class Transform:
    """Subclass it and define `cell(self, value, rng)`, which gets one cell of each input column, also after `batch`.

    With `random = True`, `rng` is the row's NumPy generator; otherwise it is None. With `heavy = True`, `cell` runs on
    the thread pool and must be thread-safe. It may edit its input, and may return a buffer that it reuses.

    >>> class Jitter(pf.Transform):
    ...     random = True
    ...     def cell(self, value, rng):
    ...         return value + rng.random()
    >>> [int(row["index"]) for row in pf.RangeDataset(3).map(Jitter())]
    [0, 1, 2]
    """

    cell: Callable[..., Any]
    random = False
    heavy = False  # it is slow enough to be worth a thread, and releases the GIL for most of its time
    expands = False  # its output may be many times the size of its input
    bulky = False  # its output is so large that the following transforms should get a few rows at a time
    whole_batches = False  # it mixes the rows of a batch, so each of its cells is a batch
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, /, *arguments: Any, **keywords: Any) -> Self:
        if not hasattr(cls, "cell") and cls.column is Transform.column and cls.apply is Transform.apply:
            raise TypeError(f"{cls.__name__} does nothing: a subclass of Transform must define cell(self, value, rng)")
        transform = super().__new__(cls)
        vars(transform)["_arguments"] = arguments, keywords  # a frozen dataclass would refuse a plain assignment
        return transform

    @functools.cached_property
    def calls_user(self) -> bool:
        """Whether it runs a user's code that may not be thread-safe, and so stays in the calling thread."""
        return hasattr(self, "cell") and not self.heavy

    def column(self, column: Column, draws: Draws) -> Column:
        """Built-ins define this, or `apply` for several columns, to do many rows at once. Neither edits its input."""
        raise NotImplementedError

    def apply(self, columns: list[Column], draws: Draws) -> list[Column]:
        if hasattr(self, "cell"):
            return map_cells(self._call_cell, columns, draws, None if self.random else _NOT_RANDOM)
        if len(columns) != 1:
            raise ValueError(f"{type(self).__name__} takes one column, not {len(columns)}; map each on its own")
        return [self.column(columns[0], draws)]

    def on_device(self, batches: list[Any], draws: Draws) -> list[Any]:
        """For the built-ins that may follow `to`: one batch of each input column, as tensors."""
        raise NotImplementedError

    def _call_cell(self, *cells: Any) -> Any:
        return self.cell(*cells, rng() if self.random else None)

    def fuse(self, later: "Transform") -> "Transform | None":
        """A faster transform that does this one and the next. It gets the next one's draws, so this must need none."""
        return None

    def checksum(self) -> str | None:
        """What a saved state compares in place of its arguments, where those do not tell what it does."""
        return None

    def parts(self) -> Sequence[Any]:
        """The transforms and callables that it runs one after another, which only `Compose` has."""
        return [self]

    def __call__(self, *cells: Any) -> Any:
        draws = Draws(np.array([fresh_key()], np.uint64), 0) if self.random else _NO_DRAWS
        inputs = [from_cells([cell]) for cell in cells]
        results = [marked_like(own, inputs[0]).cells(OutputFormat.FUNCTION)[0] for own in self.apply(inputs, draws)]
        return results[0] if len(results) == 1 else tuple(results)

    def __repr__(self) -> str:
        arguments, keywords = self._arguments
        shown = [*map(repr, arguments), *(f"{name}={value!r}" for name, value in keywords.items())]
        return re.sub(r" at 0x\w+|<class '(?:\w+\.)*(\w+)'>", r"\1", f"{type(self).__name__}({', '.join(shown)})")


def map_cells(call: Callable[..., Any], columns: list[Column], draws: Draws, no_rng: str | None = None) -> list[Column]:
    """Calls a user's code on each row. Cells are copied in and out, since it may edit one or reuse a buffer."""
    rows = zip(*(column.copy().each(OutputFormat.FUNCTION) for column in columns), strict=True)
    results = draws.call_each(lambda cells: snapshot(call(*cells)), rows, no_rng)
    fields = zip(*(result if type(result) is tuple else (result,) for result in results), strict=True)
    return list(map(from_cells, fields))


def marked_like(result: Column, source: Column) -> Column:
    """A transform's result counts as a column of lists if its input did, or if it made sequences from text."""
    from_text = isinstance(source.values if isinstance(source, Ragged) else source, Objects | Strings)
    marks = FROM_LISTS | RAGGED if from_text else marks_of(source)
    if type(result) is Ragged and (not isinstance(result.values, Dense) or result.values.array.ndim == 1):
        return Ragged(result.values, result.starts, result.lengths, result.exclusive, marks)
    return Dense(result.array, marks & FROM_LISTS) if isinstance(result, Dense) else result


def flatten(operations: Sequence[Any]) -> list[Any]:
    """The operations, with each `Compose` replaced by what it holds."""
    return [part for item in operations for part in (item.parts() if isinstance(item, Transform) else [item])]
