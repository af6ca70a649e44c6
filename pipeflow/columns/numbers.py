"""Numbers from text. Arrow parses; this refuses what it would change, such as 0x1F, 1e999 or a huge integer."""

import numpy as np
import pyarrow as pa

from pipeflow.columns.objects import Strings


def parse_numbers(text: pa.Array, kind: pa.DataType, *, leading_zeros: bool, rounding: bool) -> pa.Array:
    """Raises `ValueError`. `rounding` lets an integer become the nearest float."""
    offsets = Strings(text).offsets()
    if offsets[-1] == offsets[0]:
        return text.cast(kind)
    data, starts = np.frombuffer(text.buffers()[2], np.uint8), offsets[:-1]
    first = data.take(starts, mode="clip")
    if signed := bool((first < ord("0")).any()):
        plus = first == ord("+")
        starts = starts + (plus | (first == ord("-")))
        first = data.take(starts, mode="clip")
    zeros = np.flatnonzero(first == ord("0"))
    second = data[starts[zeros[starts[zeros] + 1 < offsets[zeros + 1]]] + 1]
    if (second | 32 == ord("x")).any() or (not leading_zeros and ((ord("0") <= second) & (second <= ord("9"))).any()):
        raise ValueError("it is hexadecimal, or has leading zeros")
    if signed and plus.any():
        import pyarrow.compute as pc

        text = pc.replace_substring_regex(text, r"^\+([^-+])", r"\1")
    values = text.cast(kind)
    if pa.types.is_floating(kind):
        floats = values.to_numpy(zero_copy_only=False)
        for row in np.flatnonzero(np.abs(floats) >= 2.0 ** (np.finfo(floats.dtype).nmant + 1)).tolist():
            written, value = text[row].as_py(), floats.item(row)
            digits = written.lstrip("-")
            if digits[0].isdigit() and (
                abs(value) == np.inf or (not rounding and digits.isdigit() and int(written) != value)
            ):
                raise ValueError(f"it would become {value}")
    return values
