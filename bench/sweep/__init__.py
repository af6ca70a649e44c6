"""Every source and method on inputs that nothing was tuned to, through each interface, beside DataLoader."""

from torch.utils.data import DataLoader

from bench.interfaces import report
from bench.sweep import files, methods, sizes, user_code  # noqa: F401  (they register their cases)
from bench.sweep.cases import CASES, Stream


def _sides(name):
    data, arguments = CASES[name]()
    counts = [0] if isinstance(arguments["dataset"], Stream) else [0, 2]
    return name, data, [DataLoader(**arguments, num_workers=count, persistent_workers=count > 0) for count in counts]


def main(words):
    report((_sides(name) for name in CASES if not words or any(word in name for word in words)), "DataLoader")
