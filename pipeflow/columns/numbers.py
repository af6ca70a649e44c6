"""Numbers from text. Arrow parses; this refuses what it would change, such as 0x1F, 1e999 or a huge integer."""

import numpy as np
import pyarrow as pa

from pipeflow.columns.memory import Array
from pipeflow.columns.objects import Strings


def parse_numbers(text: pa.Array, kind: pa.DataType, *, leading_zeros: bool, rounding: bool) -> pa.Array:
    """Raises `ValueError` for a value that does not fit. `rounding` lets an integer become the nearest float."""
    offsets = Strings(text).offsets()
    if offsets[-1] == offsets[0]:
        return text.cast(kind)
    if _check_starts(np.frombuffer(text.buffers()[2], np.uint8), offsets, leading_zeros):
        import pyarrow.compute as pc

        text = pc.replace_substring_regex(text, r"^\+([^-+])", r"\1")
    values = text.cast(kind)
    if pa.types.is_floating(kind):
        _check_large(text, values.to_numpy(zero_copy_only=False), rounding)
    return values


def _check_starts(data: Array, offsets: Array, leading_zeros: bool) -> bool:
    """Refuses 0x1F, and 007 unless it is allowed. Returns whether a value has a plus sign, which Arrow rejects."""
    starts = offsets[:-1]
    first = data.take(starts, mode="clip")
    if signed := bool((first < ord("0")).any()):
        plus = first == ord("+")
        starts = starts + (plus | (first == ord("-")))
        first = data.take(starts, mode="clip")
    zeros = np.flatnonzero(first == ord("0"))
    second = data[starts[zeros[starts[zeros] + 1 < offsets[zeros + 1]]] + 1]
    if (second | 32 == ord("x")).any() or (not leading_zeros and ((ord("0") <= second) & (second <= ord("9"))).any()):
        raise ValueError("it is hexadecimal, or has leading zeros")
    return signed and bool(plus.any())


def _check_large(text: pa.Array, floats: Array, rounding: bool) -> None:
    """Refuses a number that overflowed to infinity, and unless `rounding`, an integer that lost digits."""
    for row in np.flatnonzero(np.abs(floats) >= 2.0 ** (np.finfo(floats.dtype).nmant + 1)).tolist():
        digits, value = text[row].as_py().lstrip("-"), floats.item(row)
        overflowed = digits[0].isdigit() and abs(value) == np.inf
        if overflowed or (not rounding and digits.isdigit() and int(digits) != abs(value)):
            raise ValueError(f"it would become {value}")
