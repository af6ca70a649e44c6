"""Choosing the types of CSV columns. Arrow converts the text, but left alone it would read 007 as 7."""

import contextlib
import datetime
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeflow import checks
from pipeflow.columns.numbers import parse_numbers
from pipeflow.columns.objects import Strings

TEXT = pa.large_string()
Kind: TypeAlias = pa.DataType | str  # a string is a date format for `strptime`

_NULLS = ["", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "#N/A", "<NA>", "\\N"]
_INFERRED = [pa.int64(), pa.uint64(), pa.float64(), pa.bool_(), pa.date32(), pa.timestamp("us"), pa.timestamp("ns")]
_WHOLE = r"^[-+]?\d+$"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_LOOKS_LIKE = {
    (
        r"(?i)^(\d{1,2}[/-]\d{1,2}[/-](\d\d){1,2}|\d{1,2}\. ?\d{1,2}\. ?\d{4}|\d\d\.\d\d\.\d\d"
        r"|\d{4}[/.-]\d{1,2}[/.-]\d{1,2}"
        rf"|\d{{1,2}}\.?[ -]{_MONTH}\.?,?[ -]\d{{2,4}}|{_MONTH}\.? \d{{1,2}},? \d{{4}})([ T,]+\d.*)?$"
    ): "dates, whose day and month are never guessed; give their format, as in column_types={{{name!r}: '%d/%m/%Y'}}",
    r"^[-+]?(\d*[.,]?\d+([eE][-+]?\d+)?|\d{1,3}([.,' \x{a0}\x{202f}]\d{3})+([.,]\d+)?)$": (
        "numbers with decimal commas or thousands separators; give decimal_point=',', or remove the separators"
    ),
    r"^(-?\d+(\.\d+)?|\(\d+(\.\d+)?\)|\d+(\.\d+)?-)$": "negative numbers written as (1) or 1-; write them as -1",
}


def parse_kind(name: str, dtype: Any) -> Kind:
    if isinstance(dtype, str) and "%" in dtype:
        return dtype
    try:
        resolved = np.dtype(dtype)
        if resolved.kind == "M" and np.datetime_data(resolved)[0] == "generic":
            return pa.timestamp("us")
        return TEXT if resolved.kind in "UTO" else pa.from_numpy_dtype(resolved)
    except (TypeError, pa.ArrowException):
        raise TypeError(f"column_types[{name!r}] must be a NumPy dtype, str or a date format, not {dtype!r}") from None


class Converter:
    def __init__(self, null_values: Any, decimal_point: str) -> None:
        self.null_values = [null_values] if isinstance(null_values, str) else null_values and list(null_values)
        if not all(isinstance(value, str) for value in self.null_values or ()):
            raise TypeError(f"null_values must be a list of strings, not {null_values!r}")
        self.decimal_point = checks.choice("decimal_point", decimal_point, ".,")

    def infer(self, name: str, text: pa.Array) -> tuple[Kind | None, pa.Array]:
        """The narrowest type that changes no value, and the converted values. The type is None if all are null."""
        as_text = self.convert(text, TEXT)
        present = self._cleaned(text[:64]).drop_null() or self._cleaned(text).drop_null()
        if not len(present):
            return (None, pa.nulls(len(text))) if as_text.null_count == len(text) else (TEXT, as_text)
        for kind in _INFERRED:
            if kind == pa.float64() and _all_match(present[:64], _WHOLE) and _all_match(self._cleaned(text), _WHOLE):
                break  # these integers fit no integer type, and a float would round them
            with contextlib.suppress(ValueError):
                self._cast(present[:64], kind, False)  # most types fail on the first values, which is quick
                return kind, self.convert(text, kind)
        self._refuse_ambiguous(name, present, text)
        return TEXT, as_text

    def _refuse_ambiguous(self, name: str, first: pa.Array, text: pa.Array) -> None:
        for pattern, advice in _LOOKS_LIKE.items():
            if _all_match(first[:64], pattern) and _all_match(present := self._cleaned(text).drop_null(), pattern):
                plain = pc.match_substring_regex(present, rf"^[-+]?\d*\{self.decimal_point}?\d+([eE][-+]?\d+)?$")
                if not pc.all(plain).as_py():  # plain numbers stay text on purpose, as with leading zeros
                    example = present[pc.index(plain, False).as_py()].as_py()
                    raise ValueError(
                        f"column {name!r}, as in {example!r}, seems to hold {advice.format(name=name)}. "
                        f"To keep the text, give column_types={{{name!r}: str}}"
                    )

    def convert(self, text: pa.Array, kind: Kind, asked: bool = False) -> pa.Array:
        """Raises `ValueError` if a value does not fit. A type that the user `asked` for allows 007 and rounding."""
        if self.null_values is not None or not Strings(text).row_bytes().all():
            text = _nulled(text, ["", *(self.null_values or ())] if kind != TEXT else self.null_values or [""])
        if kind == TEXT:
            return text
        try:
            return self._cast(text, kind, asked)
        except ValueError:
            return self._cast(self._cleaned(text), kind, asked)

    def first_unfit(self, text: pa.Array, kind: Kind, asked: bool) -> int:
        low, high = 0, len(text)
        while high - low > 1:
            middle = (low + high) // 2
            try:
                self.convert(text[low:middle], kind, asked)
                low = middle
            except ValueError:
                high = middle
        return low

    def _cleaned(self, text: pa.Array) -> pa.Array:
        text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
        return _nulled(pc.utf8_trim_whitespace(text), _NULLS if self.null_values is None else ["", *self.null_values])

    def _cast(self, text: pa.Array, kind: Kind, asked: bool) -> pa.Array:
        if isinstance(kind, str):
            return _by_format(text, kind)
        if pa.types.is_temporal(kind):
            return _dates(text, kind)
        if pa.types.is_boolean(kind):
            if not asked and not _all_match(text, "(?i)^(true|false)$"):
                raise ValueError("only true and false are taken for booleans")
            return text.cast(kind)
        if self.decimal_point != "." and pa.types.is_floating(kind):
            text = pc.replace_substring(pc.replace_substring(text, ".", "?"), self.decimal_point, ".")
        return parse_numbers(text, kind, leading_zeros=asked, rounding=asked)


def _nulled(text: pa.Array, nulls: Any) -> pa.Array:
    return pc.if_else(pc.is_in(text, pa.array(nulls, TEXT)), pa.scalar(None, TEXT), text)


def _all_match(text: pa.Array, pattern: str) -> bool:
    return pc.all(pc.match_substring_regex(text, pattern)).as_py() is not False


def _dates(text: pa.Array, kind: pa.DataType) -> pa.Array:
    """Parses ISO 8601 dates, also with slashes or dots. A time with a zone becomes UTC."""
    try:
        return text.cast(kind)
    except pa.ArrowInvalid:
        text = pc.replace_substring_regex(text, r"^(\d{4})[/.](\d\d)[/.](\d\d)", r"\1-\2-\3")
    if pa.types.is_timestamp(kind) and _all_match(text, r":\d\d(\.\d+)?(Z|[-+]\d\d:?(\d\d)?)$"):
        return text.cast(pa.timestamp(kind.unit, "UTC")).cast(kind)
    return text.cast(kind)


def _by_format(text: pa.Array, form: str) -> pa.Array:
    """Python parses each distinct value, since Arrow would turn the 31st of February into a day in March."""
    encoded = text.dictionary_encode()
    parsed = [datetime.datetime.strptime(value, form) for value in encoded.dictionary.to_pylist()]
    return pa.array(parsed, pa.timestamp("us")).take(encoded.indices)
