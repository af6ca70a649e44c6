"""`project` and `rename`."""

from pipeflow import checks
from pipeflow.columns.chunk import Chunk
from pipeflow.ops.rows.column_mapping import replaced, replaced_names
from pipeflow.ops.rows.nodes import MapNode
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.protocol.step import Step
from pipeflow.plan.protocol.task import Task


class Select(Step):
    works_on_device = True

    label = "project"

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names

    def can_follow(self, reads: frozenset[str], writes: frozenset[str]) -> bool:
        return not writes and reads.issubset(self.names)

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        checks.present(self.names, chunk.columns)
        return chunk.holding({name: chunk.columns[name] for name in self.names})


class Prune(Step):
    """Drops the columns that nothing uses, unless one that is used is missing and the error should list them all."""

    label, counted = "project", False

    def __init__(self, used: frozenset[str]) -> None:
        self.used = used

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        kept = {name: column for name, column in chunk.columns.items() if name in self.used}
        return chunk.holding(kept) if len(kept) == len(self.used) else chunk


class Project(MapNode):
    def __init__(self, source: Node, names: tuple[str, ...]) -> None:
        checks.present(names, source.columns)
        super().__init__("project", source, Select(names), columns=names)
        self.columns = names

    def ask(self, request: Request) -> Request:
        return request._replace(columns=frozenset(self.columns or ()), weighed=False)


class Relabel(Step):
    works_on_device = True

    label = "rename"

    def __init__(self, old: tuple[str, ...], new: tuple[str, ...]) -> None:
        self.old, self.new = old, new
        self.reads, self.writes = frozenset(old), frozenset(old + new)

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        checks.present(self.old, chunk.columns)
        outputs = [(new, chunk.columns[old]) for old, new in zip(self.old, self.new, strict=True)]
        return chunk.holding(replaced(chunk.columns, self.old, outputs))


def rename(source: Node, old: tuple[str, ...], new: tuple[str, ...]) -> Node:
    if len(old) != len(new):
        raise ValueError(f"input_columns has {len(old)} names and output_columns {len(new)}; they must pair up")
    checks.present(old, source.columns)
    node = MapNode("rename", source, Relabel(old, new), input_columns=old, output_columns=new)
    if source.columns:
        node.columns = replaced_names(source.columns, old, new)
    return node
