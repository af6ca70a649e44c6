"""Samplers: which rows of an indexed source a pass reads."""

import functools
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pipeflow import checks
from pipeflow.columns.memory import Array
from pipeflow.ops.order.sample import row_numbers
from pipeflow.randomness.keys import scramble, uniform
from pipeflow.randomness.permutation import permute


class Sampler:
    """Subclass it and define `__iter__`. It runs when a pass starts, once `dataset_size` is set.

    >>> class Backwards(pf.Sampler):
    ...     def __iter__(self):
    ...         return reversed(range(self.dataset_size))
    >>> [int(row["index"]) for row in pf.RangeDataset(3, sampler=Backwards())]
    [2, 1, 0]
    """

    dataset_size = 0
    num_samples: int | None = None

    def __init__(self, num_samples: int | None = None) -> None:
        self.num_samples = checks.optional_integer("num_samples", num_samples)

    def __iter__(self) -> Iterator[int]:
        raise TypeError(f"{type(self).__name__} has no __iter__: define one in a subclass, or give it as sampler=")


class BuiltIn(Sampler):
    """A sampler that computes any draw directly from its number, so that resuming replays nothing."""

    random = False
    replacement = False

    def population(self, size: int) -> int:
        return size

    def count(self, size: int) -> int:
        available = self.population(size)
        if self.replacement and available:
            return self.num_samples or available
        return min(available, self.num_samples or available)

    def pick(self, draws: Array, size: int, seed: int) -> Array:
        raise NotImplementedError

    def identity(self) -> Any:
        values = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        arrays = {n: hashlib.sha256(v.data).hexdigest() for n, v in values.items() if isinstance(v, np.ndarray)}
        return type(self).__name__, values | arrays

    def __repr__(self) -> str:
        return type(self).__name__ + (f"(num_samples={self.num_samples})" if self.num_samples else "()")


class SequentialSampler(BuiltIn):
    """Rows in order, from `start_index`.

    >>> [int(row["index"]) for row in pf.RangeDataset(9, sampler=pf.SequentialSampler(2, 3))]
    [2, 3, 4]
    """

    def __init__(self, start_index: int | None = None, num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        self.start_index = checks.optional_integer("start_index", start_index, 0) or 0

    def population(self, size: int) -> int:
        if self.start_index >= max(size, 1):
            raise IndexError(f"start_index is {self.start_index}, but the dataset has {size} rows")
        return size - self.start_index

    def pick(self, draws: Array, size: int, seed: int) -> Array:
        return draws + self.start_index


class RandomSampler(BuiltIn):
    """Rows at random. Drawing k of them costs the same however many there are.

    >>> len(list(pf.RangeDataset(10**12, sampler=pf.RandomSampler(num_samples=3))))
    3
    """

    random = True

    def __init__(self, replacement: bool = False, num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        self.replacement = checks.flag("replacement", replacement)

    def pick(self, draws: Array, size: int, seed: int) -> Array:
        if self.replacement:
            return (scramble(draws, seed) % np.uint64(size)).view(np.int64)
        return permute(draws, size, seed)


class SubsetSampler(BuiltIn):
    """These rows, in this order.

    >>> [int(row["index"]) for row in pf.RangeDataset(9, sampler=pf.SubsetSampler([4, 0, 4]))]
    [4, 0, 4]
    """

    def __init__(self, indices: Sequence[int] | Array, num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        self.indices = row_numbers(indices, None, "the sampler")

    def population(self, size: int) -> int:
        return len(row_numbers(self.indices, size, "the sampler"))

    def pick(self, draws: Array, size: int, seed: int) -> Array:
        return self.indices[permute(draws, len(self.indices), seed) if self.random else draws]


class SubsetRandomSampler(SubsetSampler):
    """These rows, in a new order each epoch.

    >>> sorted(int(row["index"]) for row in pf.RangeDataset(9, sampler=pf.SubsetRandomSampler([5, 1])))
    [1, 5]
    """

    random = True


class WeightedRandomSampler(BuiltIn):
    """Rows in proportion to `weights`, one for each row. `num_samples` defaults to as many as can be drawn.

    >>> [int(row["index"]) for row in pf.RangeDataset(3, sampler=pf.WeightedRandomSampler([0, 1, 0], 2))]
    [1, 1]
    """

    random = True

    def __init__(self, weights: Sequence[float] | Array, num_samples: int | None = None, replacement: bool = True):
        super().__init__(num_samples)
        self.weights, self.replacement = checks.weights("weights", weights), checks.flag("replacement", replacement)
        self._candidates = np.flatnonzero(self.weights)
        self._latest: tuple[int, Array] | None = None
        if not replacement and (num_samples or 0) > len(self._candidates):
            raise ValueError(f"num_samples is {num_samples}, but only {len(self._candidates)} rows have a weight")

    def population(self, size: int) -> int:
        if size != len(self.weights):
            raise ValueError(f"weights has {len(self.weights)} entries, but the dataset has {size} rows")
        return size if self.replacement else len(self._candidates)

    @functools.cached_property
    def _edges(self) -> Array:
        return np.cumsum(self.weights[self._candidates])

    def pick(self, draws: Array, size: int, seed: int) -> Array:
        if self.replacement:
            chosen = np.searchsorted(self._edges[:-1], uniform(draws, seed) * self._edges[-1], "right")
            return np.asarray(self._candidates[chosen])
        latest = self._latest
        if latest is None or latest[0] != seed:  # sorting by exponential noise over weight draws without replacement
            times = -np.log1p(-uniform(self._candidates, seed)) / self.weights[self._candidates]
            latest = self._latest = seed, self._candidates[np.argsort(times, kind="stable")]
        return latest[1][draws]


class DistributedSampler(Sampler):
    """The same as a source's `shuffle`, `num_shards`, `shard_id` and `num_samples`. No row is repeated to even out.

    >>> [int(row["index"]) for row in pf.RangeDataset(5, sampler=pf.DistributedSampler(2, 1, shuffle=False))]
    [1, 3]
    """

    def __init__(self, num_shards: int, shard_id: int, shuffle: bool = True, num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        self.num_shards, self.shard_id = checks.shard_of(num_shards, shard_id)
        self.shuffle = checks.flag("shuffle", shuffle)
