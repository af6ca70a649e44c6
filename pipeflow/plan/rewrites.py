"""The optimiser: pure functions from plan to plan. None changes a result, and `Tuning` can switch each off."""

import collections
from collections.abc import Iterator

from pipeflow.ops.sources.table import Read
from pipeflow.plan.physical import Operator, Plan, PlannedStep, Stage, Steps, leaves, map_leaves
from pipeflow.plan.protocol import tuning
from pipeflow.plan.protocol.branches import Unite
from pipeflow.plan.protocol.placement import Place, Workers
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.protocol.step import NO_COLUMNS, Step
from pipeflow.plan.resolve import resolve

_DEEPEST_BRANCHES = 12  # every level takes some of Python's stack
_IN_BRANCHES, _UNGROUP = Step(), Unite("batch")


def physical_plan(request: Request) -> Plan:
    plan, switches = resolve(request), tuning.current
    if switches.push_down_columns:
        plan = push_down_columns(plan)
    plan = defer(plan, switches.defer)
    if switches.place:
        plan = place(plan)
    return fuse(plan, switches.fuse)


def push_down_columns(plan: Plan) -> Plan:
    """Sources read only the columns that something uses."""

    def narrowed(operator: Operator) -> Operator:
        if (columns := operator.request.columns_to_read) is None:
            return operator
        steps = [
            own._replace(step=own.step.of(columns)) if isinstance(own.step, Read) else own for own in operator.steps
        ]
        return operator._replace(columns=columns, steps=tuple(steps))

    return plan.with_each(narrowed)


def defer(plan: Plan, wherever_possible: bool) -> Plan:
    """Moves steps past the operators that do not read their results, so that they run only for rows that get through.

    Some steps wait even without `wherever_possible`: none can run before its rows have been chosen by number.
    """
    operators = list(plan.operators)
    pending: dict[int, Steps] = {}
    for number, operator in reversed(list(enumerate(operators))):
        steps = _passed_on(operator, [pending.pop(source) for source in operator.inputs]) + operator.steps
        now, pending[number] = _divide(steps, operator.consumer, wherever_possible)
        operators[number] = operator._replace(steps=now)
    return Plan(plan.graph, tuple(operators))


def _passed_on(operator: Operator, pending: list[Steps]) -> Steps:
    """The steps that are still pending on an operator's inputs, as steps on its output."""
    node, node_id = operator.node, operator.node_id
    if node.joins:
        return _in_branches(dict(enumerate(pending)))
    steps = pending[0] if pending else ()
    if node.groups and _grouped(steps):
        return *_in_branches({0: steps}), PlannedStep(_UNGROUP, node_id, "", Place.CALLER)
    return map_leaves(steps, lambda planned: planned._replace(background=True)) if node.transparent else steps


def _in_branches(branches: dict[int, Steps]) -> Steps:
    branches = {number: steps for number, steps in branches.items() if steps}
    return (PlannedStep(_IN_BRANCHES, 0, "", Place.ANYWHERE, branches=branches),) if branches else ()


def _grouped(steps: Steps) -> bool:
    """Whether chunks that wait for these steps hold batches that are not yet collated."""
    return any(planned.step.collates for planned in steps)


def _depth(steps: Steps) -> int:
    return max((1 + max(map(_depth, own.branches.values())) for own in steps if own.branches), default=0)


def _divide(steps: Steps, consumer: Request, lazily: bool) -> tuple[Steps, Steps]:
    """The steps that run before the consumer, and those that wait."""
    if _depth(steps) > _DEEPEST_BRANCHES:
        return steps, ()
    if consumer.by_index:
        return (), steps
    if consumer.keeps_groups and _grouped(steps):
        collating = [planned.step.collates for planned in steps].index(True)
        return steps[:collating], steps[collating:]
    return (steps, ()) if _runs_all(steps, consumer, lazily) else _needed_for(steps, consumer.needs or NO_COLUMNS)


def _runs_all(steps: Steps, consumer: Request, lazily: bool) -> bool:
    eager = (consumer.eager or not lazily) and _may_run_early(steps, consumer)
    return eager or consumer.needs is None or (consumer.needs_batches and not _grouped(steps))


def _may_run_early(steps: Steps, consumer: Request) -> bool:
    """Which batches are collated, and in which order, decides their padding and the type of their empty lists."""
    return not (consumer.numbers_only or (consumer.rearranged and any(own.step.collates for own in leaves(steps))))


def _decides(planned: PlannedStep) -> bool:
    """Whether the next operator depends on it, whatever columns that reads."""
    return any(own.step.resizes or own.step.measures for own in leaves([planned]))


def _needed_for(steps: Steps, needs: frozenset[str]) -> tuple[Steps, Steps]:
    reads, writes = needs, NO_COLUMNS  # of the consumer, and of the steps found so far to run now
    now: list[PlannedStep] = []
    later: list[PlannedStep] = []
    for number, planned in reversed(list(enumerate(steps))):
        if not _decides(planned) and (not (needs or now) or planned.step.can_follow(reads, writes)):
            later.append(planned)
            continue
        early, late = planned.step.split(reads | writes)
        later += [] if late is None else [planned._replace(step=late)]
        if early.reads is None or early.writes is None:
            return (*steps[: number + 1], *reversed(now)), tuple(reversed(later))
        now.append(planned._replace(step=early))
        reads, writes = reads | early.reads, writes | early.writes
    return tuple(reversed(now)), tuple(reversed(later))


def place(plan: Plan) -> Plan:
    """Built-in steps leave the calling thread where that pays, and so do the steps that a `prefetch` came after."""

    def placed(planned: PlannedStep) -> PlannedStep:
        stays_here = planned.step.place in (Place.CALLER, Place.MAIN_PROCESS) or planned.step.collates
        moves = planned.background and stays_here and not isinstance(planned.place, Workers)
        return planned._replace(place=Place.BACKGROUND if moves else planned.step.place)

    return plan.with_each(lambda operator: operator._replace(steps=map_leaves(operator.steps, placed)))


def fuse(plan: Plan, neighbours: bool) -> Plan:
    """Divides the steps into stages. With `neighbours`, those that can run in one place share a stage."""
    return plan.with_each(lambda operator: operator._replace(stages=tuple(_stages(operator.steps, neighbours))))


def _stages(steps: Steps, neighbours: bool) -> list[Stage]:
    groups: list[list[PlannedStep]] = []
    places: list[Place | Workers] = []
    for planned in steps:
        for own in [planned] if planned.branches is None else _level_by_level(planned, neighbours):
            if neighbours and places and (common := _common_place(places[-1], own.place)):
                groups[-1].append(own)
                places[-1] = common
            else:
                groups.append([own])
                places.append(own.place)
    return [Stage(tuple(group), where) for group, where in zip(groups, places, strict=True)]


def _level_by_level(planned: PlannedStep, neighbours: bool) -> Iterator[PlannedStep]:
    """The branches' next stages go together wherever they can, so that many inputs need no more stages than one."""
    queues = {n: collections.deque(_stages(own, neighbours)) for n, own in (planned.branches or {}).items()}
    while queues:
        where, branches = next(iter(queues.values()))[0].place, {}
        for number, queue in queues.items():
            if common := _common_place(where, queue[0].place):
                where, branches[number] = common, queue.popleft().steps
        yield planned._replace(place=where, branches=branches)
        queues = {number: queue for number, queue in queues.items() if queue}


def _common_place(first: Place | Workers, second: Place | Workers) -> Place | Workers | None:
    if first == second or second is Place.ANYWHERE:
        return first
    if first is Place.ANYWHERE:
        return second
    for light, other in ((first, second), (second, first)):
        if light is Place.MAIN_PROCESS and not (isinstance(other, Workers) and other.processes):
            return other
        if light is Place.SHARED_POOL and isinstance(other, Workers):
            return other
    return None
