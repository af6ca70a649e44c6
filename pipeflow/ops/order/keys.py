"""Reading a key column ahead of the pass, for operators that must see it before they can plan."""

from collections.abc import Iterator
from contextlib import AbstractContextManager

from pipeflow import checks
from pipeflow.columns.base import Column
from pipeflow.plan.protocol.context import Context
from pipeflow.plan.protocol.node import Node


def key_pass(context: Context, source: Node, name: str) -> AbstractContextManager[Context]:
    return context.side_pass(source, f"column {name!r} decides the plan, so pf.rng() must not change it", name)


def key_columns(side: Context, name: str) -> Iterator[Column]:
    for chunk in side.open():
        checks.present([name], chunk.columns)
        yield chunk.columns[name]
