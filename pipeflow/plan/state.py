"""The saved state of an iterator, as JSON."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeflow.columns.chunk import Position
from pipeflow.ops.ranks.shard import shards_in
from pipeflow.plan import migration
from pipeflow.plan.protocol.graph import Graph
from pipeflow.plan.protocol.node import Node
from pipeflow.randomness import generators

FORMAT = 2


class State(NamedTuple):
    seed: int
    epoch: int
    position: Position
    loops_done: int
    graph: Graph  # with the rules by which the position is to be read
    generators: Sequence[str] = ()  # the states of those that users' samplers hold


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=_plain).encode()).hexdigest()[:12]


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return value.identity() if hasattr(value, "identity") else repr(value)


def _by_content(identity: Any) -> Any:
    """A map's transforms are known by their arguments, unless they have a `checksum`."""
    if not isinstance(identity, dict) or "operations" not in identity:
        return identity
    return identity | {"operations": [own.checksum() or own for own in identity["operations"]]}


def steps_of(graph: Graph) -> list[str]:
    """A name and a digest for each node. Arguments left at None do not count, so that a release can add some."""
    steps = []
    for node in graph.nodes:
        identity = node.identity()
        if graph.rules.compares_tokenizers:
            identity = _by_content(identity)
        if isinstance(identity, dict):
            identity = {name: value for name, value in identity.items() if value is not None}
        if not node.transparent:
            steps.append(f"{node.name} {_digest([identity, len(graph.inputs[node])])}")
    return steps


def describe_pass(graph: Graph, seed: int, epoch: int, from_start: bool) -> str:
    held = list(map(generators.as_text, _generators_in(graph))) if from_start else []
    samplers = f", sampler's generator {_digest(held)}" if held else ""
    marks = [shard.content for shard in shards_in(graph) if shard.content]
    data = f", data {_digest(marks)}" if marks else ""
    return f"seed {seed}, epoch {epoch}{samplers}{data} and steps {_digest(steps_of(graph))}"


def _bound_ranks(graph: Graph) -> list[list[int]]:
    """The size and rank of each shard whose position means nothing to another rank."""
    early = [shard for shard in shards_in(graph) if not shard.is_last(graph) or shard.deals_fragments(graph)]
    return [list(shard.size_and_rank()) for shard in early]


def _generators_in(graph: Graph) -> list[Any]:
    return [generator for node in graph.nodes for generator in node.generators()]


def load_generators(state: State) -> None:
    for generator, text in zip(_generators_in(state.graph), state.generators, strict=False):
        generators.load_text(generator, text)


def _flattened(position: Position) -> list[list[Any]]:
    """Nested lists as a table, in which `[n]` stands for row n. Those of a long chain would be too deep for JSON."""
    table: list[list[Any]] = [list(position)]
    for row in table:
        for place, value in enumerate(row):
            if isinstance(value, list | tuple):
                row[place] = [len(table)]
                table.append(list(value))
    return table


def _nested(table: list[list[Any]]) -> Position:
    rows: dict[int, list[Any]] = {}
    for number, row in reversed(list(enumerate(table))):
        rows[number] = [rows[value[0]] if isinstance(value, list) else value for value in row]
    return Position(*rows[0])


def encode(state: State) -> dict[str, Any]:
    content = {
        "format": FORMAT,
        "rules": state.graph.rules.version,
        "seed": state.seed,
        "epoch": state.epoch,
        "position": _flattened(state.position),
        "loops_done": state.loops_done,
        "steps": steps_of(state.graph),
        "ranks": _bound_ranks(state.graph),
    }
    if held := _generators_in(state.graph):
        content["generators"] = list(map(generators.as_text, held))
    plain: dict[str, Any] = json.loads(json.dumps(content, default=_plain))
    return plain | {"checksum": _digest(plain)}


def decode(saved: Mapping[str, Any], root: Node) -> State:
    if not isinstance(saved, Mapping) or not isinstance(saved.get("format"), int):
        raise ValueError(f"this is not a state from state_dict(), or it is damaged: {saved!r:.80}")
    if saved["format"] > FORMAT:
        raise ValueError(f"the state has format {saved['format']}, and this release reads {FORMAT}; upgrade pipeflow")
    if saved.get("checksum") != _digest({key: value for key, value in saved.items() if key != "checksum"}):
        raise ValueError("the state is damaged: it has changed since state_dict() made it")
    graph = Graph(root, migration.rules_of(saved))
    _check_steps(saved["steps"], steps_of(graph))
    if saved["ranks"] != (ranks := _bound_ranks(graph)):
        raise ValueError(
            f"after an early shard, each rank loads its own state on the same number of ranks: this one was saved by "
            f"[num_shards, shard_id] = {saved['ranks']} and is loaded by {ranks}. "
            "A shard that comes last has no such limit"
        )
    position = migration.nested_position(saved) if saved["format"] == 1 else _nested(saved["position"])
    return State(saved["seed"], saved["epoch"], position, saved["loops_done"], graph, saved.get("generators", ()))


def _check_steps(then: list[str], now: list[str]) -> None:
    old, new = ([step.rpartition(" ")[0] for step in steps] for steps in (then, now))
    if old != new:
        raise ValueError(f"the state was saved from the steps {old}, but this dataset has {new}")
    for name, before, after in zip(new, then, now, strict=True):
        if before != after:
            raise ValueError(f"the state was saved with other arguments or another size for {name}")
