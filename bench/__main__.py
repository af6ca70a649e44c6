"""python -m bench: the workloads beside the peers, and the other measurements."""

import argparse
import importlib
import json

from bench import compare, peers, workloads

OTHERS = {
    "peers": "build an environment for each peer but DataLoader",
    "growth": "cost as the work grows: start-up, memory, resuming, ranks, Dask",
    "scaling": "many processes, the time that a loop waits, and the main process's time for a batch",
    "sweep": "every source and method on untuned inputs, beside DataLoader",
    "from_dataloader": "from_dataloader beside the loader that it was given",
    "transforms": "every transform beside Pillow or plain Python",
    "shortcuts": "what each unusual technique gains over plain code",
    "release": "the workloads beside the released pipeflow",
    "gpu_busy": "how busy a GPU stays behind gpu_feed",
    "chart": "draw docs/speed.svg and print the table, from the latest results",
}


def main():
    epilog = "other commands, each of which takes words to choose cases by:\n" + "\n".join(
        f"  {n:17}{t}" for n, t in OTHERS.items()
    )
    parser = argparse.ArgumentParser("python -m bench", epilog=epilog, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "names", nargs="*", help=f"workloads (default: all that can run here): {' '.join(workloads.names())}"
    )
    parser.add_argument("--peers", nargs="*", default=peers.SYSTEMS, choices=peers.SYSTEMS)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--check", action="store_true", help="check that all systems give the same rows; time nothing")
    options = parser.parse_args()
    command, *words = options.names or [None]
    if command == "peers":
        return peers.build_environments()
    if command in OTHERS:
        return importlib.import_module(f"bench.{command}").main(words)
    if unknown := set(options.names) - set(workloads.names()):
        parser.error(f"there is no workload {unknown.pop()!r}")
    stored = peers.WORK / "results.json"
    for name in options.names or [name for name in workloads.names() if name != "gpu_feed" or _has_gpu()]:
        if options.check:
            compare.check(name, options.peers)
            continue
        result = compare.compare(name, options.peers, options.repeats)
        stored.write_text(json.dumps((json.loads(stored.read_text()) if stored.exists() else {}) | {name: result}))
    return None


def _has_gpu():
    import torch

    return torch.cuda.is_available()


main()
