"""The stages between a plan's chunks and the batches that one iterator hands out."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from pipeflow.api.options import Options
from pipeflow.columns.chunk import START, Chunk, Position
from pipeflow.plan.physical import Plan
from pipeflow.plan.protocol.node import Node
from pipeflow.runtime import ahead, on_delivery, output, ranks
from pipeflow.runtime import device as devices
from pipeflow.runtime.meter import Meter
from pipeflow.runtime.operators import context_of
from pipeflow.runtime.output import OutputBuffer
from pipeflow.runtime.run import Run
from pipeflow.runtime.stats import Clock

Buffers = Iterator[OutputBuffer]


class Delivery(NamedTuple):
    """Two that are equal give the same batches for the same epoch."""

    plan: Plan
    seed: int
    options: Options
    unpack: output.Unpack
    for_trainer: bool

    def new_run(self, epoch: int, meter: Meter, epoch_is_given: bool) -> Run:
        options = self.options
        run = Run(self.plan, self.seed, epoch, pin=bool(options.pin_memory), epoch_is_given=epoch_is_given, meter=meter)
        run.timeout, run.worker_init_fn, run.executor = options.timeout, options.worker_init_fn, options.executor
        run.device = None if options.device is None else devices.with_index(options.device)
        return run

    def _chunks(self, run: Run, position: Position) -> Iterator[Chunk]:
        if self.for_trainer:
            ranks.check_equal_steps(run)
        return ranks.in_step_with_others(context_of(run).open(position), self.plan.graph)

    def buffers(self, run: Run, position: Position) -> Buffers:
        chunks = output.with_types(self._chunks(run, position), position.types or {})
        return output.in_buffers(chunks, self.unpack, self.options.form)

    def made_on_delivery(self, run: Run, position: Position, source: Node, clock: Clock) -> Buffers:
        shape = output.for_each(self.unpack, self.options.form)
        return on_delivery.buffers_of(self._chunks(run, position), source, run, clock, shape)

    def run_ahead(
        self, buffers: Buffers, run: Run, clock: Clock, shared: ahead.NextEpoch, another_follows: bool
    ) -> Buffers:
        if self.plan.needs_calling_thread or ranks.counts_steps_with_others(self.plan.graph):
            return buffers
        at_end = functools.partial(self._start_next, run, shared) if another_follows else lambda: None
        return run.owning(ahead.ahead_of_a_slow_loop(buffers, run, clock, shared, at_end))

    def _start_next(self, ending: Run, shared: ahead.NextEpoch) -> None:
        if self.options.worker_init_fn is None and (versions := ahead.versions_for_early_start(self.plan)):
            run = self.new_run(ending.epoch + 1, Meter(), False)
            run.device = ending.device  # this thread has not chosen a GPU
            shared.prepare((self, run.epoch, START), run, self.buffers(run, START), versions)

    def finished(self, buffers: Buffers, run: Run, position: Position, retrying: bool) -> Buffers:
        buffers = buffers if retrying else ranks.compared_with_others(buffers, run, position == START)
        buffers = devices.placed(buffers, run.device, bool(self.options.pin_memory))
        if self.options.progress:
            buffers = output.with_bar(buffers, run.epoch, context_of(run).length() if position == START else None)
        return run.owning(buffers)
