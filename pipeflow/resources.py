"""The cores and memory that this process may use, on Linux also inside a container."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores() -> int:
    """The ranks of one machine share its cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    return max(1, math.ceil(min(cores, _quota())) // max(1, int(ranks) if ranks.isdigit() else 1))


@functools.cache
def _quota() -> float:
    """In cores. The first names are those of version 2 of control groups, and the others of version 1."""
    pairs = [_numbers(folder / "cpu.max") for folder in _groups("cpu")]
    pairs += [_numbers(own / "cpu.cfs_quota_us") + _numbers(own / "cpu.cfs_period_us") for own in _groups("cpu")]
    return min((pair[0] / pair[1] for pair in pairs if len(pair) == 2), default=math.inf)


def available_bytes() -> float:
    """What could still be allocated. Cached files do not count as used, since the kernel drops them."""
    amounts = [1024 * amount for amount in _field(Path("/proc/meminfo"), "MemAvailable:")]
    for folder in _groups("memory"):
        if (folder / "memory.max").exists():  # version 2
            limit_file, fields = "memory.max", ("anon", "shmem")
        else:
            limit_file, fields = "memory.limit_in_bytes", ("total_rss", "total_shmem")
        amounts += [limit - sum(_field(folder / "memory.stat", *fields)) for limit in _numbers(folder / limit_file)]
    return min(amounts, default=math.inf)


def private_bytes(pid: int) -> int:
    """The memory that a process shares with no other, or 0 if that is not known."""
    return 1024 * sum(_field(Path(f"/proc/{pid}/smaps_rollup"), "Private_Dirty:"))


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of those above it, whose limits hold too."""
    for line in _lines(_OWN_CGROUPS):
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            parts = Path(path).parts[1:]
            yield from (_CGROUPS.joinpath(controllers, *parts[:depth]) for depth in range(len(parts) + 1))


def _lines(file: Path) -> list[str]:
    with contextlib.suppress(OSError):
        return file.read_text().splitlines()
    return []


def _numbers(file: Path) -> list[int]:
    """Without "max" and -1, which stand for no limit."""
    return [int(word) for line in _lines(file) for word in line.split() if word.isdigit()]


def _field(file: Path, *names: str) -> list[int]:
    return [int(words[1]) for words in map(str.split, _lines(file)) if words and words[0] in names]
