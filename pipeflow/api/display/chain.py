"""A dataset's steps in words. Nothing here reads a row."""

import html
from typing import Any

from pipeflow.api.display.style import STYLE
from pipeflow.api.epochs import length_at_hand
from pipeflow.plan.protocol.graph import Graph
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.rewrites import physical_plan
from pipeflow.runtime.stats import aligned


def call_of(node: Node) -> str:
    shown = [
        str(value) if name in ("function", "source", "files") else f"{name}={_short(value)}"
        for name, value in node.arguments.items()
        if value is not None
    ]
    return f"{node.name}({', '.join(shown)})"


def _short(value: Any) -> str:
    if isinstance(value, tuple) and len(value) == 1:
        value = value[0]
    text = repr(list(value) if isinstance(value, tuple) else value)
    return text if len(text) <= 120 else text[:119] + "…"


def outline(graph: Graph) -> list[tuple[str, Node]]:
    """The nodes from source to end, each with its indent: the inputs of a concat, zip or mix are further in."""
    lines, waiting = [], [(0, graph.root)]
    while waiting:
        depth, node = waiting.pop()
        lines.append(("│ " * depth, node))
        waiting += [(depth + (len(graph.inputs[node]) > 1), source) for source in graph.inputs[node]]
    return lines[::-1]


def _calls(node: Node) -> list[str]:
    return [indent + ("  ." if len(own.inputs) == 1 else "") + call_of(own) for indent, own in outline(Graph(node))]


def summary(node: Node) -> str:
    try:
        length = length_at_hand(node)
    except Exception:  # the pass will raise it where it can be read
        length = None
    unit = "batches" if node.batched else "rows"
    size = f"endless {unit}" if node.endless else f"{unit} not counted" if length is None else f"{length:,} {unit}"
    columns = "columns not known yet" if node.columns is None else "columns " + ", ".join(node.columns)
    return f"{size}, {'indexed' if node.indexed else 'in sequence'}; {columns}"


def as_text(node: Node) -> str:
    return "\n".join([f"Dataset: {summary(node)}", *_calls(node)])


def as_html(node: Node) -> str:
    chain = html.escape("\n".join(_calls(node)))
    heading = f"<p><b>Dataset</b> <i>{html.escape(summary(node))}</i></p>"
    return f'{STYLE}<div class="pipeflow">{heading}<pre>{chain}</pre></div>'


def explain(node: Node) -> str:
    plan = physical_plan(Request(Graph(node)))
    rows, placements = [("step", "gives", "stage", "after", "runs on")], plan.placements()
    for indent, own in outline(plan.graph):
        gives = ("batches" if own.batched else "rows") + (", indexed" if own.indexed else "")
        rows.append((indent + own.title, gives, *placements[own]))
    return f"{aligned(rows)}\n{summary(node)}"
