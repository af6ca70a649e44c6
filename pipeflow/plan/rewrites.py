"""Which owed steps run together, where, and which can wait."""

from collections.abc import Sequence
from typing import NamedTuple

from pipeflow.plan.protocol.placement import Place, Workers
from pipeflow.plan.protocol.step import Owed


class Stage(NamedTuple):
    """Steps that one task runs."""

    owed: tuple[Owed, ...]
    place: Place | Workers


def plan(owed: Sequence[Owed], fuse: bool = True) -> list[Stage]:
    stages: list[Stage] = []
    for debt in _merged(owed) if fuse else owed:
        place = _common_place(stages[-1], debt) if stages and fuse else None
        if place is None:
            stages.append(Stage((debt,), debt.place))
        else:
            stages[-1] = Stage((*stages[-1].owed, debt), place)
    return stages


def _merged(owed: Sequence[Owed]) -> list[Owed]:
    """Whatever workers the steps asked for, since a merged decode and resize gives slightly other pixels."""
    merged: list[Owed] = []
    for debt in owed:
        last = merged[-1] if merged and merged[-1].lane == debt.lane else None
        if last and (both := last.step.absorb(last.node_id, debt.step, debt.node_id)):
            merged[-1] = debt._replace(step=both)
        else:
            merged.append(debt)
    return merged


def _common_place(stage: Stage, debt: Owed) -> Place | Workers | None:
    first, second = stage.place, debt.place
    if debt.step.calls_user and isinstance(first, Workers) and any(earlier.step.needs_types for earlier in stage.owed):
        return None  # a worker may hand such a step back to the caller, with all that follows it
    if first == second or second is Place.ANYWHERE:
        return first
    if first is Place.ANYWHERE:
        return second
    for light, other in ((first, second), (second, first)):
        if light is Place.NEAR_DATA and not (isinstance(other, Workers) and other.processes):
            return other
        if light is Place.SHARED_POOL and isinstance(other, Workers):
            return other
    return None


def divide(owed: Sequence[Owed], names: Sequence[str] | None) -> tuple[list[Owed], list[Owed]]:
    """The steps that must run before these columns can be read, and those that can wait. None names all columns."""
    if names is None:
        return list(owed), []
    wanted = frozenset(names)  # what the caller reads, and what the steps that run now touch
    now: list[Owed] = []
    later: list[Owed] = []
    for index, debt in reversed(list(enumerate(owed))):
        step = debt.step
        conflicts = step.touches if now else step.writes
        if conflicts is not None and not conflicts & wanted and not debt.lane:
            later.append(debt)
            continue
        early, late = step.divide(wanted)
        if late is not None:
            later.append(debt._replace(step=late))
        if early.touches is None or debt.lane:
            return [*owed[: index + 1], *reversed(now)], later[::-1]
        now.append(debt._replace(step=early))
        wanted |= early.touches
    return now[::-1], later[::-1]
