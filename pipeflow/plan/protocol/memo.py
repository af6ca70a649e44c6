"""Values that a node works out on first use."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Memo:
    """Makes each value once, also when several threads ask. A pickled one is empty."""

    def __init__(self) -> None:
        self.values: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, ()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            if key not in self.values:
                self.values[key] = make()
            value: T = self.values[key]
            return value

    def latest(self, name: str, key: object, make: Callable[[], T]) -> T:
        """Like `get`, but under each name only the value for the latest key is kept."""
        kept: tuple[object, T] | None = self.values.get(name)
        if kept is None or kept[0] != key:
            kept = self.values[name] = key, make()
        return kept[1]
