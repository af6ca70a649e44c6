"""Rows of an indexed source, as a user's own sampler or batch sampler chooses them."""

import contextlib
import itertools
import operator
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np

from pipeflow.columns.cells import is_tensor, snapshot
from pipeflow.columns.chunk import Chunk, Position
from pipeflow.columns.memory import Array
from pipeflow.columns.nested import map_leaves
from pipeflow.columns.originals import Originals
from pipeflow.ops.order.repeat import is_repeated
from pipeflow.ops.order.sample import row_numbers, with_new_draws
from pipeflow.ops.rows.nodes import name_of
from pipeflow.ops.sources import conventions
from pipeflow.ops.sources.conventions import SAMPLER_LINKS
from pipeflow.ops.sources.set_epoch import EpochSetter
from pipeflow.plan.protocol.context import Context, Purpose, RandomAccess
from pipeflow.plan.protocol.graph import Graph
from pipeflow.plan.protocol.node import Node, restored
from pipeflow.plan.protocol.request import Request
from pipeflow.plan.protocol.step import NO_COLUMNS
from pipeflow.randomness import generators
from pipeflow.randomness.generators import SideSequence

KEYS = "keys"  # the column in which keys that are not row numbers wait for their source
CONTAINERS = ("list", "tuple", "array", "tensor")  # a batch's label tells which of these its keys came in

_MOST_AT_ONCE = 4096
_MOST_READ_WHOLE = 2**22


class UserSample(Node):
    """With any iterable of keys or, if `batches`, of lists of them. It may be endless, so it is read lazily.

    It resumes by reading the sampler again from its start.
    """

    reads, keeps_rows = NO_COLUMNS, True

    class Checkpoint(NamedTuple):
        drawn: int = 0  # how many of the sampler's items the checksum covers
        checksum: int = 0
        generators: list[str] = []  # noqa: RUF012  # the states of the sampler's own, before it started

    def __init__(self, source: Node, sampler: Iterable[Any], batches: bool = False) -> None:
        self.what = "batch_sampler" if batches else "sampler"
        super().__init__("sample", source, **{self.what: name_of(sampler)})
        self.sampler, self.batches, self.users_objects = sampler, batches, (sampler,)
        self.shuffled, self.reshuffled = name_of(sampler) != "SequentialSampler", not _keeps_its_order(sampler)
        self.sharded = hasattr(getattr(sampler, "sampler", sampler), "num_replicas")
        self.split_by_rank = conventions.is_split_by_rank(sampler, SAMPLER_LINKS)
        self._set_epoch, self._one_shot_used = EpochSetter(sampler, SAMPLER_LINKS), False

    def ask(self, request: Request) -> Request:
        return super().ask(request)._replace(by_index=True)

    def length(self, context: Context) -> int | None:
        try:
            return len(self.sampler) if isinstance(self.sampler, Sized) else None
        except (TypeError, NotImplementedError):
            return None

    def calls_user(self) -> bool:
        return True

    def needs_calling_thread(self, graph: Graph) -> bool:
        """One of torch's own draws from the global generator only as it starts."""
        return not _is_torchs(_inside_batches(self.sampler)) or bool(self.generators()) or is_repeated(self, graph)

    def generators(self) -> Sequence[Any]:
        return conventions.held_generators(self.sampler)

    def open(self, context: Context, position: Position) -> Iterator[Chunk]:
        """The offset counts from the sampler's start. Nothing is given until the replay has passed its check."""
        checkpoint = restored(self.Checkpoint, position.checkpoint or ())
        access, held = context.input().access(), self.generators()
        for generator, state in zip(held, checkpoint.generators, strict=False):
            generators.load_text(generator, state)
        latest, rows = self.Checkpoint(0, 0, list(map(generators.as_text, held))), 0
        for block in self._blocks(context, access.size, held):
            (drawn, before, _), keys = latest, self._keys_in(block)
            latest = latest._replace(drawn=drawn + len(block), checksum=_checksum(keys, before))
            if drawn < checkpoint.drawn <= latest.drawn:
                saved_part = self._keys_in(block[: checkpoint.drawn - drawn])
                self._check_replay(_checksum(saved_part, before) == checkpoint.checksum)
            if latest.drawn >= max(checkpoint.drawn, position.offset + 1):
                chunk = self._chunk(block, keys, access, context.salt, rows).positioned(latest, drawn)
                yield chunk.slice(max(0, position.offset - drawn), len(chunk))
            rows += len(keys)
        self._check_replay(latest.drawn >= checkpoint.drawn)

    def _check_replay(self, same: bool) -> None:
        if not same:
            raise ValueError(
                f"the {self.what} gives other keys than when the state was saved, so resuming would repeat and lose "
                "rows; its keys must follow from its arguments, set_epoch and the generators of random, NumPy or torch"
            )

    def _blocks(self, context: Context, size: int, held: Sequence[Any]) -> Iterator[list[Any]]:
        """Lists of the sampler's items. The global generators follow the seed and epoch while it runs."""
        seeded = _globals_used_by(self.sampler) if context.request.graph.rules.seeds_samplers else []
        own_draws = SideSequence(seeded, context.seed(context.salt))
        only_looking = SideSequence(() if context.purpose is Purpose.PASS else held)
        items, count = self._items(context, size), 8 if self.batches else 64
        while True:
            block: list[Any] = []
            try:
                with own_draws, only_looking:
                    block.extend(itertools.islice(items, count))
            finally:  # the items before an error are delivered first
                if block:
                    yield block
            if len(block) < count:
                return
            own_draws = SideSequence(()) if _is_torchs(_inside_batches(self.sampler)) else own_draws
            count *= 4 if count * (len(block[0]) if self.batches else 1) < _MOST_AT_ONCE else 1

    def _items(self, context: Context, size: int) -> Iterator[Any]:
        """Copies, since a sampler may refill one list."""
        items: Iterable[Any] = map(_copy_of_batch if self.batches else snapshot, self.start(context, size))
        # Later, a background thread would share the global generators with the training step. Now that still waits.
        if context.request.background and (self.length(context) or np.inf) <= _MOST_READ_WHOLE:
            items = list(items)
        yield from items

    def start(self, context: Context, size: int) -> Iterator[Any]:
        if isinstance(self.sampler, Iterator) and conventions.is_spent_by_use(self.sampler):
            if context.purpose is not Purpose.PASS:
                self.sampler, draws = itertools.tee(self.sampler)
                return draws
            if self._one_shot_used:
                raise RuntimeError(f"the {self.what} is an iterator that an earlier pass used up; give a list instead")
            self._one_shot_used = True
        if hasattr(self.sampler, "dataset_size"):
            self.sampler.dataset_size = size
        self._set_epoch(context)
        return iter(self.sampler)

    def _keys_in(self, block: list[Any]) -> list[Any] | Array:
        """An array, if they are plain row numbers."""
        keys = list(itertools.chain.from_iterable(block)) if self.batches else block
        if operator.countOf(map(type, keys), int) == len(keys):
            with contextlib.suppress(OverflowError):
                numbers = np.fromiter(keys, np.int64, len(keys))
                return numbers if numbers.min() >= 0 else keys
        return keys

    def _chunk(self, block: list[Any], keys: Any, access: RandomAccess, salt: int, earlier_rows: int) -> Chunk:
        occurrences = np.arange(earlier_rows, earlier_rows + len(keys))
        if not self.input.takes_keys:
            chunk = access.at(row_numbers(keys, access.size, self.what), salt)
        elif isinstance(keys, np.ndarray):
            chunk = access.at(keys, salt)
        else:
            chunk = access.at(_numbers_for(keys, occurrences), salt).holding({KEYS: Originals.of(keys)})
        chunk = with_new_draws(chunk, occurrences)
        if not self.batches:
            return chunk
        return chunk.grouped(np.array(list(map(len, block))), np.array(list(map(_container_of, block))))


def _inside_batches(sampler: Any) -> Any:
    """What torch's own `BatchSampler` draws from."""
    return _inside_batches(sampler.sampler) if _is_torchs(sampler) and hasattr(sampler, "sampler") else sampler


def _is_torchs(sampler: Any) -> bool:
    return type(sampler).__module__.startswith("torch.utils.")


def _keeps_its_order(sampler: Any) -> bool:
    inner = _inside_batches(sampler)
    return isinstance(inner, list | tuple | range) or name_of(inner) == "SequentialSampler"


def _globals_used_by(sampler: Any) -> list[Any]:
    """torch's samplers use only torch's, and swapping the other two would take longer than a short epoch does."""
    all_of_them = generators.global_generators()
    return all_of_them[2:] if _is_torchs(_inside_batches(sampler)) else all_of_them


def _copy_of_batch(batch: Any) -> Any:
    copy = snapshot(batch) if type(batch) is not list and _container_of(batch) else list(batch)
    if not len(copy):
        raise ValueError("batch_sampler gave an empty batch")
    return copy


def _container_of(batch: Any) -> int:
    if type(batch) is list:
        return 0
    kinds = isinstance(batch, tuple), isinstance(batch, np.ndarray), is_tensor(batch)
    return 1 + kinds.index(True) if any(kinds) else 0


def _numbers_for(keys: list[Any], occurrences: Array) -> Array:
    """A row is known by its key if that is an integer, and else by its place in the sampler's order."""
    numbers = occurrences.copy()
    for place, key in enumerate(keys):
        if hasattr(key, "__index__") and not getattr(key, "ndim", 0):
            try:
                numbers[place] = operator.index(key)
            except (TypeError, OverflowError):
                continue
    return numbers


def _checksum(items: list[Any] | Array, before: int) -> int:
    """The same in every process: addresses are left out, and arrays are written in full."""
    if isinstance(items, np.ndarray):
        return zlib.crc32(items.data, before)
    first = items[0][0] if type(items[0]) is list and items[0] else items[0]
    text = repr(items if type(first) in (int, str) else map_leaves(_comparable, items))
    return zlib.crc32((re.sub(r" at 0x\w+", "", text) if "0x" in text else text).encode(errors="replace"), before)


def _comparable(leaf: Any) -> Any:
    if isinstance(leaf, set | frozenset):
        return sorted(map(repr, leaf))
    return leaf.tolist() if hasattr(leaf, "tolist") else leaf
