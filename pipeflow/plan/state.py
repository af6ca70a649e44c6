"""The saved state of an iterator, as JSON."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pipeflow.columns.chunk import Position
from pipeflow.ops.ranks.shard import Shard
from pipeflow.plan.protocol.node import Context, Graph

FORMAT = 1


class State(NamedTuple):
    seed: int
    epoch: int
    position: Position
    loops_done: int


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=_plain).encode()).hexdigest()[:12]


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return value.identity() if hasattr(value, "identity") else repr(value)


def steps_of(graph: Graph) -> list[str]:
    """A name and a digest for each node. Arguments left at None do not count, so that a release can add some."""
    steps = []
    for node in graph.nodes:
        identity = node.identity()
        if isinstance(identity, dict):
            identity = {name: value for name, value in identity.items() if value is not None}
        if not node.transparent:
            steps.append(f"{node.name} {_digest([identity, len(node.inputs)])}")
    return steps


def describe_pass(context: Context) -> str:
    run = context.run
    return f"seed {run.seed}, epoch {run.epoch} and steps {_digest(steps_of(run.graph))}"


def _bound_ranks(context: Context) -> list[list[int]]:
    """The size and rank of each shard whose position means nothing to another rank."""
    shards = [node for node in context.run.graph.nodes if isinstance(node, Shard)]
    early = [shard for shard in shards if not shard.is_last(context.run.graph) or shard.deals_fragments(context)]
    return [list(shard.size_and_rank(context)) for shard in early]


def encode(state: State, context: Context) -> dict[str, Any]:
    content = {
        "format": FORMAT,
        **state._asdict(),
        "steps": steps_of(context.run.graph),
        "ranks": _bound_ranks(context),
    }
    plain: dict[str, Any] = json.loads(json.dumps(content, default=_plain))
    return plain | {"checksum": _digest(plain)}


def decode(saved: Mapping[str, Any], context: Context) -> State:
    if not isinstance(saved, Mapping) or not isinstance(saved.get("format"), int):
        raise ValueError(f"this is not a state from state_dict(), or it is damaged: {saved!r:.80}")
    if saved["format"] > FORMAT:
        raise ValueError(f"the state has format {saved['format']}, and this release reads {FORMAT}; upgrade pipeflow")
    if saved.get("checksum") != _digest({key: value for key, value in saved.items() if key != "checksum"}):
        raise ValueError("the state is damaged: it has changed since state_dict() made it")
    then, now = saved["steps"], steps_of(context.run.graph)
    if then != now:
        old, new = ([step.rpartition(" ")[0] for step in steps] for steps in (then, now))
        if old != new:
            raise ValueError(f"the state was saved from the steps {old}, but this dataset has {new}")
        changed = next(name for name, before, after in zip(new, then, now, strict=True) if before != after)
        raise ValueError(f"the state was saved with other arguments or another size for {changed}")
    if saved["ranks"] != (ranks := _bound_ranks(context)):
        raise ValueError(
            f"after an early shard, each rank loads its own state on the same number of ranks: this one was saved by "
            f"[num_shards, shard_id] = {saved['ranks']} and is loaded by {ranks}. "
            "A shard that comes last has no such limit"
        )
    return State(*(saved[field] for field in State._fields))
