"""Turning chunks that owe steps into data: keeping workers busy, and reporting what went wrong."""

import collections
import itertools
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from pipeflow.columns.chunk import Chunk
from pipeflow.columns.rows import unlike_names
from pipeflow.errors import PipeflowWarning, WorkerError
from pipeflow.plan import rewrites as planner
from pipeflow.plan.protocol.node import Flow
from pipeflow.plan.protocol.placement import Place, Workers
from pipeflow.plan.protocol.step import Owed
from pipeflow.plan.protocol.task import Failure, StoppedError
from pipeflow.plan.rewrites import Stage
from pipeflow.runtime import run as runs
from pipeflow.runtime.execute import Examples, Outcome, run_steps, settle_blanks
from pipeflow.runtime.executors import starter
from pipeflow.runtime.run import Run
from pipeflow.runtime.sizing import Sizer
from pipeflow.runtime.workers.processes import WorkerDiedError

_HEAVY_BATCH = 2**21  # bytes from which even a plain gather is worth a thread


def force(flow: Flow, run: Run, *, pin: bool = False) -> Iterator[Chunk]:
    """The chunks with nothing owed."""
    chunks, stages = flow.chunks, run.once(flow.owed, lambda: planner.plan(flow.owed, runs.tuning.fuse))
    for stage in stages:
        chunks = run.owning(_StageRunner(stage, run, pin and stage is stages[-1]).run_on(chunks))
    return chunks


def force_columns(flow: Flow, run: Run, names: Sequence[str] | None, *then: Owed) -> Flow:
    """Runs only what these columns need, followed by `then`. All else stays owed."""
    now, later = planner.divide(flow.owed, names)
    return Flow(force(Flow(flow.chunks, (*now, *then)), run), tuple(later))


class _StageRunner:
    def __init__(self, stage: Stage, run: Run, pin: bool) -> None:
        self.stage, self.run, self.pin = stage, run, pin
        self.sizer = Sizer(stage, run.graph)
        self.examples: Examples = run.once((stage.owed[-1].node_id, len(stage.owed)), dict)
        self.namer = next((debt for debt in stage.owed if debt.step.names_columns and not debt.lane), None)
        self.lead = next((debt for debt in stage.owed if debt.place is stage.place), stage.owed[0])

    def run_on(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        parts = self.sizer.cut(chunks)
        if (first := next(parts, None)) is None:
            return
        place = self.stage.place
        heavy = place is Place.NEAR_DATA and self.sizer.read_bytes * first.rows / len(first) >= _HEAVY_BATCH
        parallel = heavy or place is Place.SHARED_POOL or isinstance(place, Workers)
        outcomes = (self._on_workers if parallel else self._here)(itertools.chain([first], parts))
        del first
        try:
            for outcome in outcomes:
                self.run.meter.add(outcome.counts)
                self._warn_of(outcome.skipped)
                if len(outcome.chunk):
                    yield settle_blanks(self._named_alike(outcome.chunk), self.examples, -1)
                if outcome.failure:
                    raise self.run.explain(outcome.failure)
        finally:
            outcomes.close()

    def _named_alike(self, chunk: Chunk) -> Chunk:
        """Where users' rows name the columns, every chunk gets the names of the first, in their order."""
        if self.namer is None:
            return chunk
        names = self.run.once((self.namer.node_id, self.stage.owed[-1].node_id, "names"), lambda: list(chunk.columns))
        if chunk.columns.keys() != set(names):
            error = unlike_names(list(chunk.columns), names)
            raise self.run.explain(Failure(error, self.namer.step.label, chunk.ids[0], self.namer.node_id))
        return chunk.holding({name: chunk.columns[name] for name in names})

    def _here(self, parts: Iterator[Chunk]) -> Any:
        for part in parts:
            outcome = self._run_here(part, 0)
            self.sizer.learn(part.rows, outcome)
            yield outcome

    def _run_here(self, chunk: Chunk, first_step: int) -> Outcome:
        if self.run.switch.off:
            raise StoppedError
        started = time.perf_counter()
        outcome = run_steps(self.stage.owed, chunk, self.run.task(self.pin), self.examples, first_step)
        self.run.meter.spent(time.perf_counter() - started)
        return outcome

    def _on_workers(self, parts: Iterator[Chunk]) -> Any:
        """Keeps a window of tasks running, and gives their outcomes in order."""
        width, start = starter(self.stage, self.run, self.pin)
        self.run.meter.counts.update({(debt.node_id, "workers"): width for debt in self.stage.owed})
        window: collections.deque[tuple[Any, Chunk]] = collections.deque()
        upstream_error: Exception | None = None

        def refill(size: int) -> None:
            nonlocal upstream_error
            try:
                for part in itertools.islice(parts, 0 if upstream_error else max(0, size - len(window))):
                    window.append((start(part), part))
            except Exception as error:  # it comes after the tasks that are under way
                upstream_error = error

        try:
            refill(width + 1)
            while window:
                outcome = self._finish(self._wait(*window[0]))
                size = self.sizer.learn(window.popleft()[1].rows, outcome)
                if not outcome.failure:
                    fitting = runs.tuning.window_bytes // max(size, 1)
                    refill(max(2, min(3 * width, max(width + 1, fitting // 8), fitting)))
                yield outcome
            if upstream_error:
                raise upstream_error
        finally:
            for future, _ in window:
                future.cancel()

    def _wait(self, future: Any, part: Chunk) -> Outcome:
        started = time.perf_counter()
        try:
            outcome: Outcome = future.result(self.run.timeout)
        except TimeoutError:
            if self.run.timeout is None or time.perf_counter() - started < self.run.timeout:
                raise
            raise TimeoutError(f"no result after {self.run.timeout} seconds {self._describe(part)}") from None
        except WorkerDiedError as error:
            raise WorkerError(f"{error}, {self._describe(part)}") from None
        except Exception as error:
            error.add_note(f"pipeflow: on a worker, {self._describe(part)}")
            raise
        self.run.meter.waited(self.lead.node_id, time.perf_counter() - started)
        for death in getattr(future, "deaths", ()):
            message = f"a worker process {death} {self._describe(part)}; it was replaced and the rows were run again"
            warnings.warn(message, PipeflowWarning, stacklevel=2)
        return outcome

    def _describe(self, part: Chunk) -> str:
        rows = ", ".join(self.run.locate(ids) for ids in part.ids[:8])
        return f"in {self.lead.step.label}, on {rows}" + (f" and {part.rows - 8} more" if part.rows > 8 else "")

    def _finish(self, outcome: Outcome) -> Outcome:
        """Runs the steps that a worker left, for want of the types of earlier rows."""
        for key, example in outcome.examples.items():
            self.examples.setdefault(key, example)
        if outcome.steps_done < len(self.stage.owed):
            rest = self._run_here(outcome.chunk, outcome.steps_done)
            self.run.meter.add(rest.counts)
            outcome.chunk, outcome.failure = rest.chunk, rest.failure or outcome.failure
        return outcome

    def _warn_of(self, skipped: list[Failure]) -> None:
        for failure in skipped:
            counts = self.run.meter.counts
            counts[failure.node_id, "skipped"] += 1
            total = int(counts[failure.node_id, "skipped"])
            if total <= 3 or str(total).rstrip("0") == "1":  # then at 10, 100, ...
                where, error = self.run.locate(failure.ids), failure.error
                message = f"{failure.label} skipped {where} ({total} so far): {type(error).__name__}: {error}"
                warnings.warn(message, PipeflowWarning, stacklevel=2)
