"""The keywords that every source takes. Each is shorthand for a step after the source."""

import numbers
from collections.abc import Iterable
from typing import Any, TypedDict

import numpy as np

from pipeflow import checks
from pipeflow.api.dataset import NEEDS_INDEX
from pipeflow.api.epochs import length_at_hand
from pipeflow.api.samplers import BuiltIn, DistributedSampler, Sampler, SubsetSampler
from pipeflow.columns.cells import is_tensor
from pipeflow.ops.order.sample import Sample
from pipeflow.ops.order.shuffle import Shuffle
from pipeflow.ops.order.take import Take
from pipeflow.ops.order.user_sample import UserSample
from pipeflow.ops.ranks.shard import LENIENT, shard
from pipeflow.ops.sources.getitem import Keys
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.placement import WorkerCount, requested


class SourceOptions(TypedDict, total=False):
    num_samples: int | None
    shuffle: bool | None
    sampler: Iterable[Any] | None
    num_shards: int | None
    shard_id: int | None
    num_parallel_workers: WorkerCount


def with_options(
    node: Node,
    *,
    num_samples: int | None = None,
    shuffle: bool | None = None,
    sampler: Iterable[Any] | None = None,
    num_shards: int | None = None,
    shard_id: int | None = None,
    num_parallel_workers: WorkerCount = None,
) -> Node:
    """The keywords are spelt out again, since editors follow a source's `**options` here to complete them."""
    requested(num_parallel_workers)
    shuffle, shards = checks.flag("shuffle", shuffle or False), (num_shards, shard_id)
    limits = [checks.optional_integer("num_samples", num_samples)]
    if sampler is not None:
        node = _sampled(node, sampler, shuffle)
    if isinstance(sampler, DistributedSampler):
        if shards != (None, None):
            raise ValueError("DistributedSampler shards already, so it cannot be combined with num_shards")
        shuffle, shards = sampler.shuffle, (sampler.num_shards, sampler.shard_id)
    if isinstance(sampler, Sampler) and not isinstance(node, Sample):
        limits.append(sampler.num_samples)
    node, limit = _shuffled_and_sharded(node, shuffle, shards), min(filter(None, limits), default=None)
    return node if limit is None else Take(node, limit)


def _shuffled_and_sharded(node: Node, shuffle: bool, shards: tuple[int | None, int | None]) -> Node:
    """A stream is shuffled after it is sharded, so that a rank reads only its own files."""
    if shuffle and node.indexed:
        node, shuffle = Shuffle(node, None, None, True), False
    if shards != (None, None):
        node = shard(node, *shards, LENIENT)
    return Shuffle(node, None, None, True) if shuffle else node


def _lists_row_numbers(sampler: Any, node: Node) -> bool:
    if isinstance(sampler, list | tuple | np.ndarray) and isinstance(node, Keys):
        size = node.size()
        return all(isinstance(key, numbers.Integral) and 0 <= int(key) < size for key in sampler)
    return isinstance(sampler, list | tuple | range | np.ndarray) or is_tensor(sampler)


def _sampled(node: Node, sampler: Any, shuffle: bool) -> Node:
    if not node.indexed:
        raise TypeError(f"a sampler {NEEDS_INDEX}")
    if shuffle:
        raise ValueError("a sampler decides the order, so it cannot be combined with shuffle=True")
    if isinstance(sampler, DistributedSampler):
        return node
    if _lists_row_numbers(sampler, node):
        sampler = SubsetSampler(sampler)
    if isinstance(sampler, BuiltIn) and type(sampler).__iter__ is Sampler.__iter__:
        length_at_hand(sampled := Sample(node, sampler))  # it raises if the sampler does not fit the source
        return sampled
    if not isinstance(sampler, Iterable):
        raise TypeError(f"sampler must be a Sampler or an iterable of row numbers or keys, not {sampler!r}")
    return UserSample(node, sampler)
