"""Where the time of an iterator went."""

import collections
import dataclasses
import textwrap
import time
from collections.abc import Sequence

from pipeflow.plan.physical import Plan
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.placement import Place, Workers
from pipeflow.runtime.meter import Meter

CONSUMER = "your loop"
_KEEPING_UP = 0.25  # the share of its time that a loop may wait, and still be what limits the speed
_WASTEFUL = 0.3


class Clock:
    """Splits the time of passes into waiting for the next chunk, and the loop's own."""

    def __init__(self) -> None:
        self.waiting = self.consuming = 0.0
        self.waited_unseen = 0.0  # for batches that were made on delivery, which `consuming` includes
        self._entered: float | None = None
        self._left: float | None = None

    def start(self) -> None:
        self._entered = time.perf_counter()
        self.consuming, self._left = self.consumed(), None

    def stop(self, ended: bool) -> None:
        now = time.perf_counter()
        if self._entered is not None:
            self.waiting += now - self._entered
            self._entered, self._left = None, now
        if ended:
            self.consuming, self._left = self.consumed(), None

    def consumed(self) -> float:
        return self.consuming + (0 if self._left is None else time.perf_counter() - self._left)


@dataclasses.dataclass(frozen=True)
class StepStats:
    """`busy` adds up over a step's workers. `waiting` is how long the next step waited for them."""

    name: str
    rows: int
    busy: float
    waiting: float
    workers: int
    skipped: int
    padding: float | None  # the share of the padded slots that hold no data
    stages: str  # those of the plan that do its work, as `explain()` numbers them
    runs_on: str


@dataclasses.dataclass(frozen=True)
class Stats:
    """The figures behind `iterator.stats()`. Times are in seconds; `dataclasses.asdict` makes them plain data.

    >>> batches = pf.RangeDataset(8).batch(2).create_dict_iterator()
    >>> _ = list(batches)
    >>> [step.name for step in batches.stats().steps]  # doctest: +ELLIPSIS
    step...
    ['RangeDataset', 'batch']
    """

    steps: tuple[StepStats, ...]
    waiting: float  # in next()
    consuming: float  # between calls of next()
    bottleneck: str
    advice: str

    def __str__(self) -> str:
        rows = [("step", "stage", "runs on", "rows", "busy", "waited for", "notes")]
        for step in self.steps:
            notes = [f"{step.workers} workers"] if step.workers > 1 and step.waiting else []
            notes += [f"{step.skipped:,} skipped"] if step.skipped else []
            notes += [] if step.padding is None else [f"{step.padding:.0%} padding"]
            waited = f"{step.waiting:.3f} s" if step.waiting else ""
            rows.append(
                (step.name, step.stages, step.runs_on, f"{step.rows:,}", f"{step.busy:.3f} s", waited, ", ".join(notes))
            )
        rows.append((CONSUMER, "", "", "", f"{self.consuming:.3f} s", "", f"waited {self.waiting:.3f} s for data"))
        verdict = textwrap.fill(f"Bottleneck: {self.bottleneck}. {self.advice}", 90)
        return f"{aligned(rows, right=(3, 4, 5))}\n{verdict}"

    def _ipython_display_(self) -> None:
        """`stats()` has printed it already."""


def aligned(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [[(str.rjust if n in right else str.ljust)(cell, widths[n]) for n, cell in enumerate(row)] for row in rows]
    return "\n".join("  ".join(line).rstrip() for line in lines)


def summarise(plan: Plan, meter: Meter, clock: Clock) -> Stats:
    graph, placements = plan.graph, plan.placements()
    counts: dict[int, dict[str, float]] = collections.defaultdict(dict)
    for (node_id, what), amount in list(meter.counts.items()):
        counts[node_id][what] = amount
    steps: dict[Node, StepStats] = {}
    for node, inputs in graph.inputs.items():
        own = counts[graph.ids[node]]
        counted = (own[counter] for counter in ("rows", "recounted", "planned") if counter in own)
        steps[node] = StepStats(
            name=node.title,
            rows=int(next(counted, steps[inputs[0]].rows if inputs else 0)),
            busy=own.get("busy", 0.0),
            waiting=own.get("waiting", 0.0),
            workers=int(own.get("workers", "waiting" in own)),
            skipped=int(own.get("skipped", 0)),
            padding=1 - own["data"] / own["slots"] if own.get("slots") else None,
            stages=placements[node].stages,
            runs_on=placements[node].runs_on,
        )
    slowest = _slowest(steps)
    waiting, consumed = clock.waiting + clock.waited_unseen, max(0.0, clock.consumed() - clock.waited_unseen)
    if not waiting:
        bottleneck, advice = "none yet", "Run some batches first."
    elif waiting < _KEEPING_UP * (waiting + consumed):
        bottleneck, advice = CONSUMER, _advice_for_consumer(list(steps.values()))
    else:
        bottleneck, advice = steps[slowest].name, _advice_for(slowest, steps[slowest], graph.root)
    return Stats(tuple(steps.values()), waiting, consumed, bottleneck, advice)


def _slowest(steps: dict[Node, StepStats]) -> Node:
    """Steps that share a task share its workers, so each counts its busy time divided among those."""
    return max(steps, key=lambda node: steps[node].busy / max(1, steps[node].workers))


def _advice_for_consumer(steps: list[StepStats]) -> str:
    for step in steps:
        if (step.padding or 0) > _WASTEFUL and step.name == "padded_batch":
            return (
                f"Data keeps up, but {step.padding:.0%} of it is padding: bucket_by_length would spare the model that."
            )
    return "Data keeps up, so a faster pipeline would gain little: speed up the training step."


def _advice_for_function(node: Node, place: Place | Workers) -> str:
    if not isinstance(place, Workers):
        threads = "" if not node.inputs else " (and python_multiprocessing=True if it is pure Python)"
        many = ", or vectorise it with batched=True" if node.name in ("map", "map_rows", "filter") else ""
        return f'It runs on one thread: give it num_parallel_workers="auto"{threads}{many}.'
    more = 'num_parallel_workers="auto" finds out whether more workers help'
    if not place.processes:
        threads = "If it is pure Python, its threads take turns: add python_multiprocessing=True."
        return threads if place.count is None else f"{threads} If it waits or frees the GIL, {more}."
    if place.count is None:
        return "More workers did not help: cache() it if it is not random, or use more cores."
    return f"It has {place}: {more}; or cache() it if it is not random."


def _advice_for(node: Node, stats: StepStats, root: Node) -> str:
    if node.advice:
        return node.advice
    if node.step is not None and node.step.calls_user:
        return _advice_for_function(node, node.step.place)
    if node.name == "GeneratorDataset":
        return "A generator has one reader: move its heavy work into a map with num_parallel_workers, or cache() it."
    if not node.inputs and not node.indexed:
        return "Reading is the limit: project() the columns that you need, use more files, or cache() the rows."
    if not root.batched:
        return "Most of the cost is for each element delivered: batch the rows."
    if stats.workers:
        return "It already runs on threads: cache() it if it is not random, or use more cores."
    return "Use larger batches, or add prefetch() to overlap it with your loop."
