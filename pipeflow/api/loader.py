"""`as_dataloader`: what a chain's loader yields, and how many rows it has."""

import dataclasses
import functools
import warnings
from typing import Any

from pipeflow.api import inspection
from pipeflow.api.epochs import Passes
from pipeflow.api.iterator import DatasetIterator
from pipeflow.api.options import Options
from pipeflow.errors import PipeflowWarning
from pipeflow.integrations import accelerate
from pipeflow.integrations.dataloader import Facts, Loader
from pipeflow.integrations.iterable_style import IterableLoader
from pipeflow.integrations.loader_epochs import Adopter, Epochs
from pipeflow.integrations.map_style import MapStyleLoader
from pipeflow.ops.batching.batch import Batch, Batching, Collating
from pipeflow.ops.combine.concat import Joining
from pipeflow.ops.order.cache import Cache
from pipeflow.ops.order.repeat import Repeat
from pipeflow.ops.order.shuffle import Shuffle
from pipeflow.ops.order.take import Take
from pipeflow.ops.order.user_sample import UserSample
from pipeflow.ops.ranks import data_parallel
from pipeflow.ops.ranks.equalise import EqualiseSteps
from pipeflow.ops.ranks.shard import Shard, shard, shards_in
from pipeflow.ops.sources import conventions
from pipeflow.plan.protocol.graph import Graph, inputs_first
from pipeflow.plan.protocol.node import Node
from pipeflow.runtime import output

_LOADERS = (MapStyleLoader, IterableLoader)


def as_dataloader(node: Node, passes: Passes, tuples: bool, options: Options) -> Loader:
    loaders, unpack = _loaders_behind(node), output.tuples if tuples else output.dicts
    if loaders and not tuples:
        unpack = output.originals if node.has_originals else output.like_a_loader
    original, size = loaders[0] if len(loaders) == 1 else None, inspection.batch_size(node)
    count_rows = functools.partial(_required_rows, passes, node)
    facts = Facts(count_rows, size if size > 0 and node.batched else None, node.drops_remainder, original)
    new_iterator = _NewIterator(node, passes, unpack, options, from_loaders=bool(loaders))
    return Loader.of(Epochs(new_iterator, not node.reshuffled, options.seed is not None), facts)


def _loaders_behind(node: Node) -> list[Any]:
    """The DataLoaders that the chain starts from, or none if it has another source too."""
    nodes = inputs_first(node, lambda own: () if isinstance(own, _LOADERS) else own.inputs)
    sources = [own for own, inputs in nodes.items() if not inputs]
    loaders = [own.loader for own in sources if isinstance(own, _LOADERS)]
    return loaders if len(loaders) == len(sources) else []


class _NewIterator:
    """Makes the iterator for one pass, with a shard if the chain has none."""

    def __init__(self, node: Node, passes: Passes, unpack: output.Unpack, options: Options, from_loaders: bool) -> None:
        self._passes, self._unpack, self._options = passes, unpack, options
        self._sharded = self._whole = node
        self._was_whole = from_loaders and not (node.sharded or node.split_by_rank)
        if not node.sharded:
            self._sharded = shard(node, None, None, "spread", implied=True)
            self._whole = shard(node, 1, 0, "spread", implied=True)
            for own in shards_in(Graph(self._sharded)):
                own.content = _content_of(node, from_loaders)

    def __call__(self, trainer: Adopter | None, starts: bool = False) -> Any:
        """Under Accelerate, a DataLoader is whole until it is prepared, and schedules are sized by that length."""
        options, unadopted = self._options, self._was_whole and trainer is None
        whole = unadopted and accelerate.is_in_use()
        if starts and unadopted and not whole and (size := data_parallel.size_and_rank()[0]) > 1:
            warnings.warn(
                f"the DataLoader is not split by rank, so as_dataloader gives each of the {size} ranks its share; to "
                "say so, put shard() before it, or shard(1, 0) to give every rank all batches",
                PipeflowWarning,
                stacklevel=4,
            )
        if (
            trainer is Adopter.ACCELERATE
            and options.device is None
            and not (options.output_numpy or self._whole.device)
        ):
            options = dataclasses.replace(options, device=accelerate.device())
        iterator = DatasetIterator[Any](
            self._whole if whole else self._sharded, self._passes, self._unpack, 1, options, True
        )
        iterator._must_know_last = trainer is Adopter.ACCELERATE
        return iterator


def _content_of(node: Node, from_loaders: bool) -> list[Any]:
    """For the kinds of source that existing programs cut up by rank themselves."""
    objects = [own for earlier in Graph(node).nodes for own in earlier.users_objects]
    known = [own for own in objects if from_loaders or type(own).__module__.startswith(("datasets.", "torch.utils."))]
    return [conventions.content_mark(own, conventions.ALL_LINKS) for own in known]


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
