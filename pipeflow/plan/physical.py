"""The plan as data. `explain()` prints it, `stats()` annotates it and the runtime runs it."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pipeflow.plan.protocol.graph import Graph
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.placement import Place, Workers
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.protocol.step import Columns, Step


class PlannedStep(NamedTuple):
    """One occurrence of a step or, with `branches`, the steps for each input of a concat, zip or mix."""

    step: Step
    node_id: int
    key: str  # the same however the plan is optimised, and different for each occurrence
    place: Place | Workers
    background: bool = False  # it is written before a `prefetch`, and runs after it
    branches: "Mapping[int, Steps] | None" = None


Steps = tuple[PlannedStep, ...]


def leaves(steps: Sequence[PlannedStep]) -> Iterator[PlannedStep]:
    for planned in steps:
        if planned.branches is None:
            yield planned
        else:
            for own in planned.branches.values():
                yield from leaves(own)


def map_leaves(steps: Sequence[PlannedStep], change: Callable[[PlannedStep], PlannedStep]) -> Steps:
    return tuple(
        change(planned)
        if planned.branches is None
        else planned._replace(branches={number: map_leaves(own, change) for number, own in planned.branches.items()})
        for planned in steps
    )


class Stage(NamedTuple):
    """Steps that one task runs."""

    steps: Steps
    place: Place | Workers

    @property
    def on_workers(self) -> bool:
        return isinstance(self.place, Workers) or self.place in (Place.SHARED_POOL, Place.BACKGROUND)


class Operator(NamedTuple):
    """One occurrence of a node that keeps a position, and the steps that run on its output."""

    node: Node
    node_id: int
    request: Request  # of the node
    consumer: Request  # of the next operator, for the output of `steps`
    inputs: Sequence[int]  # numbers in `Plan.operators`
    steps: Steps
    columns: Columns = None  # for a source: those that it reads
    stages: tuple[Stage, ...] = ()  # `steps`, divided into tasks


class Placement(NamedTuple):
    """When and where a node's work is done, in words."""

    stages: str
    after: str  # the operators on whose output those stages run
    runs_on: str


@dataclasses.dataclass(frozen=True)
class Plan:
    """A tree of operators, stored flat: the last of the chain comes first, and each comes before its inputs."""

    graph: Graph
    operators: tuple[Operator, ...]

    def with_each(self, change: Callable[[Operator], Operator]) -> "Plan":
        return Plan(self.graph, tuple(map(change, self.operators)))

    @functools.cached_property
    def last_stage(self) -> Stage | None:
        """The one that makes the arrays that are delivered, if any does."""
        operator = self.operators[0]
        while not operator.stages and operator.node.transparent:
            operator = self.operators[operator.inputs[0]]
        return operator.stages[-1] if operator.stages else None

    @functools.cached_property
    def worker_stages(self) -> int:
        return sum(stage.on_workers for operator in self.operators for stage in operator.stages)

    @functools.cached_property
    def needs_steady_tasks(self) -> bool:
        return any(node.needs_steady_tasks() for node in self.graph.nodes)

    @functools.cached_property
    def needs_calling_thread(self) -> bool:
        return any(node.needs_calling_thread(self.graph) for node in self.graph.nodes)

    def placements(self) -> dict[Node, Placement]:
        """Stages are numbered in the order in which a row passes them."""
        found: list[list[Placement]] = [[] for _ in self.graph.nodes]
        stages = itertools.count(1)
        for operator in reversed(self.operators):
            if operator.node.runs_on is not None:
                found[operator.node_id].append(Placement("", "", _in_words(operator.node.runs_on, operator.request)))
            for stage, number in zip(operator.stages, stages, strict=False):
                placement = Placement(str(number), operator.node.name, _in_words(stage.place, operator.consumer))
                for planned in leaves(stage.steps):
                    for node_id in (*planned.step.merged_ids, planned.node_id):
                        found[node_id].append(placement)
        return dict(zip(self.graph.nodes, map(_joined, found), strict=True))


def _in_words(place: Place | Workers, request: Request) -> str:
    here = Place.BACKGROUND if request.background else Place.CALLER
    if place is Place.MAIN_PROCESS:
        return f"{here} (large batches: {Place.SHARED_POOL})"
    return str(here if place in (Place.ANYWHERE, Place.CALLER) else place)


def _joined(placements: list[Placement]) -> Placement:
    return Placement(*(", ".join(dict.fromkeys(own[n] for own in placements if own[n])) for n in range(3)))
