"""`pf.rng()`: the generator of the row that a user's function is working on."""

import threading
from collections.abc import Sized
from typing import Any

import numpy as np

from pipeflow.randomness.generators import global_generators, reseed
from pipeflow.randomness.keys import Keys, combine

# In a worker process: the generators that the running step's code holds. Those with one label get one seed.
held: list[tuple[int, Any]] = []


class Calls:
    """The context in which a function is called once for each key. `len(results)` tells `rng()` the current row."""

    def __init__(self, keys: Keys, salt: int, results: Sized, refusal: str | None = None, lasting: bool = False):
        """`rng()` raises `refusal` if there is one. A `lasting` context is entered many times and resumes its draws."""
        self.keys, self.salt, self.results, self.refusal = keys, salt, results, refusal
        self.keyed_row = -1
        self.generator: np.random.Generator | None = None
        self._lasting = lasting

    def __enter__(self) -> None:
        self._outer, _thread.calls = _thread.calls, self
        if self.generator is None:
            self.generator, _thread.spare = _thread.spare, None

    def __exit__(self, *_: object) -> None:
        _thread.calls = self._outer
        if not self._lasting:
            _thread.spare = self.generator


class _Thread(threading.local):
    calls: Calls | None = None
    spare: "np.random.Generator | None" = None


_thread = _Thread()


def rng() -> "np.random.Generator":
    """Inside a function given to a dataset: a generator for this row, step, epoch and seed.

    It is valid until the function returns.

    >>> noisy = pf.RangeDataset(3).map(lambda i: i + pf.rng().random())
    >>> [int(row["index"]) for row in noisy]
    [0, 1, 2]
    """
    calls = _thread.calls
    if calls is None:
        raise RuntimeError("pf.rng() works only inside a function that a dataset calls, such as one given to map")
    if calls.refusal:
        raise RuntimeError(calls.refusal)
    generator = calls.generator
    if generator is None:
        generator = calls.generator = np.random.Generator(np.random.Philox(0))
    row = len(calls.results)
    if calls.keyed_row != row:
        calls.keyed_row = row
        generator.bit_generator.state = {  # setting the state costs a twentieth of making a generator
            "bit_generator": "Philox",
            "state": {"counter": (0, 0, 0, 0), "key": (calls.keys.item(row), calls.salt)},
            "buffer": (0, 0, 0, 0),
            "buffer_pos": 4,
            "has_uint32": 0,
            "uinteger": 0,
        }
    return generator


def fresh_key() -> int:
    """A key for a transform that is called directly: from `rng()` inside a pipeline, else from NumPy's global seed."""
    if _thread.calls is None:
        return int(np.random.randint(2**63, dtype=np.int64))
    return int(rng().bit_generator.random_raw())


def seed_global_generators(key: int, salt: int) -> None:
    """Seeds the global and the `held` generators. It is for worker processes: in the main one they are the user's."""
    seed = combine(key, salt)
    for generator in global_generators():
        reseed(generator, seed)
    for label, generator in held:
        reseed(generator, combine(seed, label))
