"""The stateful generators of `random`, NumPy and torch, behind one set of functions."""

import base64
import json
import random
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np


def is_generator(value: Any) -> bool:
    if isinstance(value, random.Random):
        return not isinstance(value, random.SystemRandom)
    numpy, torch = sys.modules.get("numpy.random"), sys.modules.get("torch")
    if numpy is not None and isinstance(value, numpy.Generator | numpy.RandomState):
        return True
    return torch is not None and type(value) is getattr(torch, "Generator", None) and value.device.type == "cpu"


def global_generators() -> list[Any]:
    """Those behind `random.random`, `np.random.random` and, once it is imported, `torch.rand`."""
    functions: list[Any] = [random.random, np.random.random]
    torch = sys.modules.get("torch")
    return [function.__self__ for function in functions] + ([torch.default_generator] if torch else [])


def reseed(generator: Any, seed: int) -> None:
    if isinstance(generator, random.Random):
        generator.seed(seed)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    elif not isinstance(generator, np.random.RandomState):
        generator.manual_seed(seed)
    elif isinstance(bits := generator._bit_generator, np.random.MT19937):
        generator.seed([seed >> 32, seed & 0xFFFFFFFF, 1])  # without the 1, NumPy would repeat `random`'s draws
    else:
        generator.set_state(type(bits)(seed).state)  # type: ignore[arg-type]


def state_of(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.get_state(legacy=False) if isinstance(generator, np.random.RandomState) else generator.get_state()


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        generator.set_state(state)


def as_text(generator: Any) -> str:
    """Its state, for a saved iterator state."""
    state = state_of(generator)
    if hasattr(state, "numpy"):
        return base64.b64encode(state.numpy().tobytes()).decode()
    return json.dumps(state, default=lambda array: array.tolist())


def load_text(generator: Any, text: str) -> None:
    if isinstance(generator, random.Random):
        version, words, spare = json.loads(text)
        set_state(generator, (version, tuple(words), spare))
    elif isinstance(generator, np.random.Generator | np.random.RandomState):
        set_state(generator, json.loads(text))
    else:
        torch = sys.modules["torch"]
        set_state(generator, torch.frombuffer(bytearray(base64.b64decode(text)), dtype=torch.uint8))


class SideSequence:
    """Inside `with`, these generators go on with a sequence of their own. Outside, they are as the user left them.

    That sequence starts from `seed`, or without one, from their present states. Swapping takes time, so with
    `drops_unused` it ends for those that nothing drew from the first time.
    """

    def __init__(self, generators: Sequence[Any], seed: int | None = None, drops_unused: bool = False) -> None:
        self._generators, self._seed, self._drops_unused = generators, seed, drops_unused
        self._own: list[Any] | None = None
        self._first: list[Any] = []

    def __enter__(self) -> None:
        if not self._generators:
            return
        self._users = self._states()
        if self._own is not None:
            self._load(self._own)
        elif self._seed is not None:
            for generator in self._generators:
                reseed(generator, self._seed)
            self._first = self._states() if self._drops_unused else []

    def __exit__(self, *_: object) -> None:
        if not self._generators:
            return
        self._own = self._states()
        self._load(self._users)
        if self._first:
            used = [number for number, own in enumerate(self._own) if not _same(own, self._first[number])]
            self._generators, self._own = [self._generators[n] for n in used], [self._own[n] for n in used]
            self._first = []

    def _states(self) -> list[Any]:
        return list(map(state_of, self._generators))

    def _load(self, states: list[Any]) -> None:
        for generator, state in zip(self._generators, states, strict=True):
            set_state(generator, state)


def _same(state: Any, other: Any) -> bool:
    if isinstance(state, dict):
        return all(_same(part, other[name]) for name, part in state.items())
    return bool((state == other).all() if hasattr(state, "shape") else state == other)
