"""Transforms made of other transforms and callables."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pipeflow import checks
from pipeflow.columns.base import Column
from pipeflow.columns.joining import interleaved
from pipeflow.columns.memory import Array
from pipeflow.randomness.draws import Draws
from pipeflow.transforms.base import Transform, flatten, map_cells

Operations = Sequence[Callable[..., Any]]


class _Container(Transform):
    expands = True

    def __init__(self, transforms: Operations) -> None:
        if not isinstance(transforms, list | tuple) or not transforms:
            raise TypeError(f"transforms must be a list of callables, not {transforms!r}")
        self.transforms = [checks.function("each of transforms", item) for item in transforms]
        self.calls_user = not all(isinstance(item, Transform) for item in transforms)
        for trait in ("calls_user", "random", "heavy", "whole_batches"):
            if any(isinstance(item, Transform) and getattr(item, trait) for item in transforms):
                setattr(self, trait, True)


def _run(operations: Operations, columns: list[Column], draws: Draws) -> list[Column]:
    for item in operations:
        columns = item.apply(columns, draws.fork()) if isinstance(item, Transform) else map_cells(item, columns, draws)
    return columns


def _by_choice(choices: Array, branches: Sequence[Operations], columns: list[Column], draws: Draws) -> list[Column]:
    parts, chosen = [], []
    for number, operations in enumerate(branches):
        rows = np.flatnonzero(choices == number)
        own = draws.fork(rows)  # even for no rows, so that later branches get the same draws in any chunk
        if len(rows):
            parts.append(_run(operations, [column.take(rows) for column in columns], own))
            chosen.append(rows)
    return [interleaved(results, chosen) for results in zip(*parts, strict=True)]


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
