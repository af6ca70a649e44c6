"""The source over a `DataLoader` with an `IterableDataset`. Each worker iterates its own copy, and they take turns."""

import collections
import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import DataLoader

from pipeflow.columns.base import OutputFormat
from pipeflow.columns.chunk import KEY, ROW, Chunk, new_ids
from pipeflow.columns.originals import Originals, OriginalsBuilder
from pipeflow.integrations.loader_step import ADVICE, NAME, LoaderStep, iterator_defaults, naming
from pipeflow.ops.order.repeat import is_repeated
from pipeflow.ops.ranks import data_parallel
from pipeflow.ops.sources import conventions
from pipeflow.ops.sources.generator import Restartable, going_on
from pipeflow.plan.protocol.context import Context
from pipeflow.plan.protocol.graph import Graph
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.protocol.step import Step
from pipeflow.plan.protocol.task import NoMoreBatchesError, Task
from pipeflow.randomness.current import Calls
from pipeflow.randomness.generators import SideSequence, global_generators
from pipeflow.randomness.keys import combine

_NUMBERS_AT_ONCE = 512
_NO_RNG = "pf.rng() does not work in the iterable of a DataLoader; seed a generator from get_worker_info().seed"


def _refusing_rng() -> Calls:
    return Calls(np.zeros(1, np.uint64), 0, (), _NO_RNG, lasting=True)


class _End:
    """Stands for each batch after a worker's last."""


class PullBatches(LoaderStep):
    """Gives one worker's batches by their numbers. Any but the next is reached by iterating again from the start."""

    _without_rng: Calls

    def __init__(self, loader: DataLoader[Any]) -> None:
        super().__init__(loader, loader.num_workers)
        self.sent_for_each_pass = not loader.persistent_workers
        self._size, self._drop_last = loader.batch_size, loader.drop_last
        self._start: Callable[[], Iterator[Any]] = functools.partial(iter, self.dataset)
        self._draws: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
        self._rows: Iterator[Any] = iter(())
        self._seed: int | None = None  # of the pass under way
        self._next = 0  # the number of its next batch

    def in_this_process(self, start: Callable[[], Iterator[Any]], draws: SideSequence) -> "PullBatches":
        step = copy.copy(self)
        step._start, step._draws, step._without_rng = start, draws, _refusing_rng()
        return step

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        builder = OriginalsBuilder(2**62)
        with self._draws, _refusing_rng():
            try:
                self._go_to(chunk.ids.item(0, KEY), chunk.ids.item(0, ROW), task.seeds_globals)
                builder.extend(self._pull, iter(range(len(chunk))), False, task.token)
            except Exception as error:
                self._seed = None
                task.report(error, chunk.ids[len(builder)], skip=False)
        return chunk.slice(0, len(builder)).with_originals(Originals.of(builder.rows))

    def on_delivery(self, seed: int, number: int) -> Any:
        with self._draws, self._without_rng:
            if self._seed is None:
                self._go_to(seed, number, in_worker=False)
            batch = self._pull(number)
        if batch is _End:
            raise NoMoreBatchesError
        return batch

    def _pull(self, _: int) -> Any:
        self._next += 1
        rows: Any
        if self._size is None:
            rows = next(self._rows, _End)
        elif len(rows := list(itertools.islice(self._rows, self._size))) < self._size:
            self._rows, rows = iter(()), _End if self._drop_last or not rows else rows
        if rows is _End:
            self._rows = iter(())  # an iterator of the user's might start over
            return _End
        return self.collate(rows)

    def _go_to(self, seed: int, number: int, in_worker: bool) -> None:
        """The batches before it are collated too, since that may draw random numbers."""
        if (self._seed, self._next) != (seed, number):
            if in_worker:
                self.become_worker(seed)
            self._rows, self._next = going_on(self._start()), 0
            while self._next < number and self._pull(self._next) is not _End:
                pass
            self._seed, self._next = seed, number


class IterableLoader(Node):
    """It resumes by having each worker pass over the batches that it has already given."""

    advice = ADVICE

    class Checkpoint(NamedTuple):
        turn: int = 0  # how many batches each worker has given, and those before `worker` one more
        worker: int = 0

    def __init__(self, loader: DataLoader[Any]) -> None:
        self.pull, self.loader, self._source = PullBatches(loader), loader, Restartable(loader.dataset)
        super().__init__(NAME, batch_size=loader.batch_size, drop_last=loader.drop_last, workers=loader.num_workers)
        self.iterator_defaults, self.has_originals, self.runs_on = iterator_defaults(loader), True, self.pull.place
        self.batch_size, self.makes_on_delivery = loader.batch_size, not loader.num_workers
        self.batched, self.batch_first, self.drops_remainder = (
            int(loader.batch_size is not None),
            False,
            loader.drop_last,
        )
        self.split_by_rank = conventions.is_split_by_rank(loader.dataset, conventions.ALL_LINKS)
        self.users_objects = (loader.dataset,)

    @property
    def title(self) -> str:
        return self.pull.label

    def steps(self, request: Request) -> Sequence[Step]:
        return naming(self.pull.label, request)

    def calls_user(self) -> bool:
        return True

    def needs_calling_thread(self, graph: Graph) -> bool:
        return not self.pull.worker_count or is_repeated(self, graph)

    def needs_steady_tasks(self) -> bool:
        return not self.pull.worker_count

    def length(self, context: Context) -> int | None:
        """Each of several workers may end on a short batch, so the loader's figure is then only for trainers."""
        exact = self.pull.worker_count < 2 or self.loader.batch_size is None
        with contextlib.suppress(TypeError, NotImplementedError):
            if isinstance(self.loader.dataset, Sized) and (exact or context.request.equal_steps):
                return len(self.loader)
        return None

    def locate(self, fragment: int, row: int) -> str:
        return f"batch {row}" + (f" of worker {fragment}" if self.pull.worker_count else "")

    def stream(self, context: Context, checkpoint: Checkpoint) -> Iterator[Chunk]:
        if context.request.on_delivery:
            numbers = _numbers(context, 0, 0, checkpoint.turn)
            return (chunk.positioned(self.Checkpoint(chunk.ids.item(0, ROW))) for chunk in numbers)
        return self._in_turn(context, checkpoint)

    def _in_turn(self, context: Context, checkpoint: Checkpoint) -> Iterator[Chunk]:
        turn, first_worker = checkpoint
        streams = dict(enumerate(self._workers_streams(context, checkpoint)))
        waiting: dict[int, collections.deque[Any]] = collections.defaultdict(collections.deque)
        taken: list[tuple[int, int, Any]] = []
        while streams:
            for worker in [number for number in streams if number >= first_worker]:
                if not waiting[worker]:
                    yield from self._in_a_chunk(taken, context)
                    originals, taken = next(streams[worker]).originals, []
                    waiting[worker] += [] if originals is None else originals.each(OutputFormat.FUNCTION)
                if (batch := waiting[worker].popleft()) is _End:
                    del streams[worker]
                else:
                    taken.append((turn, worker, batch))
            turn, first_worker = turn + 1, 0
        yield from self._in_a_chunk(taken, context)

    def _workers_streams(self, context: Context, checkpoint: Checkpoint) -> list[Iterator[Chunk]]:
        step, seed = self._for_a_pass(context)
        firsts = [checkpoint.turn + (worker < checkpoint.worker) for worker in range(step.worker_count or 1)]
        return context.on_each_worker(step, [_numbers(context, seed, *own) for own in enumerate(firsts)])

    def _for_a_pass(self, context: Context) -> tuple[PullBatches, int]:
        """A source that splits itself by rank gets other draws on each. Any other must draw alike on all of them."""
        seed = context.seed(context.salt, self)
        if self.pull.worker_count:
            self._source.set_epoch(context)
            return self.pull, combine(seed, data_parallel.size_and_rank()[1]) if self.split_by_rank else seed
        draws = SideSequence([] if self.split_by_rank else global_generators(), seed, drops_unused=True)
        return self.pull.in_this_process(functools.partial(self._source.start, context), draws), seed

    def on_delivery(self, context: Context) -> tuple[Callable[[Chunk], list[Any]], Callable[[Any], Any]]:
        step, seed = self._for_a_pass(context)
        return lambda chunk: chunk.ids[:, ROW].tolist(), functools.partial(step.on_delivery, seed)

    def _in_a_chunk(self, taken: list[tuple[int, int, Any]], context: Context) -> Iterator[Chunk]:
        if taken:
            turns, workers, batches = zip(*taken, strict=True)
            salts = np.array([context.seed(combine(context.salt, n)) for n in range(max(workers) + 1)], np.uint64)
            ids = new_ids(np.array(turns), context.node_id, np.array(workers), salts[list(workers)])
            yield Chunk({}, ids, originals=Originals.of(batches)).positioned(self.Checkpoint(turns[0], workers[0]))


def _numbers(context: Context, seed: int, worker: int, first: int) -> Iterator[Chunk]:
    """Endless batch numbers, with the seed of the pass as the key of each."""
    for start in itertools.count(first, _NUMBERS_AT_ONCE):
        ids = new_ids(np.arange(start, start + _NUMBERS_AT_ONCE), context.node_id, worker, 0)
        ids[:, KEY] = seed
        yield Chunk({}, ids)
