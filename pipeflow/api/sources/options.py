"""The keywords that every source takes, as the steps that they stand for."""

from collections.abc import Iterable
from typing import Any, TypedDict

import numpy as np

from pipeflow import checks
from pipeflow.api.dataset import NEEDS_INDEX
from pipeflow.api.samplers import BuiltIn, DistributedSampler, Sampler, SubsetSampler
from pipeflow.columns.cells import is_tensor
from pipeflow.ops.order.sample import Sample, UserSample
from pipeflow.ops.order.shuffle import Shuffle
from pipeflow.ops.order.take import Take
from pipeflow.ops.ranks.shard import LENIENT, shard
from pipeflow.plan.protocol.node import Node, length_at_hand


class SourceOptions(TypedDict, total=False):
    num_samples: int | None
    shuffle: bool | None
    sampler: Iterable[int] | None
    num_shards: int | None
    shard_id: int | None
    num_parallel_workers: int | None


def with_options(
    node: Node,
    *,
    num_samples: int | None = None,
    shuffle: bool | None = None,
    sampler: Iterable[int] | None = None,
    num_shards: int | None = None,
    shard_id: int | None = None,
    num_parallel_workers: int | None = None,
) -> Node:
    checks.optional_integer("num_parallel_workers", num_parallel_workers)
    size, rank, shuffle = num_shards, shard_id, checks.flag("shuffle", shuffle or False)
    limits = [checks.optional_integer("num_samples", num_samples)]
    if sampler is not None and not node.indexed:
        raise TypeError(f"a sampler {NEEDS_INDEX}")
    if sampler is not None and shuffle:
        raise ValueError("a sampler decides the order, so it cannot be combined with shuffle=True")
    if isinstance(sampler, DistributedSampler):
        if size is not None or rank is not None:
            raise ValueError("DistributedSampler shards already, so it cannot be combined with num_shards")
        shuffle, size, rank = sampler.shuffle, sampler.num_shards, sampler.shard_id
    elif sampler is not None:
        node = _sampled(node, sampler)
    if isinstance(sampler, Sampler) and not isinstance(node, Sample):
        limits.append(sampler.num_samples)
    if shuffle and node.indexed:
        node, shuffle = Shuffle(node, None, None, True), False
    if size is not None or rank is not None:
        node = shard(node, size, rank, LENIENT)
    if shuffle:  # after the shard, so that a rank reads only its own files
        node = Shuffle(node, None, None, True)
    limit = min(filter(None, limits), default=None)
    return node if limit is None else Take(node, limit)


def _sampled(node: Node, sampler: Any) -> Node:
    if isinstance(sampler, list | tuple | range | np.ndarray) or is_tensor(sampler):
        sampler = SubsetSampler(sampler)
    if isinstance(sampler, BuiltIn) and type(sampler).__iter__ is Sampler.__iter__:
        length_at_hand(sampled := Sample(node, sampler))  # it raises if the sampler does not fit the source
        return sampled
    if not isinstance(sampler, Iterable):
        raise TypeError(f"sampler must be a Sampler or an iterable of row numbers, not {sampler!r}")
    return UserSample(node, sampler)
