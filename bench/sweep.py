"""Every source and method on inputs that nothing was tuned to, through each interface, beside DataLoader."""

import statistics

from torch.utils.data import DataLoader

from bench.measure import rows_per_second
from bench.sweep_cases import CASES, Stream

SECONDS = 0.4
INTERFACES = {
    "for": lambda data: data,
    "dict": lambda data: data.create_dict_iterator(),
    "tuple": lambda data: data.create_tuple_iterator(),
    "loader": lambda data: data.as_dataloader(),
}


def batches_per_second(batches):
    rows_per_second(lambda: batches, SECONDS / 4, lambda batch: 1)  # so that neither side pays for its first memory
    return rows_per_second(lambda: batches, SECONDS, lambda batch: 1)


def main(words):
    print(f"{'times DataLoader':28}{'its batches/s':>14}" + "".join(f"{name:>8}" for name in INTERFACES))
    worst = {}
    for name in (name for name in CASES if not words or any(word in name for word in words)):
        data, arguments = CASES[name]()
        counts = [0] if isinstance(arguments["dataset"], Stream) else [0, 2]
        theirs = max(
            batches_per_second(DataLoader(**arguments, num_workers=n, persistent_workers=n > 0)) for n in counts
        )
        ratios = [batches_per_second(make(data)) / theirs for make in INTERFACES.values()]
        print(f"{name:28}{theirs:>14,.0f}" + "".join(f"{ratio:>8.2f}" for ratio in ratios), flush=True)
        worst[name] = min(ratios)
    slower = ", ".join(
        f"{name} ({ratio:.2f})" for name, ratio in sorted(worst.items(), key=lambda item: item[1]) if ratio < 1
    )
    print(
        f"{len(worst)} cases, each by its worst interface: median {statistics.median(worst.values()):.1f}×",
        f"slower: {slower or 'none'}",
        sep="\n",
    )
