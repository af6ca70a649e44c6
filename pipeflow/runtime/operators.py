"""Running the operators of a plan."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from pipeflow.columns.chunk import START, Chunk, Position, join
from pipeflow.columns.memory import Array
from pipeflow.ops.rows.nodes import RECOUNT
from pipeflow.plan.physical import PlannedStep, Stage, leaves
from pipeflow.plan.protocol.context import Context, RandomAccess
from pipeflow.plan.protocol.graph import Graph
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.placement import Workers
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.protocol.step import Step
from pipeflow.plan.protocol.task import Failure, Task
from pipeflow.plan.rewrites import physical_plan
from pipeflow.randomness.keys import combine
from pipeflow.runtime.background import in_background, on_new_stack, started_together
from pipeflow.runtime.executors import executor_for, thread_pool
from pipeflow.runtime.read_ahead import ReadAhead, in_order
from pipeflow.runtime.run import Run
from pipeflow.runtime.scheduler import StageRunner

T = TypeVar("T")
R = TypeVar("R")

_LEVELS_PER_STACK = 48  # of operators and stages, which each take a few frames of the thousand that Python allows
_BYTES_AHEAD = 2**24


def context_of(run: Run, as_rank: int | None = None) -> Context:
    """That of the plan's last operator."""
    return _OperatorContext(run, 0, combine(run.epoch), as_rank, 0)


class _OperatorContext(Context):
    def __init__(self, run: Run, number: int, salt: int, as_rank: int | None, depth: int) -> None:
        self._run, self._operator, self.salt, self.as_rank = run, run.plan.operators[number], salt, as_rank
        self._node, self.node_id, self.request = self._operator[:3]
        self.columns, self.epoch, self.purpose = self._operator.columns, run.epoch, run.purpose
        self.epoch_is_given = run.epoch_is_given
        self._needs_new_stack = depth >= _LEVELS_PER_STACK
        self._depth = (0 if self._needs_new_stack else depth) + 1 + len(self._operator.stages) % _LEVELS_PER_STACK

    def _deep(self, function: Callable[..., T]) -> Callable[..., T]:
        return functools.partial(on_new_stack, function) if self._needs_new_stack else function

    def input(self, number: int = 0, *, salt: int | None = None, as_rank: int | None = None) -> Context:
        salt, as_rank = (
            self.salt if salt is None else combine(self.salt, salt),
            self.as_rank if as_rank is None else as_rank,
        )
        return _OperatorContext(self._run, self._operator.inputs[number], salt, as_rank, self._depth)

    def open(self, position: Position = START) -> Iterator[Chunk]:
        chunks = self._run.owning(self._deep(self._node.open)(self, position))
        counter = "recounted" if self._node is RECOUNT else "planned"  # it shares the id of the node before it
        chunks = self._through_stages(self._run.meter.timed(self.node_id, chunks, counter), position)
        return _each_on_new_stack(chunks) if self._needs_new_stack else chunks

    def _through_stages(self, chunks: Iterator[Chunk], position: Position) -> Iterator[Chunk]:
        for number, stage in enumerate(self._operator.stages, 1):
            chunks = self._run.owning(StageRunner(stage, self._run, position.types or {}).run_on(chunks))
            chunks = chunks if number % _LEVELS_PER_STACK else _each_on_new_stack(chunks)
        return chunks

    def access(self) -> RandomAccess:
        size, at = self._deep(self._node.access)(self)

        def with_values(numbers: Array, salt: int) -> Chunk:
            return join(list(self._through_stages(iter([at(numbers, salt)]), START)))

        return RandomAccess(size, self._deep(with_values if self._operator.stages else at))

    def length(self) -> int | None:
        return self._deep(self._node.length)(self)

    def surely_endless(self) -> bool:
        return self._deep(self._node.surely_endless)(self)

    def seed(self, salt: int, node: Node | None = None) -> int:
        return combine(self._run.seed, self.node_id if node is None else self.request.graph.ids[node], salt)

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        return self._run.once(key, make)

    def task(self, label: str) -> Task:
        task = self._run.task(self._run.pin)
        task.label, task.node_id = label, self.node_id
        return task

    def explain(self, failure: Failure) -> BaseException:
        return self._run.explain(failure)

    def warn_of_skipped(self, task: Task) -> None:
        skipped, task.skipped = task.skipped, []
        self._run.warn_of(skipped)

    @contextlib.contextmanager
    def side_pass(self, node: Node, frozen: str, column: str | None = None) -> Iterator[Context]:
        graph, columns = Graph(node, self.request.graph.rules), None if column is None else frozenset([column])
        plan = physical_plan(Request(graph, checks=self._node.ask(self.request).checks, needs=columns, columns=columns))
        with self._run.detached(plan, frozen) as run:
            yield _OperatorContext(run, 0, combine(0), None, self._depth)

    def calls_user(self) -> bool:
        return any(own.step.calls_user for operator in self._run.plan.operators for own in leaves(operator.steps))

    def inner_pass(self, node: Node, seed: int, position: Position) -> Iterator[Chunk]:
        plan = physical_plan(Request(Graph(node, self.request.graph.rules), checks=self.request.checks))
        return _OperatorContext(self._run.nested(plan, seed), 0, combine(self.epoch), None, self._depth).open(position)

    def owning(self, items: Iterator[T]) -> Iterator[T]:
        return self._run.owning(items)

    def in_background(self, chunks: Iterator[Chunk], size: int) -> Iterator[Chunk]:
        return self._run.owning(in_background(chunks, lambda chunk: len(chunk) / size, self._run, self.node_id))

    def on_each_worker(self, step: Step, inputs: Sequence[Iterator[Chunk]]) -> list[Iterator[Chunk]]:
        stage, run = (
            Stage((PlannedStep(step, self.node_id, f"{self.node_id}.each", step.place),), step.place),
            self._run,
        )
        if not stage.on_workers:
            return [run.owning(StageRunner(stage, run, {}).run_on(chunks)) for chunks in inputs]
        runners = [StageRunner(stage, run, {}, executor_for(stage, run, worker)) for worker in range(len(inputs))]
        return started_together([run.owning(own.run_on(chunks)) for own, chunks in zip(runners, inputs, strict=True)])

    def read_ahead(self, readers: Iterable[Iterator[Chunk]], workers: Workers | None, sharers: int) -> Iterator[Chunk]:
        pool = thread_pool(workers, self._run)
        later = (ReadAhead(pool, reader, _BYTES_AHEAD // sharers) for reader in readers)
        started = collections.deque(itertools.islice(later, pool.size if sharers == 1 else 1))
        return self._run.owning(in_order(started, later, self._run, self.node_id))

    def map(self, function: Callable[[T], R], items: Sequence[T], workers: Workers | None) -> list[R]:
        return list(thread_pool(workers, self._run).map(function, items))


def _each_on_new_stack(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    while (chunk := on_new_stack(next, chunks, None)) is not None:
        yield chunk
