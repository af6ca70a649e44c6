"""The source over a `DataLoader` with a sampler. Each batch is fetched and collated only when it is wanted."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, default_collate

from pipeflow.columns.base import cut
from pipeflow.columns.chunk import Chunk
from pipeflow.columns.originals import Originals, OriginalsBuilder
from pipeflow.errors import blame, blamed_row
from pipeflow.integrations.loader_step import ADVICE, NAME, LoaderStep, iterator_defaults, naming
from pipeflow.ops.order.user_sample import CONTAINERS, UserSample
from pipeflow.ops.rows.nodes import MapNode
from pipeflow.ops.sources.getitem import Keys, keys_of, plain_tensors
from pipeflow.plan.protocol.context import Context, Purpose
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.protocol.step import Step
from pipeflow.plan.protocol.task import Task
from pipeflow.randomness.keys import combine

_IN_CONTAINER: dict[str, Any] = {
    "list": lambda keys: keys,
    "tuple": tuple,
    "array": np.array,
    "tensor": lambda keys: torch.tensor(keys, device="cpu"),
}


class LoadBatches(LoaderStep):
    def __init__(self, loader: DataLoader[Any]) -> None:
        super().__init__(loader, loader.num_workers if _runs_users_code(loader) else 0)
        self.collates = loader.batch_sampler is not None
        self.sent_for_each_pass = not loader.persistent_workers
        self._gathers = self.collates and self._guard is None and bool(plain_tensors(self.dataset))

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        if task.seeds_globals:
            self.become_worker(combine(task.seed, task.epoch))
        builder, earlier = OriginalsBuilder(task.most_bytes), task.failure
        done, batches = task.call_each(self.load, chunk.collated({}), [_keys_by_element(chunk)], builder=builder)
        if task.failure is not earlier and task.failure is not None and chunk.bounds is not None:
            row = int(chunk.bounds[len(done)]) + blamed_row(task.failure.error)
            task.failure = task.failure._replace(ids=chunk.ids[row])
        return done.with_originals(Originals.of(batches))

    def load(self, keys: Any) -> Any:
        dataset = self.dataset
        if not self.collates:
            return self.collate(dataset[keys])
        if self._gathers and (numbers := np.asarray(keys)).dtype == np.int64 and numbers.ndim == 1:
            index = torch.from_numpy(numbers)
            return [tensor[index].contiguous() for tensor in plain_tensors(dataset)]
        if getattr(dataset, "__getitems__", None):
            return self.collate(dataset.__getitems__(keys))  # type: ignore[attr-defined]
        rows: list[Any] = []
        try:
            for key in keys:
                rows.append(dataset[key])
        except Exception as error:
            blame(error, len(rows))
            raise
        return self.collate(rows)


def _runs_users_code(loader: DataLoader[Any]) -> bool:
    """If it only stacks rows that are in memory, sending them to workers and back would take longer than that."""
    kind: type = type(loader.dataset)
    in_memory = kind in (list, tuple, range, np.ndarray, torch.Tensor) or plain_tensors(loader.dataset)
    return not in_memory or loader.collate_fn is not default_collate or loader.worker_init_fn is not None


def _keys_by_element(chunk: Chunk) -> list[Any]:
    keys = keys_of(chunk)
    if chunk.bounds is None or chunk.labels is None:
        return keys
    batches = zip(cut(keys, chunk.bounds.tolist()), chunk.labels.tolist(), strict=True)
    return [_IN_CONTAINER[CONTAINERS[label]](own) for own, label in batches]


class _LoaderSample(UserSample):
    def __init__(self, loader: DataLoader[Any]) -> None:
        batches = loader.batch_sampler is not None
        super().__init__(Keys(NAME, loader.dataset), loader.batch_sampler if batches else loader.sampler, batches)  # type: ignore[arg-type]
        self._generator, self._persistent = loader.generator, loader.persistent_workers

    def start(self, context: Context, size: int) -> Iterator[Any]:
        """A loader draws its workers' seed from its `generator` here. Without that draw, the order would differ."""
        items = super().start(context, size)
        draws = context.purpose is Purpose.PASS or self._generator in self.generators()
        if self._generator is not None and draws and not (self._persistent and context.epoch):
            torch.empty((), dtype=torch.int64, device=self._generator.device).random_(generator=self._generator)
        return items


class MapStyleLoader(MapNode):
    step: LoadBatches
    advice = ADVICE

    def __init__(self, loader: DataLoader[Any]) -> None:
        super().__init__("load", _LoaderSample(loader), LoadBatches(loader))
        self.loader, self.iterator_defaults, self.has_originals = loader, iterator_defaults(loader), True
        self.batch_size, self.makes_on_delivery = loader.batch_size, not self.step.worker_count
        self.batched, self.drops_remainder = (
            int(self.step.collates),
            getattr(loader.batch_sampler, "drop_last", 0) is True,
        )

    def steps(self, request: Request) -> Sequence[Step]:
        return [] if request.on_delivery else [self.step, *naming(self.step.label, request)]

    def on_delivery(self, context: Context) -> tuple[Callable[[Chunk], list[Any]], Callable[[Any], Any]]:
        return _keys_by_element, self.step.load
