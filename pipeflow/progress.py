"""Progress bars for work that turns out to take a while."""

import sys
from collections.abc import Iterator, Sized
from typing import Any, TypeVar

T = TypeVar("T", bound=Sized)
_A_MOMENT = 1.0


def bar(**options: Any) -> Any:
    import warnings

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")  # a notebook without widgets gets a text bar
        from tqdm.auto import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        monitor_interval = 0  # its thread would outlive the bar

    return Bar(**options)


def watched(chunks: Iterator[T], description: str, total: int | None) -> Iterator[T]:
    """Shows a bar after a moment, on a terminal or in a notebook, and nothing in a log."""
    if "ipykernel" not in sys.modules and not (sys.stderr and sys.stderr.isatty()):
        yield from chunks
        return
    with bar(desc=description, total=total, unit=" rows", unit_scale=True, delay=_A_MOMENT, leave=False) as shown:
        for chunk in chunks:
            shown.update(len(chunk))
            yield chunk
