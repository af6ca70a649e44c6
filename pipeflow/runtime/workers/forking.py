"""Whether a template may be forked after it has imported a user's code, and what a worker must not share with it."""

import contextlib
import os
import stat
import sys
import threading
from collections.abc import Collection


def open_files() -> dict[int, int]:
    """The mode of the file behind each descriptor."""
    modes = {}
    for number in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):  # that of the listing itself
            modes[number] = os.fstat(number).st_mode
    return modes


def is_safe(own_files: Collection[int]) -> bool:
    """A fork would lose a thread or a CUDA context that an import has started, and would share its connections."""
    connected = any(stat.S_ISSOCK(mode) for number, mode in open_files().items() if number not in own_files)
    torch = sys.modules.get("torch")
    return threading.active_count() == 1 and not connected and not (torch and torch.cuda.is_initialized())


def separate_from_parent() -> None:
    import fcntl

    for number, mode in open_files().items():
        if stat.S_ISREG(mode) and fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY and number > 2:
            _reopen(number, fcntl.fcntl(number, fcntl.F_GETFL))
    if (torch := sys.modules.get("torch")) and torch.get_num_threads() > 1:
        torch.set_num_threads(1)  # the threads of OpenMP are gone, and it would wait for them for ever


def _reopen(number: int, flags: int) -> None:
    """Forked processes would move one position in the file."""
    with contextlib.suppress(OSError):
        own = os.open(f"/proc/self/fd/{number}", flags & (os.O_ACCMODE | os.O_APPEND))
        os.lseek(own, os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
        os.dup2(own, number, inheritable=False)
        os.close(own)
