"""Random permutations that can be read at any position without being built."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeflow.randomness.keys import GOLDEN, combine, scramble

_TABLE_LIMIT = 2**15
_ROUNDS = 4  # each round changes both halves


def shuffled(size: int, seed: int) -> NDArray[np.int64]:
    """All of `range(size)` in random order. Sorting hashes gives the same order in every NumPy release."""
    bits = np.uint64(size.bit_length())
    tagged = scramble(np.arange(size), seed) << bits | np.arange(size, dtype=np.uint64)
    tagged.sort()
    return (tagged & np.uint64(2 ** int(bits) - 1)).view(np.int64)


_table = functools.lru_cache(maxsize=8)(shuffled)


def permute(positions: NDArray[Any], size: int, seed: int) -> NDArray[np.int64]:
    """The entries at `positions` of a permutation of `range(size)`, at a cost that does not grow with `size`."""
    if size <= _TABLE_LIMIT:
        return _table(size, seed).take(positions)
    values = _feistel(positions.astype(np.uint64), size, seed)
    outside = np.flatnonzero(values >= size)
    while len(outside):  # the network permutes a slightly larger range, so repeat it until all are inside
        values[outside] = _feistel(values[outside], size, seed)
        outside = outside[values[outside] >= size]
    return values.view(np.int64)


def _feistel(values: NDArray[np.uint64], size: int, seed: int) -> NDArray[np.uint64]:
    """A Feistel network. It sees values as a grid with 2**bits columns, and shifts rows and columns in turn."""
    bits = size.bit_length() // 2
    height = np.uint64(-(-size >> bits))
    cell: NDArray[np.uint64]
    row, cell = values >> np.uint64(bits), values & np.uint64(2**bits - 1)
    for turn in range(_ROUNDS):
        cell ^= _hash(row, combine(seed, turn, 0)) >> np.uint64(64 - bits)
        row += (_hash(cell, combine(seed, turn, 1)) >> np.uint64(32)) * height >> np.uint64(32)
        np.minimum(row, row - height, out=row)  # modulo, since a negative difference wraps to a huge one
    cell |= row << np.uint64(bits)
    return cell


def _hash(values: NDArray[np.uint64], key: int) -> NDArray[np.uint64]:
    mixed = values + np.uint64(key)
    mixed *= np.uint64(GOLDEN)
    mixed ^= mixed >> np.uint64(32)
    mixed *= np.uint64(key | 1)
    return mixed
