"""One dataset through each interface that users call, beside a peer."""

import statistics

from bench.measure import batches_per_second

SECONDS, ROUNDS = 0.12, 3
INTERFACES = {
    "for": lambda data: data,
    "dict": lambda data: data.create_dict_iterator(),
    "tuple": lambda data: data.create_tuple_iterator(),
    "loader": lambda data: data.as_dataloader(),
}


class Anew:
    """Each pass calls the function for its batches."""

    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        return iter(self.batches())


def _through(interface, data):
    return Anew(lambda: interface(data())) if callable(data) else interface(data)


def report(cases, peer_name):
    """Each case is a name, a dataset or a function that builds one, and the peer at each of its settings."""
    print(f"{f'times {peer_name}':40}{'its batches/s':>14}" + "".join(f"{name:>8}" for name in INTERFACES))
    worst = {}
    for name, data, peers in cases:
        sides = [_through(interface, data) for interface in INTERFACES.values()]
        for side in (*peers, *sides):  # so that none pays for its first memory or its workers
            batches_per_second(side, SECONDS / 2)
        sides.append(max(peers, key=lambda peer: batches_per_second(peer, SECONDS)))
        rounds = [[batches_per_second(side, SECONDS) for side in sides] for _ in range(ROUNDS)]
        *ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name:40}{theirs:>14,.0f}" + "".join(f"{rate / theirs:>8.2f}" for rate in ours), flush=True)
        worst[name] = min(ours) / theirs
    slower = [f"{name} ({worst[name]:.2f})" for name in sorted(worst, key=worst.get) if worst[name] < 1]
    print(f"{len(worst)} cases, each by its worst interface: median {statistics.median(worst.values()):.1f}×")
    print(f"slower: {', '.join(slower) or 'none'}")
