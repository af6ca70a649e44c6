"""The two kinds of node that consist of one step."""

from collections.abc import Iterator, Sequence
from typing import Any

from pipeflow.columns.chunk import START, Chunk, Position
from pipeflow.plan.protocol.node import Context, Flow, Node, Pushdown, RandomAccess
from pipeflow.plan.protocol.step import Step
from pipeflow.runtime.scheduler import force_columns


class StepNode(Node):
    """`reads` names the columns that the step needs, or is None for all."""

    step: Step

    def __init__(self, name: str, source: Node, step: Step, reads: Sequence[str] | None, **arguments: Any) -> None:
        super().__init__(name, source, **arguments)
        self.step, self.reads = step, reads

    def demand(self, context: Context) -> Pushdown:
        wanted = context.hints.columns
        if wanted is None or self.reads is None:
            return context.hints._replace(columns=None)
        return context.hints._replace(columns=(wanted - (self.step.writes or frozenset())).union(self.reads))

    def fragments(self) -> int:
        return self.input.fragments()

    def identity(self) -> Any:
        return {name: value for name, value in self.arguments.items() if name != "function"}


class Owing(StepNode):
    """Its step keeps every element, so it can wait until the values are needed."""

    one_to_one = count_follows = True

    def __init__(self, name: str, source: Node, step: Step, reads: Sequence[str] | None, **arguments: Any) -> None:
        super().__init__(name, source, step, reads, **arguments)
        self.indexed = source.indexed

    def access(self, context: Context) -> RandomAccess:
        access = self.input_access(context)
        return access._replace(owed=(*access.owed, context.owe(self, self.step)))

    def open(self, context: Context, position: Position = START) -> Flow:
        return self.input_flow(context, position).owing(context.owe(self, self.step))


class Sifting(StepNode):
    """Its step drops or multiplies elements, so it runs before later operators count them."""

    def demand(self, context: Context) -> Pushdown:
        return super().demand(context).unbatched()

    def stream(self, context: Context, checkpoint: Any) -> Flow:
        flow = force_columns(
            self.input_flow(context, checkpoint), context.run, self.reads, context.owe(self, self.step)
        )
        return Flow(reanchored(flow.chunks), flow.owed)


def reanchored(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Each chunk resumes by making it again from the input position that it started at."""
    for chunk in chunks:
        yield chunk.positioned(chunk.position)


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))
