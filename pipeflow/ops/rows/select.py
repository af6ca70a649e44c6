"""`project` and `rename`."""

from pipeflow import checks
from pipeflow.columns.chunk import Chunk
from pipeflow.ops.rows.column_mapping import replaced, replaced_names
from pipeflow.ops.rows.stepwise import Owing
from pipeflow.plan.protocol.node import Context, Node, Pushdown
from pipeflow.plan.protocol.step import Step
from pipeflow.plan.protocol.task import Task


class Select(Step):
    label = "project"
    writes = frozenset()

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        checks.present(self.names, chunk.columns)
        return chunk.holding({name: chunk.columns[name] for name in self.names})


class Project(Owing):
    def __init__(self, source: Node, names: tuple[str, ...]) -> None:
        checks.present(names, source.columns)
        super().__init__("project", source, Select(names), names, columns=names)
        self.columns = names

    def demand(self, context: Context) -> Pushdown:
        return context.hints._replace(columns=frozenset(self.columns or ()))


class Relabel(Step):
    label = "rename"

    def __init__(self, old: tuple[str, ...], new: tuple[str, ...]) -> None:
        self.old, self.new = old, new
        self.writes = self.touches = frozenset(old + new)

    def apply(self, chunk: Chunk, task: Task) -> Chunk:
        checks.present(self.old, chunk.columns)
        outputs = [(new, chunk.columns[old]) for old, new in zip(self.old, self.new, strict=True)]
        return chunk.holding(replaced(chunk.columns, self.old, outputs))


def rename(source: Node, old: tuple[str, ...], new: tuple[str, ...]) -> Node:
    if len(old) != len(new):
        raise ValueError(f"input_columns has {len(old)} names and output_columns {len(new)}; they must pair up")
    checks.present(old, source.columns)
    node = Owing("rename", source, Relabel(old, new), old, input_columns=old, output_columns=new)
    if source.columns:
        node.columns = replaced_names(source.columns, old, new)
    return node
