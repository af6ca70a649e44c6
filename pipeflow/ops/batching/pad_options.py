"""The options of `padded_batch` and `bucket_by_length`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from pipeflow import checks

PadInfo = Mapping[str, tuple[Sequence[int | None] | None, Any]]


class PaddingOptions(TypedDict, total=False):
    """The fields of `Padding`, for type checkers."""

    pad_side: Literal["right", "left"]
    columns: checks.Names | None
    axis: int
    max_length: int | None
    truncate: Literal["right", "left"] | None
    pad_to_multiple_of: int | None
    lengths: bool | Mapping[str, str]
    masks: bool | Mapping[str, str]
    time_major: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class Padding:
    pad_side: Literal["right", "left"] = "right"
    columns: checks.Names | None = None
    axis: int = 0
    max_length: int | None = None
    truncate: Literal["right", "left"] | None = None
    pad_to_multiple_of: int | None = None
    lengths: bool | Mapping[str, str] = False
    masks: bool | Mapping[str, str] = False
    time_major: bool = False

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value != getattr(Padding, name)}


def parse_pad_info(pad_info: PadInfo | None) -> dict[str, tuple[tuple[int | None, ...] | None, Any]]:
    if pad_info is not None and not isinstance(pad_info, Mapping):
        raise TypeError(f"pad_info must be a dict such as {{'ids': ([128], 0)}}, not {pad_info!r}")
    return {
        name: _shape_and_value(name, (None, None) if own is None else own) for name, own in (pad_info or {}).items()
    }


def _shape_and_value(name: str, entry: Any) -> tuple[tuple[int | None, ...] | None, Any]:
    match entry:
        case [None | [*_] as shape, value]:
            what = f"each size in pad_info[{name!r}]"
            return tuple(
                checks.optional_integer(what, None if size == -1 else size) for size in shape or ()
            ) or None, value
    raise TypeError(f"pad_info[{name!r}] must be (shape, value), such as ([128], 0) or (None, -1): {entry!r}")


def new_names(option: str, value: Any) -> bool | dict[str, str]:
    if not isinstance(value, Mapping):
        return checks.flag(option, value)
    checks.names(option, list(value.values()))
    return dict(value)
