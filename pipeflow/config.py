"""The two settings that hold for every dataset of a process."""

import itertools

from pipeflow import checks, resources

__all__ = ["get_num_parallel_workers", "get_seed", "set_num_parallel_workers", "set_seed"]

_seed: int | None = None
_seeds_drawn = itertools.count()
_threads: int | None = None


def set_seed(seed: int | None) -> None:
    """Start the sequence from which datasets draw their seeds. `None` returns to torch's global generator.

    >>> pf.config.set_seed(7)
    >>> pf.config.set_seed(None)
    """
    global _seed, _seeds_drawn
    _seed, _seeds_drawn = checks.optional_integer("seed", seed, 0), itertools.count()


def get_seed() -> int | None:
    """The seed given to `set_seed`.

    >>> print(pf.config.get_seed())
    None
    """
    return _seed


def count_seed_drawn() -> int:
    """How many seeds were drawn before this one since `set_seed`."""
    return next(_seeds_drawn)


def set_num_parallel_workers(num: int | None) -> None:
    """Size the thread pool that reads files and runs heavy built-in transforms. `None` means the usable cores.

    Those respect the process's affinity and a container's CPU quota, and are divided by `LOCAL_WORLD_SIZE`.

    >>> pf.config.set_num_parallel_workers(None)
    """
    global _threads
    _threads = checks.optional_integer("num", num)


def get_num_parallel_workers() -> int:
    """The size of the thread pool that reads files and runs heavy built-in transforms.

    >>> pf.config.get_num_parallel_workers() >= 1
    True
    """
    return _threads or resources.usable_cores()
