"""From a logical graph to a plan that fixes everything a user can observe. It never sees workers or tuning."""

import collections
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from pipeflow.ops.rows.kernels import Kernels
from pipeflow.ops.rows.nodes import RECOUNT, FilterNode, MapNode, RowNode
from pipeflow.ops.rows.select import Project
from pipeflow.plan.physical import Operator, Plan, PlannedStep
from pipeflow.plan.protocol.graph import Graph
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.placement import Place, Workers
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.protocol.step import NO_COLUMNS, Columns, Step


class _Edge(NamedTuple):
    """The input of an operator, still to be resolved."""

    node: Node
    request: Request
    siblings: list[int]  # the `inputs` of that operator
    merged: frozenset[Node] = frozenset()  # nodes whose work a later step has taken over
    measure: PlannedStep | None = None


def resolve(request: Request) -> Plan:
    """Each step stands where it is written: on the output of the operator before it."""
    resolver, waiting = _Resolver(request.graph), [_Edge(request.graph.root, request, [])]
    operators: list[Operator] = []
    while waiting:
        edge = waiting.pop()
        edge.siblings.insert(0, len(operators))
        operator, inputs = resolver.operator(edge)
        operators.append(operator)
        waiting += inputs
    return Plan(request.graph, tuple(operators))


class _Resolver:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._occurrences: dict[int, itertools.count[int]] = collections.defaultdict(itertools.count)

    def operator(self, edge: _Edge) -> tuple[Operator, list[_Edge]]:
        """The operator that an edge starts at, and the edges into that."""
        node, request, merged, steps = self._row_steps(edge)
        node_id, sources = self.graph.ids[node], self.graph.inputs[node]
        if _needs_recount(node, request):
            node, sources = RECOUNT, [node]
        request = _with_index(node, request)
        own = [self._planned(step, node_id) for step in node.steps(request)]
        measure = None if node.measure is None else self._planned(node.measure, node_id)
        inputs: list[int] = []
        asked = node.ask(request) if sources else request
        operator = Operator(node, node_id, request, edge.request, inputs, (*own, *steps))
        return operator, [_Edge(source, asked, inputs, merged, measure) for source in sources]

    def _row_steps(self, edge: _Edge) -> tuple[Node, Request, frozenset[Node], list[PlannedStep]]:
        """Follows an edge back over the nodes that are only a step."""
        node, request, _, merged, measure = edge
        steps = [] if measure is None else [measure]
        while isinstance(node, RowNode) and not _needs_recount(node, request):
            if node not in merged:
                own, earlier = self._with_earlier_transforms(node, request)
                merged = earlier or merged
                steps += [self._planned(step, self.graph.ids[node]) for step in reversed(own)]
            request, node = node.ask(request), node.input
        return node, request, merged, steps[::-1]

    def _planned(self, step: Step, node_id: int) -> PlannedStep:
        place = step.place if isinstance(step.place, Workers) else Place.CALLER
        return PlannedStep(step, node_id, f"{node_id}.{next(self._occurrences[node_id])}", place)

    def _with_earlier_transforms(self, node: RowNode, request: Request) -> tuple[Sequence[Step], frozenset[Node]]:
        """One step for a run of built-in transforms on the same columns, and the earlier nodes that it stands for.

        This is not left to the optimiser, since a decode that is merged with a resize gives slightly other pixels.
        """
        if not isinstance(node.step, Kernels):
            return node.steps(request), frozenset()
        run, merged = [(node.step, self.graph.ids[node])], []
        while found := _previous_map(node, request):
            node, request = found
            if not (isinstance(node.step, Kernels) and node.step.leads_into(run[-1][0])):
                break
            run.append((node.step, self.graph.ids[node]))
            merged.append(node)
        return [Kernels.merged(run[::-1])], frozenset(merged)


def _needs_recount(node: Node, request: Request) -> bool:
    """Whether elements may be dropped here, unknown to the operator that reads them."""
    if request.by_index or request.recounted:
        return False
    return isinstance(node, FilterNode) or (node.filtered_index and node.uses_index(request))


def _with_index(node: Node, request: Request) -> Request:
    return request._replace(by_index=True) if not request.by_index and node.uses_index(request) else request


def _previous_map(node: RowNode, request: Request) -> tuple[MapNode, Request] | None:
    """The map before this one, if nothing between them looks at the columns of this one."""
    earlier, request, in_place = node.input, node.ask(request), False
    while not isinstance(earlier, MapNode) or _leaves_alone(earlier, node.step, request):
        if len(earlier.inputs) != 1 or earlier.joins or earlier.measure:
            return None
        request = earlier.ask(_with_index(earlier, request))
        if isinstance(earlier, MapNode):
            in_place = True  # under another name, its input would have to outlast the steps between
        elif not _can_wait_for(node.step, earlier.step, request.needs):
            return None
        earlier = earlier.input
    return None if in_place and earlier.step.reads != earlier.step.writes else (earlier, request)


def _leaves_alone(between: MapNode, step: Step, request: Request) -> bool:
    """Whether it is a `project` that keeps the columns of `step`, or a map of others."""
    used = step.writes if request.graph.rules.merges_past_other_columns else None
    return used is not None and between.step.can_follow(used, NO_COLUMNS if isinstance(between, Project) else used)


def _can_wait_for(step: Step, between: Step | None, needs: Columns) -> bool:
    """Whether work on the columns of `step` can wait for a filter, or else for an operator that `needs` these."""
    if between is not None:
        return between.writes == NO_COLUMNS and between.reads is not None and step.can_follow(between.reads, NO_COLUMNS)
    return needs is not None and (not needs or step.can_follow(needs, NO_COLUMNS))
