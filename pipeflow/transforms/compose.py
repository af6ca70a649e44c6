"""Transforms made of other transforms and callables."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pipeflow import checks
from pipeflow.columns.base import Column, OutputFormat
from pipeflow.columns.build import from_cells, interleaved
from pipeflow.columns.memory import Array
from pipeflow.randomness.draws import Draws
from pipeflow.transforms.base import Transform, flatten

Operations = Sequence[Callable[..., Any]]


class _Container(Transform):
    def __init__(self, transforms: Operations) -> None:
        if not isinstance(transforms, list | tuple) or not transforms:
            raise TypeError(f"transforms must be a list of callables, not {transforms!r}")
        self.transforms = [checks.function("each of transforms", item) for item in transforms]
        built_in = [item for item in self.transforms if isinstance(item, Transform)]
        self.calls_user = len(built_in) < len(transforms) or any(item.calls_user for item in built_in)
        self.random = self.random or any(item.random for item in built_in)
        self.heavy, self.expands = any(item.heavy for item in built_in), True
        self.whole_batches = any(item.whole_batches for item in built_in)


def _run(operations: Operations, columns: list[Column], draws: Draws) -> list[Column]:
    for operation in operations:
        if isinstance(operation, Transform):
            columns = operation.apply(columns, draws.fork())
            continue
        cells = zip(*(column.copy().cells(OutputFormat.FUNCTION) for column in columns), strict=True)
        results = [result if type(result) is tuple else (result,) for result in draws.call_each(operation, cells)]
        columns = [from_cells(field) for field in zip(*results, strict=True)]
    return columns


def _by_choice(choices: Array, branches: Sequence[Operations], columns: list[Column], draws: Draws) -> list[Column]:
    parts, chosen = [], []
    for number, operations in enumerate(branches):
        rows = np.flatnonzero(choices == number)
        own = draws.fork(rows)  # also for no rows, so that the later branches' draws stay the same
        if len(rows):
            parts.append(_run(operations, [column.take(rows) for column in columns], own))
            chosen.append(rows)
    return [interleaved(pieces, chosen) for pieces in zip(*parts, strict=True)]


class Compose(_Container):
    """Several transforms or callables, one after another.

    >>> transforms.Compose([lambda label: label + 1, transforms.OneHot(3)])(1)
    array([0, 0, 1])
    """

    def parts(self) -> Sequence[Any]:
        return flatten(self.transforms)

    def apply(self, columns: list[Column], draws: Draws) -> list[Column]:
        return _run(self.transforms, columns, draws)


class RandomApply(_Container):
    """With probability `prob` all of the transforms, else none.

    >>> transforms.RandomApply([transforms.Fill(9)], prob=1.0)([1, 2])
    array([9, 9])
    """

    random = True

    def __init__(self, transforms: Operations, prob: float = 0.5) -> None:
        super().__init__(transforms)
        self.prob = checks.number("prob", prob, 0, 1)

    def apply(self, columns: list[Column], draws: Draws) -> list[Column]:
        return _by_choice(draws.chance(self.prob), [[], self.transforms], columns, draws)


class RandomChoice(_Container):
    """One of the transforms, each as likely as the others.

    >>> int(transforms.RandomChoice([transforms.Fill(1), transforms.Fill(2)])(0)) in (1, 2)
    True
    """

    random = True

    def apply(self, columns: list[Column], draws: Draws) -> list[Column]:
        return _by_choice(draws.below(len(self.transforms)), [[item] for item in self.transforms], columns, draws)
