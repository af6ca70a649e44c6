"""What an operator may ask of the pass that it runs in. The runtime implements it."""

import abc
import enum
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from pipeflow.columns.chunk import START, Chunk, Position
from pipeflow.columns.memory import Array
from pipeflow.plan.protocol.placement import Workers
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.protocol.step import Columns, Step
from pipeflow.plan.protocol.task import Failure, Task

if TYPE_CHECKING:
    from pipeflow.plan.protocol.node import Node

T = TypeVar("T")
R = TypeVar("R")


class Purpose(enum.IntEnum):
    """Why a plan is run. Each may do less than the one before."""

    PASS = 0
    LOOK = 1  # no epoch or generator is used up, and no other rank takes part
    LEN = 2  # only lengths are asked for, and no user's function may run except to fill a cache
    REPR = 3  # nothing may be read


class RandomAccess(NamedTuple):
    size: int
    at: Callable[[Array, int], Chunk]  # from element numbers and a salt


class Context(abc.ABC):
    """One operator in one pass."""

    request: Request  # what is asked of the operator; `by_index` tells whether it runs by `access`
    columns: Columns  # for a source: those that it should read
    node_id: int
    salt: int  # tells apart epochs, and the occurrences of a node within one
    as_rank: int | None  # lengths are for the first rank (0) or the last (-1), and not for this one
    epoch: int
    epoch_is_given: bool  # by `set_epoch`, and not by counting passes
    purpose: Purpose

    @abc.abstractmethod
    def input(self, number: int = 0, *, salt: int | None = None, as_rank: int | None = None) -> "Context":
        """The context of an input. With a `salt`, that gets another order and other draws."""

    @abc.abstractmethod
    def open(self, position: Position = START) -> Iterator[Chunk]:
        """The operator's chunks from a position on, with the values that the next one `reads`. None is empty."""

    @abc.abstractmethod
    def access(self) -> RandomAccess:
        """The operator's elements by number."""

    @abc.abstractmethod
    def length(self) -> int | None:
        """The number of the operator's elements, if that is known."""

    @abc.abstractmethod
    def surely_endless(self) -> bool: ...

    @abc.abstractmethod
    def seed(self, salt: int, node: "Node | None" = None) -> int:
        """A seed for this node, or for another, that follows from the seed of the pass."""

    @abc.abstractmethod
    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """A value that lasts for the pass."""

    @abc.abstractmethod
    def task(self, label: str) -> Task:
        """For an operator that calls a user's code itself."""

    @abc.abstractmethod
    def explain(self, failure: Failure) -> BaseException:
        """The failure's error, with a note that names its step and row."""

    @abc.abstractmethod
    def warn_of_skipped(self, task: Task) -> None:
        """Reports, once, the rows that such a task has skipped."""

    @abc.abstractmethod
    def side_pass(self, node: "Node", frozen: str, column: str | None = None) -> AbstractContextManager["Context"]:
        """A pass that is the same in every epoch, for one column or all. In it, `pf.rng()` raises `frozen`."""

    @abc.abstractmethod
    def calls_user(self) -> bool:
        """Whether the pass runs a user's function."""

    @abc.abstractmethod
    def inner_pass(self, node: "Node", seed: int, position: Position) -> Iterator[Chunk]:
        """A pass over a dataset that a user's function made."""

    @abc.abstractmethod
    def owning(self, items: Iterator[T]) -> Iterator[T]:
        """Has a generator closed when the pass ends."""

    @abc.abstractmethod
    def in_background(self, chunks: Iterator[Chunk], size: int) -> Iterator[Chunk]:
        """The same chunks, made `size` elements ahead on a thread of their own."""

    @abc.abstractmethod
    def on_each_worker(self, step: Step, inputs: Sequence[Iterator[Chunk]]) -> list[Iterator[Chunk]]:
        """For a step that keeps something in its process: the results for each input, from the worker of its number."""

    @abc.abstractmethod
    def read_ahead(self, readers: Iterable[Iterator[Chunk]], workers: Workers | None, sharers: int) -> Iterator[Chunk]:
        """The chunks of one reader after another, read ahead on threads that `sharers` such calls share."""

    @abc.abstractmethod
    def map(self, function: Callable[[T], R], items: Sequence[T], workers: Workers | None) -> list[R]:
        """`function` of each item, on threads."""
