"""Random parameters for a whole chunk of rows at once, for built-in transforms."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeflow.randomness.current import Calls, seed_global_generators
from pipeflow.randomness.keys import Keys, combine, scramble, uniform


class Draws:
    """Each call gives every row a fresh value, which depends on that row's key and not on its neighbours."""

    def __init__(self, keys: Keys, salt: int, seeds_globals: bool = False) -> None:
        self.keys, self._salt, self._seeds_globals = keys, salt, seeds_globals

    def _next_salt(self) -> int:
        self._salt = combine(self._salt)
        return self._salt

    def uniform(self, low: Any = 0.0, high: Any = 1.0, *, each: int | None = None) -> NDArray[np.float64]:
        """One number a row, or `each` of them."""
        keys = self.keys if each is None else scramble(self.keys[:, None].repeat(each, 1), np.arange(each))
        values: NDArray[np.float64] = low + (high - low) * uniform(keys, self._next_salt())
        return values

    def below(self, stop: Any) -> NDArray[np.int64]:
        return self.uniform(0, stop).astype(np.int64)

    def chance(self, probability: float) -> NDArray[np.bool_]:
        return self.uniform() < probability

    def fork(self, rows: Any = slice(None)) -> "Draws":
        """Independent draws for some of the rows."""
        return Draws(self.keys[rows], combine(self._next_salt(), 1), self._seeds_globals)

    def call_each(self, function: Callable[[Any], Any], rows: Iterable[Any], no_rng: str | None = None) -> list[Any]:
        """Calls a function on each row. In it, `pf.rng()` is that row's generator, or raises the message `no_rng`."""
        results: list[Any] = []
        with Calls(self.keys, salt := self._next_salt(), results, no_rng):
            for key, row in zip(self.keys.tolist(), rows, strict=True):
                if self._seeds_globals:
                    seed_global_generators(key, salt)
                results.append(function(row))
        return results

    def generator(self, row: int) -> "np.random.Generator":
        """A NumPy generator for one row, for distributions that the other methods lack."""
        return np.random.default_rng([int(self.keys[row]), self._salt])
