"""Splitting text into tokens, and working on sequences of them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from pipeflow import checks
from pipeflow.columns.arrays import Dense, Ragged, dtype_of
from pipeflow.columns.base import Column, OutputFormat, offsets_of
from pipeflow.columns.build import from_cells
from pipeflow.columns.casting import fitted
from pipeflow.columns.from_arrow import from_arrow
from pipeflow.columns.nulls import NullColumn
from pipeflow.columns.numbers import parse_numbers
from pipeflow.columns.objects import Objects, Strings, as_strings
from pipeflow.columns.padding import truncated
from pipeflow.randomness.draws import Draws
from pipeflow.text.digits import split_integers
from pipeflow.transforms import kernel_tools as tools
from pipeflow.transforms.base import Transform


def text_in(column: Column) -> pa.Array:
    strings = as_strings(column) if len(column) else Strings(pa.array([], pa.large_string()))
    if strings is None or strings.array.null_count:
        if column.nulls().any():
            raise ValueError("the column has nulls; use fill_null or drop_null first")
        raise TypeError(f"expected text, not {column.slice(0, 1).cells(OutputFormat.FUNCTION)[0]!r:.60}")
    return strings.array if strings.array.type == pa.large_string() else strings.array.cast(pa.large_string())


def on_tokens(column: Column, function: Callable[[Column], Column]) -> Column:
    """Applies a function for a column of strings to a column whose cells may also be nested lists of strings."""
    if isinstance(column, NullColumn) and column.lists:
        column = tools.as_sequences(column)
    if isinstance(column, Ragged):
        return Ragged.of(on_tokens(column.flat(), function), column.lengths)
    dtype = dtype_of(column)
    if dtype is None or dtype.kind != "O":
        return function(column)
    return tools.on_values(
        column, lambda stack: function(Objects(stack.ravel())).whole(OutputFormat.NUMPY).reshape(stack.shape)
    )


class WhitespaceTokenizer(Transform):
    """Splits at runs of white space. Empty text has no tokens.

    >>> text.WhitespaceTokenizer()(" one  two").tolist()
    ['one', 'two']
    """

    heavy = True

    def column(self, column: Column, draws: Draws) -> Column:
        import pyarrow.compute as pc

        strings = text_in(column)
        data = Strings(strings).data()
        odd_spaces = data - np.uint8(28) < 4  # Unicode counts 28 to 31 as space, and ASCII does not
        plain = data.max(initial=0) < 128 and not odd_spaces.any()
        lists = (pc.ascii_split_whitespace if plain else pc.utf8_split_whitespace)(strings)
        tokens, bounds = Strings(lists.values), lists.offsets.to_numpy().astype(np.int64)
        kept = tokens.row_bytes() > 0  # Arrow gives an empty token for space at either end
        if not kept.all():
            tokens, bounds = tokens.take(np.flatnonzero(kept)), offsets_of(kept)[bounds]
        return Ragged.of(tokens, np.diff(bounds))

    def fuse(self, later: Transform) -> Transform | None:
        return _SplitIntegers(later) if isinstance(later, ToNumber) and later.dtype.kind in "iu" else None


class _SplitIntegers(Transform):
    heavy = True

    def __init__(self, to_number: "ToNumber") -> None:
        self.to_number = to_number

    def column(self, column: Column, draws: Draws) -> Column:
        strings, dtype = Strings(text_in(column)), self.to_number.dtype
        offsets = strings.offsets()
        found = split_integers(strings.data(), offsets - offsets[0])
        if found is None or found[0].max(initial=0) > np.iinfo(dtype).max:
            return self.to_number.column(WhitespaceTokenizer().column(strings, draws), draws)
        return Ragged.of(Dense(found[0].astype(dtype, copy=False)), found[1])


class ToNumber(Transform):
    """Parses text, or each token of a list. What is not exactly such a number raises.

    >>> text.ToNumber(np.int32)(["12", "-3"])
    array([12, -3], dtype=int32)
    """

    heavy = True

    def __init__(self, data_type: Any) -> None:
        self.dtype = tools.numeric_dtype("data_type", data_type)

    def column(self, column: Column, draws: Draws) -> Column:
        return on_tokens(column, lambda tokens: from_arrow(self._parse(text_in(tokens))))

    def _parse(self, strings: pa.Array, trimmed: bool = False) -> pa.Array:
        try:
            return parse_numbers(strings, pa.from_numpy_dtype(self.dtype), leading_zeros=True, rounding=False)
        except ValueError:
            if trimmed and len(strings) == 1:
                raise ValueError(f"{strings[0].as_py()!r:.60} is not exactly a number of type {self.dtype}") from None
        import pyarrow.compute as pc

        middle = len(strings) // 2
        halves = [strings[:middle], strings[middle:]] if trimmed else [pc.utf8_trim_whitespace(strings)]
        return pa.concat_arrays([self._parse(half, trimmed=True) for half in halves])


class Truncate(Transform):
    """Keeps at most the first `max_seq_len` entries.

    >>> text.Truncate(2)([1, 2, 3])
    array([1, 2])
    """

    def __init__(self, max_seq_len: int) -> None:
        self.limit = checks.integer("max_seq_len", max_seq_len)

    def column(self, column: Column, draws: Draws) -> Column:
        if isinstance(column, Dense) and column.array.ndim > 1:
            return Dense(column.array[:, : self.limit])
        runs = tools.as_sequences(column)
        return column if isinstance(column, NullColumn) else truncated(runs, 0, self.limit, "right")


class AddToken(Transform):
    """Adds a string or an id at the start, or at the end for `begin=False`.

    >>> text.AddToken("<s>")(["a", "b"]).tolist()
    ['<s>', 'a', 'b']
    """

    def __init__(self, token: str | int, begin: bool = True) -> None:
        self.token = token if isinstance(token, str) else checks.integer("token", token, None)
        self.begin = checks.flag("begin", begin)

    def column(self, column: Column, draws: Draws) -> Column:
        runs = tools.as_sequences(column)
        added = from_cells([self.token])
        if not isinstance(runs.values, NullColumn):
            token = fitted("token", self.token, dtype_of(runs) or np.dtype(object))
            added = Dense(np.array([token])) if isinstance(runs.values, Dense) else added
        added = (isinstance(runs.values, Strings) and as_strings(added)) or added
        each = Ragged(added, np.zeros(len(runs), np.int64), np.ones(len(runs), np.int64))
        return tools.end_to_end([each, runs] if self.begin else [runs, each])
