"""Side passes, for operators that must see data before they can plan."""

import contextlib
from collections.abc import Iterator

from pipeflow import checks
from pipeflow.columns.base import Column
from pipeflow.plan.protocol.node import Context, Graph, Node
from pipeflow.runtime.scheduler import force_columns


@contextlib.contextmanager
def side_pass(source: Node, context: Context, frozen: str) -> Iterator[Context]:
    """A pass that is the same in every epoch, and that the end of the pass that asked for it cannot cut short."""
    run = context.run.detached(Graph(source), frozen)
    try:
        yield Context.of(run)
    finally:
        run.close()


def scan_column(source: Node, context: Context, name: str) -> Iterator[Column]:
    with side_pass(source, context, f"column {name!r} decides the plan, so pf.rng() must not change it") as side:
        for chunk in force_columns(source.open(side), side.run, [name]).chunks:
            checks.present([name], chunk.columns)
            yield chunk.columns[name]
