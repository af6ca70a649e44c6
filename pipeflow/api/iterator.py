"""The iterator that training loops use."""

import operator
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any, Generic, Self, TypeVar

from pipeflow import checks
from pipeflow.api.delivery import Delivery
from pipeflow.api.epochs import Passes, required_length
from pipeflow.api.options import Options
from pipeflow.columns.chunk import START, Position
from pipeflow.ops.ranks import data_parallel
from pipeflow.plan import state as states
from pipeflow.plan.protocol.graph import Graph
from pipeflow.plan.protocol.node import Node
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.protocol.step import NO_COLUMNS
from pipeflow.runtime import on_delivery, output
from pipeflow.runtime.meter import Meter
from pipeflow.runtime.output import OutputBuffer
from pipeflow.runtime.stats import Clock, Stats, summarise

T = TypeVar("T")


class DatasetIterator(Generic[T]):
    """What `create_dict_iterator` and `create_tuple_iterator` return. Each `for` loop over it is one epoch.

    >>> with pf.RangeDataset(4).batch(2).create_dict_iterator(num_epochs=2) as batches:
    ...     [[batch["index"].tolist() for batch in batches] for _ in range(3)]
    [[[0, 1], [2, 3]], [[0, 1], [2, 3]], []]
    """

    def __init__(
        self,
        node: Node,
        passes: Passes,
        unpack: output.Unpack,
        num_epochs: int,
        options: Options,
        for_trainer: bool = False,
    ) -> None:
        if checks.integer("num_epochs", num_epochs, -1) == 0:
            raise ValueError("num_epochs must be at least 1, or -1 for no limit")
        self._passes, self._num_epochs, self._for_trainer = passes, num_epochs, for_trainer
        self._graph = self._usual_graph = passes.graph(node)  # they differ while an old state finishes its epoch
        self._unpack = unpack
        self._defaults = next((own.iterator_defaults for own in self._graph.nodes if own.iterator_defaults), {})
        options = options.with_defaults(self._defaults) if self._defaults else options
        self._options = options if node.device is None else options.on(node.device)
        self._seed, self._loops_done, self._closed = options.seed, 0, False
        self._meter, self._clock, self._busy = Meter(), Clock(), threading.Lock()
        self._epoch: int | None = None  # the one under way, or chosen to be next
        self._claimed, self._position, self._process = False, START, os.getpid()
        self._given_epoch: int | None = None
        self._must_know_last = False  # `_is_last` will be called
        self._buffers: Iterator[OutputBuffer] | None = None
        self._stop: Callable[[], Any] = lambda: None
        self._clear_buffer()

    def _clear_buffer(self) -> None:
        self._stride = self._buffer_size = 0
        self._ahead: Future[OutputBuffer | None] | None = None
        self._undelivered: Iterator[T] = iter(())
        self._ready: Iterator[T] = self._undelivered

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        try:
            for item in self._ready:
                return item
        except BaseException:
            self._pause(batches_back=1)
            raise
        if self._buffers is not None and self._process != os.getpid():
            raise RuntimeError("this iterator was under way before a fork; make a new one in the child process")
        if not self._busy.acquire(blocking=False):
            raise RuntimeError("another thread is waiting in this iterator; give each its own, or guard it with a lock")
        try:
            return self._next_from_new_buffer()
        finally:
            self._busy.release()

    def _next_from_new_buffer(self) -> T:
        while True:
            try:
                for item in self._ready:  # another thread may have just filled it
                    return item
            except BaseException:
                self._pause(batches_back=1)
                raise
            self._fill_buffer()

    def _fill_buffer(self) -> None:
        if self._closed or self._loops_done == self._num_epochs:
            raise StopIteration
        self._clock.start()
        try:
            ahead, self._ahead = self._ahead, None
            buffer = next(self._buffers or self._start(), None) if ahead is None else ahead.result()
        except BaseException:
            self._pause()  # the next call tries again from the last batch delivered, so that no row is lost
            raise
        finally:
            self._clock.stop(ended=False)
        if buffer is None:
            self._go_to(None, START, self._usual_graph)
            self._loops_done += 1
            raise StopIteration
        self._position, self._stride = buffer.position, buffer.stride
        self._buffer_size, self._undelivered = len(buffer.items), iter(buffer.items)
        self._ready = map(buffer.finish, self._undelivered) if buffer.finish else self._undelivered

    def _start(self) -> Iterator[OutputBuffer]:
        retrying = self._claimed
        if self._epoch is None or not self._claimed:
            self._epoch, self._claimed = self._passes.claim(self._epoch), True
        may_defer = self._options.device is None
        source = on_delivery.source_in(self._graph, self._must_know_last) if may_defer else None
        plan, self._process = self._passes.plan(self._request(source is not None)), os.getpid()
        delivery = Delivery(plan, self._own_seed(), self._options, self._unpack, self._for_trainer)
        early = self._passes.started_early.take((delivery, self._epoch, self._position))
        run = early[0] if early else delivery.new_run(self._epoch, self._meter, self._epoch == self._given_epoch)
        self._stop = weakref.finalize(self, run.close)
        if early:
            run.meter.add(self._meter.counts)
            self._meter = run.meter
        if source is not None:
            buffers = delivery.made_on_delivery(run, self._position, source, self._clock)
        else:
            buffers = early[1] if early else delivery.buffers(run, self._position)
            buffers = delivery.run_ahead(
                buffers, run, self._clock, self._passes.started_early, self._expects_another_pass()
            )
        self._buffers = delivery.finished(buffers, run, self._position, retrying)
        return self._buffers

    def _expects_another_pass(self) -> bool:
        """An iterator for a single pass is made anew for each."""
        return self._graph is self._usual_graph and not 1 < self._num_epochs == self._loops_done + 1

    def _own_seed(self) -> int:
        if self._seed is not None:
            return self._seed
        shared = self._graph.root.sharded or (self._for_trainer and data_parallel.world_size() > 1)
        return self._passes.seed(shared, self._defaults.get("seed"))

    def _request(self, made_on_delivery: bool = False) -> Request:
        request = Request(self._graph, equal_steps=self._for_trainer, on_delivery=made_on_delivery)
        return request._replace(originals=True, columns=NO_COLUMNS) if self._unpack is output.originals else request

    def _is_last(self) -> bool:
        """Whether the batch just delivered ends the epoch. It may fetch the next buffer to find out."""
        if self._buffers is None or operator.length_hint(self._undelivered):
            return self._buffers is None
        if self._ahead is None:
            self._ahead = Future()
            try:
                self._ahead.set_result(next(self._buffers, None))
            except BaseException as error:  # it is raised where that batch is asked for
                self._ahead.set_exception(error)
        return self._ahead.exception() is None and self._ahead.result() is None

    def _delivered(self, batches_back: int = 0) -> Position:
        delivered = self._buffer_size - operator.length_hint(self._undelivered) - batches_back
        return self._position._replace(offset=self._position.offset + delivered * self._stride)

    def _pause(self, batches_back: int = 0) -> None:
        self._position, self._buffers = self._delivered(batches_back), None
        self._clear_buffer()
        self._clock.stop(ended=True)
        self._stop()

    def _go_to(self, epoch: int | None, position: Position, graph: Graph) -> None:
        self._pause()
        self._epoch, self._claimed, self._position, self._graph = epoch, False, position, graph

    def set_epoch(self, epoch: int) -> None:
        """Start this epoch afresh at the next `next()`.

        >>> rows = pf.RangeDataset(50).shuffle().batch(50).create_dict_iterator()
        >>> first = next(rows)["index"]
        >>> rows.set_epoch(0)
        >>> bool((next(rows)["index"] == first).all())
        True
        """
        self._given_epoch = checks.integer("epoch", epoch, 0)
        self._go_to(self._given_epoch, START, self._usual_graph)

    def state_dict(self) -> dict[str, Any]:
        """A small JSON object that marks the last batch delivered.

        >>> data = pf.RangeDataset(6).batch(2)
        >>> batches = data.create_dict_iterator()
        >>> _ = next(batches)
        >>> resumed = data.create_dict_iterator()
        >>> resumed.load_state_dict(batches.state_dict())
        >>> [batch["index"].tolist() for batch in resumed]
        [[2, 3], [4, 5]]
        """
        return self._state(0)

    def _state(self, batches_back: int) -> dict[str, Any]:
        """It can go back by one batch, since the last one delivered is always from the buffer in hand."""
        epoch = self._passes.next_epoch if self._epoch is None else self._epoch
        position = self._delivered(batches_back)
        return states.encode(states.State(self._own_seed(), epoch, position, self._loops_done, self._graph))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a state, with its seed and epoch. The graph must be the same; its workers need not be.

        >>> batches = pf.RangeDataset(6).batch(2).create_dict_iterator()
        >>> batches.load_state_dict(batches.state_dict())
        """
        loaded = states.decode(state, self._graph.root)
        seed, epoch, position, loops_done, graph, _ = loaded
        self._go_to(epoch, position, graph)
        states.load_generators(loaded)
        self._passes.adopt(seed, epoch)
        self._seed, self._closed = seed, False
        if self._num_epochs > 1:  # an iterator for a single pass is made anew for each
            self._loops_done = min(loops_done, self._num_epochs)

    def stats(self) -> Stats:
        """Print where the time went, step by step, and return the figures.

        >>> batches = pf.RangeDataset(100).batch(10).create_dict_iterator()
        >>> _ = list(batches)
        >>> figures = batches.stats()  # doctest: +ELLIPSIS
        step...
        >>> figures.steps[0].rows
        100
        """
        stats = summarise(self._passes.plan(self._request()), self._meter, self._clock)
        print(stats)
        return stats

    def __len__(self) -> int:
        return required_length(self._passes, self._graph.root, self._for_trainer)

    def __bool__(self) -> bool:
        return True

    def close(self) -> None:
        """Stop all work. Later loops are empty, and `state_dict` and `stats` still answer.

        >>> batches = pf.RangeDataset(6).create_dict_iterator()
        >>> batches.close()
        >>> list(batches)
        []
        """
        self._pause()
        self._closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
