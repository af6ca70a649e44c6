"""Parsing lists of ids, such as "12 7 450", straight from their bytes, in half the time of making tokens first."""

import numpy as np

from pipeflow.columns.memory import Array

_WORD = 8  # bytes, and so the digits that one 64-bit integer holds
_LAST_DIGITS = np.array([0x0F0F0F0F0F0F0F0F >> shift << shift for shift in range(64, -1, -8)], np.uint64)
_FOLDS = [(10, 8, 0x00FF00FF00FF00FF), (100, 16, 0x0000FFFF0000FFFF), (10_000, 32, 0xFFFFFFFF)]


def split_integers(text: Array, offsets: Array) -> tuple[Array, Array] | None:
    """The numbers in all rows of ASCII text, and how many each row has.

    Returns None unless there are only digits and spaces, with at most 16 of them from one number's end to the next.
    """
    data = np.concatenate([np.full(2 * _WORD, ord(" "), np.uint8), text, np.full(1, ord(" "), np.uint8)])
    digits, spaces = data - np.uint8(ord("0")) < 10, data == ord(" ")
    if np.count_nonzero(digits) + np.count_nonzero(spaces) < len(data):
        return None
    spaces[offsets + 2 * _WORD] = True  # a row's end is a number's end
    ends = np.flatnonzero(digits[2 * _WORD - 1 : -1] & spaces[2 * _WORD :])
    widths = np.diff(ends, prepend=0)
    if (widest := widths.max(initial=0)) > 2 * _WORD:
        return None
    words = np.ndarray(len(data) - _WORD, "<u8", data.data, 0, (1,))  # overlapping, one for each byte
    values = _value_of(words[_WORD:][ends], widths)
    if widest > _WORD:
        values += _value_of(words[ends], widths - _WORD) * 10**_WORD
    return values, np.diff(ends.searchsorted(offsets, "right"))


def _value_of(words: Array, widths: Array) -> Array:
    """The number in the last `widths` bytes of each word. A space's low four bits are 0, so it reads as a zero."""
    words &= _LAST_DIGITS.take(widths, mode="clip")
    for factor, bits, mask in _FOLDS:  # joins neighbours: digits to pairs, pairs to fours, fours to eights
        words *= np.uint64(factor << bits | 1)
        words >>= np.uint64(bits)
        words &= np.uint64(mask)
    return words.view("<i8")
