"""`as_dataloader`: what a chain's loader yields, and how many rows it has."""

import dataclasses
import functools
from typing import Any

from pipeflow.api import inspection
from pipeflow.api.epochs import Passes
from pipeflow.api.iterator import DatasetIterator
from pipeflow.api.options import Options
from pipeflow.integrations.dataloader import Facts, Loader
from pipeflow.integrations.iterable_style import IterableLoader
from pipeflow.integrations.loader_epochs import Epochs
from pipeflow.integrations.map_style import MapStyleLoader
from pipeflow.ops.batching.batch import Batch, Batching, Collating
from pipeflow.ops.combine.concat import Joining
from pipeflow.ops.order.cache import Cache
from pipeflow.ops.order.repeat import Repeat
from pipeflow.ops.order.shuffle import Shuffle
from pipeflow.ops.order.take import Take
from pipeflow.ops.order.user_sample import UserSample
from pipeflow.ops.ranks.equalise import EqualiseSteps
from pipeflow.ops.ranks.shard import Shard, shard, shards_in
from pipeflow.plan.protocol.graph import Graph, inputs_first
from pipeflow.plan.protocol.node import Node
from pipeflow.runtime import output

_LOADERS = (MapStyleLoader, IterableLoader)


def as_dataloader(node: Node, passes: Passes, tuples: bool, options: Options) -> Loader:
    nodes = inputs_first(node, lambda own: () if isinstance(own, _LOADERS) else own.inputs)
    sources = [own for own, inputs in nodes.items() if not inputs]
    loaders = [own.loader for own in sources if isinstance(own, _LOADERS)]
    unpack = output.tuples if tuples else output.dicts
    if len(loaders) == len(sources) and not tuples:
        unpack = output.originals if node.has_originals else output.like_a_loader
    original, size = loaders[0] if len(loaders) == len(sources) == 1 else None, inspection.batch_size(node)
    count_rows = functools.partial(_required_rows, passes, node)
    facts = Facts(count_rows, size if size > 0 and node.batched else None, node.drops_remainder, original)
    node = node if node.sharded else shard(node, None, None, "spread", implied=True)
    new_iterator = functools.partial(_new_iterator, node, passes, unpack, options)
    return Loader.of(Epochs(new_iterator, not node.reshuffled, options.seed is not None), facts)


def _new_iterator(node: Node, passes: Passes, unpack: output.Unpack, options: Options, device: Any) -> Any:
    if options.device is None and device is not None and device.type != "cpu" and not options.output_numpy:
        options = dataclasses.replace(options, device=device)
    return DatasetIterator(node, passes, unpack, 1, options, for_trainer=True)


def _required_rows(passes: Passes, node: Node) -> int:
    if (rows := _rows(passes, node)) is None:
        raise TypeError("the number of this loader's rows is not known without reading them")
    return rows


def _rows(passes: Passes, node: Node) -> int | None:
    """On all ranks together and before any remainder is dropped, as for the dataset of a `DataLoader`."""
    while _keeps_all_rows(node):
        node = node.input
    if isinstance(node, _LOADERS):
        return len(node.loader.dataset)  # type: ignore[arg-type]
    if not (node.batched or _is_split(node)):
        return passes.length(node)
    counts = [_rows(passes, source) for source in Graph(node).inputs[node]]
    return None if None in counts else _combined(node, sum(filter(None, counts)))


def _combined(node: Node, rows: int) -> int | None:
    if isinstance(node, Repeat):
        return node.count and rows * node.count
    if isinstance(node, Take) and isinstance(batches := _before_maps(node.input), Batch) and batches.batched == 1:
        return None if _is_split(node) or not batches.batch_size else min(rows, node.limit * batches.batch_size)
    return rows if isinstance(node, Joining) and node.count_follows else None


def _before_maps(node: Node) -> Node:
    while node.one_to_one:
        node = node.input
    return node


def _is_split(node: Node) -> bool:
    return node.split_by_rank or bool(shards_in(Graph(node)))


def _keeps_all_rows(node: Node) -> bool:
    if isinstance(node, UserSample):  # the rows that it draws are not known
        return node.batches or node.split_by_rank
    regroups = isinstance(node, Batching | Collating | Shard | EqualiseSteps | Shuffle)
    cached_batches = isinstance(node, Cache) and bool(node.batched)
    return not isinstance(node, _LOADERS) and (regroups or cached_batches or node.one_to_one)
