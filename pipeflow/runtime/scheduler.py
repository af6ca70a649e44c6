"""Running one stage over a stream of chunks: keeping its workers busy, and reporting what went wrong."""

import itertools
import time
import warnings
from collections.abc import Generator, Iterator

from pipeflow.columns.chunk import Chunk
from pipeflow.columns.history import TypeHistory, Types
from pipeflow.columns.rows import check_same_names
from pipeflow.errors import PipeflowWarning, WorkerError
from pipeflow.ops.rows.on_device import Move
from pipeflow.plan.physical import Stage, leaves
from pipeflow.plan.protocol import tuning
from pipeflow.plan.protocol.placement import Place
from pipeflow.plan.protocol.task import Failure, Task
from pipeflow.runtime.execute import Outcome, run_steps
from pipeflow.runtime.executors import Executor, executor_for
from pipeflow.runtime.run import Run
from pipeflow.runtime.sizing import Sizer, bytes_read_per_row
from pipeflow.runtime.window import Window, is_whole
from pipeflow.runtime.workers.processes import WorkerDiedError

_LARGE_BATCH = 2**21  # bytes from which even a plain gather is worth a thread

Results = Generator[tuple[Chunk, Outcome], None, None]  # each task's input, and what came of it


class StageRunner:
    def __init__(self, stage: Stage, run: Run, types: Types, executor: Executor | None = None) -> None:
        self.stage, self.run, self.types = stage, run, types
        self.steps = list(leaves(stage.steps))
        self.sizer = Sizer(stage, run.plan)
        delivers = stage is run.plan.last_stage or any(isinstance(own.step, Move) for own in self.steps)
        self.pin, self.stacks = run.pin and delivers, any(own.step.stacks for own in self.steps)
        self.namer = next((planned for planned in stage.steps if planned.step.names_columns), None)
        self.lead = next((planned for planned in self.steps if planned.place == stage.place), self.steps[0])
        self.executor, self.device = executor, run.device if any(own.step.device for own in self.steps) else None

    def run_on(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        parts = self.sizer.cut(chunks)
        if (first := next(parts, None)) is None:
            return
        if self.stage.on_workers or self._gathers_large_batches(first):
            self.executor = self.executor or executor_for(self.stage, self.run)
        parts = itertools.chain([first], parts)
        del first
        yield from self._finished(parts)

    def _gathers_large_batches(self, part: Chunk) -> bool:
        reads = self.stage.place is Place.MAIN_PROCESS
        return reads and bytes_read_per_row(self.stage.steps, part) * part.rows / len(part) >= _LARGE_BATCH

    def _finished(self, parts: Iterator[Chunk]) -> Iterator[Chunk]:
        results = self._results(parts)
        try:
            for part, outcome in results:
                if outcome.chunk is None:
                    yield from self._finished(self.sizer.cut_smaller(part))
                elif not outcome.task.history.missed.isdisjoint(self.types):  # an earlier task has found the type since
                    yield from self._finished(iter([part]))
                else:
                    yield from self._accepted(part, outcome.chunk, outcome.task)
        finally:
            results.close()

    def _accepted(self, part: Chunk, chunk: Chunk, task: Task) -> Iterator[Chunk]:
        self.run.meter.add(task.counts)
        self.run.warn_of(task.skipped)
        if task.history.learned:
            self.types = {**task.history.learned, **self.types}
        if len(chunk):
            position = part.position
            if self.types:
                position = position._replace(types={**position.types, **self.types} if position.types else self.types)
            yield self._named_alike(chunk).at(position, chunk.stride)
        if task.failure:
            raise self.run.explain(task.failure)

    def _named_alike(self, chunk: Chunk) -> Chunk:
        """Where users' rows name the columns, every chunk gets the names of the first, in their order."""
        if self.namer is None:
            return chunk
        names = self.run.once((self.namer.key, "names"), lambda: list(chunk.columns))
        try:
            check_same_names(chunk.columns, names)
        except ValueError as error:
            raise self.run.explain(Failure(error, self.namer.step.label, chunk.ids[0], self.namer.node_id)) from None
        return chunk.holding({name: chunk.columns[name] for name in names})

    def _task(self, part: Chunk) -> Task:
        task = self.run.task(self.pin)
        task.device = self.device
        task.stacks, task.history = self.stacks, TypeHistory(self.types)
        task.limit_bytes = tuning.current.task_limit_bytes if len(part) > 1 else None
        return task

    def _results(self, parts: Iterator[Chunk]) -> Results:
        return self._here(parts) if self.executor is None else self._on_workers(parts, self.executor)

    def _here(self, parts: Iterator[Chunk]) -> Results:
        for part in parts:
            task, started = self._task(part), time.perf_counter()
            task.stop_if_cancelled()
            outcome = run_steps(self.stage.steps, part, task)
            self.run.meter.spent(time.perf_counter() - started)
            self.sizer.learn(part.rows, outcome)
            yield part, outcome

    def _on_workers(self, parts: Iterator[Chunk], executor: Executor) -> Results:
        """Keeps a window of tasks running, and gives their outcomes in order."""
        window = Window(parts, executor, self.sizer, self._task)
        try:
            window.fill()
            while window.entries:
                outcome, part = self._wait(window), window.entries.popleft().part
                if is_whole(outcome):
                    window.fill()
                self.run.meter.counts.update({(own.node_id, "workers"): executor.width() for own in self.steps})
                yield part, outcome
                window.fill(1)
            if window.upstream_error:
                raise window.upstream_error
        finally:
            window.cancel()

    def _wait(self, window: Window) -> Outcome:
        """The time of earlier steps, which the window may run meanwhile, is theirs."""
        future, part, meter = window.entries[0].future, window.entries[0].part, self.run.meter
        started, booked = time.perf_counter(), meter.booked()
        try:
            outcome = window.wait_for_oldest(self.run.timeout)
        except TimeoutError:
            if self.run.timeout is None or time.perf_counter() - started < self.run.timeout:
                raise
            raise TimeoutError(f"no result after {self.run.timeout} seconds {self._describe(part)}") from None
        except WorkerDiedError as error:
            raise WorkerError(f"{error}, {self._describe(part)}") from None
        except Exception as error:
            error.add_note(f"pipeflow: on a worker, {self._describe(part)}")
            raise
        meter.waited(self.lead.node_id, time.perf_counter() - started - (meter.booked() - booked))
        for death in getattr(future, "deaths", ()):
            message = f"a worker process {death} {self._describe(part)}; it was replaced and the rows were run again"
            warnings.warn(message, PipeflowWarning, stacklevel=2)
        return outcome

    def _describe(self, part: Chunk) -> str:
        rows = ", ".join(self.run.locate(ids) for ids in part.ids[:8])
        return f"in {self.lead.step.label}, on {rows}" + (f" and {part.rows - 8} more" if part.rows > 8 else "")
