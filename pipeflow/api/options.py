"""The keywords of the iterators."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypedDict

from pipeflow import checks
from pipeflow.columns.base import OutputFormat
from pipeflow.runtime import device as devices


class IteratorOptions(TypedDict, total=False):
    """The keywords of `create_dict_iterator`, for the methods that pass them on."""

    device: Any
    pin_memory: bool
    seed: int | None
    timeout: float | None
    worker_init_fn: Callable[[int], Any] | None
    executor: Any
    progress: bool
    do_copy: bool


@dataclasses.dataclass
class Options:
    output_numpy: bool = False
    device: Any = None
    pin_memory: bool | None = None  # None leaves it to the device, or to a DataLoader that the chain starts from
    seed: int | None = None
    timeout: float | None = None
    worker_init_fn: Callable[[int], Any] | None = None
    executor: Any = None
    progress: bool = False
    do_copy: bool = False

    def __post_init__(self) -> None:
        for name in ("output_numpy", "pin_memory", "progress"):
            checks.flag(name, getattr(self, name) or False)
        if self.executor is not None and not hasattr(self.executor, "submit"):
            raise TypeError(f"executor must be a Dask Client or a concurrent.futures.Executor, not {self.executor!r}")
        if self.worker_init_fn is not None:
            checks.function("worker_init_fn", self.worker_init_fn)
        self.seed = checks.optional_integer("seed", self.seed, 0)
        self.timeout = None if self.timeout is None else checks.number("timeout", self.timeout) or None
        self._choose_device()

    def _choose_device(self) -> None:
        if self.output_numpy and (self.device is not None or self.pin_memory):
            raise ValueError("device and pin_memory are for tensors, so they cannot be combined with output_numpy")
        self.device = None if self.device is None else devices.parse_device(self.device)
        if self.pin_memory or getattr(self.device, "type", None) == "cuda":
            self.pin_memory = devices.can_pin()

    def on(self, device: Any) -> "Options":
        """For a chain that has moved its batches there."""
        if self.output_numpy or (
            self.device is not None and devices.with_index(self.device) != devices.with_index(device)
        ):
            raise ValueError(
                f"to() has put the batches on {device}, so give the iterator no other device or output_numpy"
            )
        return dataclasses.replace(self, device=device)

    def with_defaults(self, defaults: Mapping[str, Any]) -> "Options":
        pins = defaults.get("pin_memory") if self.pin_memory is None and not self.output_numpy else self.pin_memory
        return dataclasses.replace(self, pin_memory=pins, timeout=self.timeout or defaults.get("timeout"))

    @property
    def form(self) -> OutputFormat:
        return (
            OutputFormat.NUMPY if self.output_numpy else OutputFormat.PINNED if self.pin_memory else OutputFormat.TORCH
        )
