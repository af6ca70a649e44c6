"""64-bit hashing of integers and of integer arrays.

Saved iterator states rely on these exact values: changing one needs a new state format.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Keys = NDArray[np.uint64]

MASK = 2**64 - 1
GOLDEN = 0x9E3779B97F4A7C15
_FIRST, _SECOND = 0xBF58476D1CE4E5B9, 0x94D049BB133111EB  # the multipliers of SplitMix64


def combine(*parts: int) -> int:
    """One well-mixed key from several integers, whose order matters."""
    key = 0
    for part in parts:
        key = ((key + GOLDEN) ^ int(part)) & MASK
        key = (key ^ key >> 30) * _FIRST & MASK
        key = (key ^ key >> 27) * _SECOND & MASK
        key ^= key >> 31
    return key


def scramble(keys: NDArray[Any], salt: int | NDArray[Any]) -> Keys:
    """A new key for each key, unrelated to those of any other salt."""
    mixed = keys.astype(np.uint64)
    mixed *= np.uint64(GOLDEN)
    mixed ^= np.asarray(salt).astype(np.uint64)
    mixed ^= mixed >> np.uint64(30)
    mixed *= np.uint64(_FIRST)
    mixed ^= mixed >> np.uint64(27)
    mixed *= np.uint64(_SECOND)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def uniform(keys: NDArray[Any], salt: int) -> NDArray[np.float64]:
    """One number in [0, 1) for each key."""
    values: NDArray[Any] = (scramble(keys, salt) >> np.uint64(11)).view(np.int64) * 2.0**-53
    return values
