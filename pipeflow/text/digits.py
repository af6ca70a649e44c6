"""Parsing lists of ids, such as "12 7 450", straight from their bytes, in half the time of making tokens first."""

import itertools

import numpy as np

from pipeflow.columns import memory
from pipeflow.columns.memory import Array

# The temporary arrays take ten times the text. Larger ones would come as fresh pages from the system each time.
_BLOCK_BYTES = 2**18
_WORD = 8  # bytes, and so the digits that one 64-bit integer holds
_LAST_DIGITS = np.array([0x0F0F0F0F0F0F0F0F >> shift << shift for shift in range(64, -1, -8)], np.uint64)
_FOLDS = [("<u2", 10, 8), ("<u4", 100, 16), ("<u8", 10_000, 32)]


def split_integers(text: Array, offsets: Array) -> tuple[Array, Array] | None:
    """The numbers in all rows of ASCII text, and how many each row has.

    Returns None unless there are only digits and spaces, with at most 16 of them from one number's end to the next.
    """
    cuts = sorted({0, *offsets.searchsorted(np.arange(0, len(text), _BLOCK_BYTES)).tolist(), len(offsets) - 1})
    values = memory.empty((len(text) // 2 + len(offsets),), np.int64)  # the most that there can be
    counts, done = np.empty(len(offsets) - 1, np.int64), 0
    for first, last in itertools.pairwise(cuts):
        block = _split_block(text[offsets[first] : offsets[last]], offsets[first : last + 1] - offsets[first])
        if block is None:
            return None
        values[done : done + len(block[0])], counts[first:last] = block
        done += len(block[0])
    return values[:done], counts


def _split_block(text: Array, offsets: Array) -> tuple[Array, Array] | None:
    data = np.concatenate([np.full(2 * _WORD, ord(" "), np.uint8), text, np.full(1, ord(" "), np.uint8)])
    digits, spaces = data - np.uint8(ord("0")) < 10, data == ord(" ")
    if np.count_nonzero(digits) + np.count_nonzero(spaces) < len(data):
        return None
    spaces[offsets + 2 * _WORD] = True  # a row's end is a number's end
    ends = np.flatnonzero(digits[2 * _WORD - 1 : -1] & spaces[2 * _WORD :])
    widths = ends.copy()
    widths[1:] -= ends[:-1]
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
    for dtype, factor, bits in _FOLDS:  # joins neighbours: digits to pairs, pairs to fours, fours to eights
        halves = words.view(dtype)
        halves *= factor << bits | 1
        halves >>= bits
    return words.view("<i8")
