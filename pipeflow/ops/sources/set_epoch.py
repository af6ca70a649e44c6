"""Calling `set_epoch` on a user's dataset or sampler, unless the user does."""

import dataclasses
import dis
import functools
import types
import weakref
from collections.abc import Sequence
from typing import Any

from pipeflow.ops.sources.conventions import attributes_of, wrapped
from pipeflow.plan.protocol.context import Context


@dataclasses.dataclass
class _EpochRecord:
    seen: Any  # what the object's `set_epoch` had stored when pipeflow last looked
    set_by_user: bool


_epoch_records: dict[int, _EpochRecord] = {}  # by the id of an object, since several chains may share it


def _stored_epoch(target: Any) -> list[Any]:
    """Its `epoch`, or else the plain values of the attributes that only its `set_epoch` changes."""
    if isinstance(epoch := getattr(target, "epoch", None), int):
        return [epoch]
    methods = {name: own for kind in reversed(type(target).__mro__) for name, own in vars(kind).items()}
    by_others = (_attributes_set_by(own) for name, own in methods.items() if name not in ("__init__", "set_epoch"))
    names = sorted(_attributes_set_by(methods["set_epoch"]).difference(*by_others))
    return [value for value in map(attributes_of(target).get, names) if isinstance(value, int | float | str | tuple)]


def _attributes_set_by(method: Any) -> frozenset[str]:
    return _attributes_stored_in(method.__code__) if isinstance(method, types.FunctionType) else frozenset()


@functools.lru_cache(maxsize=1024)
def _attributes_stored_in(code: types.CodeType) -> frozenset[str]:
    return frozenset(step.argval for step in dis.get_instructions(code) if step.opname == "STORE_ATTR")


def _record_of(target: Any) -> _EpochRecord:
    if id(target) not in _epoch_records:
        epoch = getattr(target, "epoch", None)
        record = _EpochRecord(_stored_epoch(target), isinstance(epoch, int) and epoch > 1)  # some start at 1
        try:
            weakref.finalize(target, _epoch_records.pop, id(target), None)
        except TypeError:  # it takes no weak reference
            return record
        _epoch_records[id(target)] = record
    return _epoch_records[id(target)]


class EpochSetter:
    """Calls `set_epoch` before each pass, until the user is seen to call it. Then the epoch is theirs to choose."""

    def __init__(self, value: Any, links: Sequence[str]) -> None:
        self._value, self._links = value, links
        for target in self._targets():
            _record_of(target)

    def _targets(self) -> list[Any]:
        return [own for own in wrapped(self._value, self._links, "set_epoch") if hasattr(type(own), "set_epoch")]

    def __call__(self, context: Context) -> None:
        for target in self._targets():
            record = _record_of(target)
            record.set_by_user = (
                record.set_by_user or _stored_epoch(target) != record.seen
            ) and not context.epoch_is_given
            if not record.set_by_user:
                target.set_epoch(context.epoch)
            record.seen = _stored_epoch(target)
