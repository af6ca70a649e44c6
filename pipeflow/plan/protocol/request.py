"""What the later part of a chain asks of a node."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from pipeflow.plan.protocol.graph import Graph
from pipeflow.plan.protocol.step import NO_COLUMNS, Columns

if TYPE_CHECKING:
    from pipeflow.plan.protocol.node import Node


class Request(NamedTuple):
    """Resolving passes it from the end of a chain to the sources, and each node changes what it must."""

    # These hold for all earlier nodes, unless one changes them.
    graph: Graph
    by_index: bool = False  # elements are fetched by number
    endless: bool = False  # they are repeated for ever
    equal_steps: bool = False  # each is one step of a training loop, on every rank
    rearranged: bool = False  # some are dropped, reordered or split, so batches should be collated only afterwards
    numbers_only: bool = False  # a buffer holds very many, so no values should be read before it
    background: bool = False  # the thread of a `prefetch` asks, and not the calling thread
    on_delivery: bool = False  # the source gives only keys or numbers, and the iterator makes each batch from those
    originals: bool = False  # the objects that Python sources returned are wanted, in `Chunk.originals`
    checks: tuple[Callable[["Node"], None], ...] = ()  # each raises for a dataset inside `flat_map` that it cannot take

    # These reach past an operator only if it passes them on.
    needs: Columns = None  # the columns whose values the next operator must see
    needs_batches: bool = False  # it must see how many rows each batch has
    keeps_groups: bool = False  # it needs the values of the rows, but not that their batches are collated
    eager: bool = False  # it would have all earlier steps run, wherever that changes no result
    columns: Columns = None  # the columns that anything later uses
    weighed: bool = False  # a later buffer counts the bytes of all columns, used or not
    recounted: bool = False  # the next operator counts the elements that filters leave
    shuffle: Any = None  # the `Shuffle` for which a file source should interleave its fragments
    shard: Any = None  # the `Shard` for which it should deal them
    batch_size: int = 1  # chunks of whole batches need no joining
    stacks: bool = False  # the rows are about to be stacked into those batches

    def anew(self, **changes: Any) -> "Request":
        """With only the fields that hold for all earlier nodes, and these."""
        lasting: tuple[Any, ...] = self[:_LASTING]
        return Request(*lasting)._replace(**changes)

    def passed_on(self, **changes: Any) -> "Request":
        """For an operator that leaves the order of a file stream as it is, and reads no values."""
        return self._replace(needs=NO_COLUMNS, needs_batches=False, keeps_groups=False, eager=False)._replace(**changes)

    def checking(self, check: Callable[["Node"], None]) -> "Request":
        return self if check in self.checks else self._replace(checks=(*self.checks, check))

    def unbatched(self) -> "Request":
        """For a node at which earlier steps run, so that their inputs need never be held a batch at a time."""
        return self._replace(batch_size=1, stacks=False)

    @property
    def columns_to_read(self) -> Columns:
        return None if self.weighed else self.columns

    @property
    def only_originals(self) -> bool:
        """Whether a Python source may leave its rows whole, since nothing reads or weighs a column."""
        return self.originals and self.columns == NO_COLUMNS and self.graph.rules.weighs_whole_rows


_LASTING = Request._fields.index("needs")
