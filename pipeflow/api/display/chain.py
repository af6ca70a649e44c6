"""A dataset's steps in words. Nothing here reads a row."""

import html
from typing import Any

from pipeflow.api.display.style import STYLE
from pipeflow.plan.protocol.node import Node, length_at_hand
from pipeflow.plan.protocol.placement import Place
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


def outline(node: Node) -> list[tuple[int, Node]]:
    """The nodes from source to end, with the inputs of a concat, zip or mix one level further in."""
    chain = [node]
    while len(chain[-1].inputs) == 1:
        chain.append(chain[-1].input)
    branches = [(depth + 1, earlier) for branch in chain[-1].inputs for depth, earlier in outline(branch)]
    return branches + [(0, link) for link in reversed(chain)]


def _lines(node: Node) -> list[tuple[str, Node]]:
    return [("│ " * depth + ("  ." if len(n.inputs) == 1 else "") + call_of(n), n) for depth, n in outline(node)]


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
    return "\n".join([f"Dataset: {summary(node)}", *(line for line, _ in _lines(node))])


def as_html(node: Node) -> str:
    chain = html.escape("\n".join(line for line, _ in _lines(node)))
    heading = f"<p><b>Dataset</b> <i>{html.escape(summary(node))}</i></p>"
    return f'{STYLE}<div class="pipeflow">{heading}<pre>{chain}</pre></div>'


def explain(node: Node) -> str:
    rows = [("step", "gives", "work", "runs on")]
    for depth, step in outline(node):
        gives = ("batches" if step.batched else "rows") + (", indexed" if step.indexed else "")
        rows.append(("│ " * depth + step.title, gives, *_work(step)))
    return f"{aligned(rows)}\n{summary(node)}"


def _work(node: Node) -> tuple[str, str]:
    step = node.step
    if node.transparent:
        return "runs earlier steps", "a background thread"
    if step is None and node.inputs:
        return "arranges rows", ""
    place = step.place if step else node.reads_on
    where = place.value if isinstance(place, Place) else str(place)
    if node.one_to_one or node.indexed or (step and step.collates):
        return "when values are needed", where
    return "decides which go on" if node.inputs else "reads ahead", where
