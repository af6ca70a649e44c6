"""python -m pipeflow.demo [FILE]: train a tiny byte-level language model on lines of text."""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import pipeflow as pf

MAX_TOKENS, MAX_LENGTH = 2048, 256
EPOCHS, MOST_STEPS = 5, 150  # epochs are cut short, so that a large file takes no longer
POOL, MOST_LINES = 8192, 100_000


def to_bytes(line: str) -> Any:
    """Ids from 1, which leaves 0 for padding, and a newline to predict at the end."""
    return np.frombuffer(f"{line.strip()}\n".encode()[:MAX_LENGTH], np.uint8).astype(np.int64) + 1


def batches_of(sequences: pf.Dataset) -> pf.Dataset:
    return sequences.bucket_by_length("ids", max_tokens=MAX_TOKENS, pool_size=POOL, masks=True)


class NextByte(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.head = torch.nn.Embedding(257, 48), torch.nn.Linear(96, 257)
        self.context = torch.nn.Conv1d(48, 96, 6, padding=5)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        """The mean loss of predicting each byte from the six before it."""
        seen = self.context(self.embed(ids).transpose(1, 2))[..., : ids.shape[1] - 1].relu()
        return torch.nn.functional.cross_entropy(
            self.head(seen.transpose(1, 2)).flatten(0, 1), ids[:, 1:].flatten(), ignore_index=0
        )


def fit(train: pf.Dataset, held_out: pf.Dataset, device: str) -> None:
    model = NextByte().to(device)
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    checks = batches_of(held_out).take(MOST_STEPS).create_dict_iterator(device=device)
    steps = batches_of(train.shuffle()).take(MOST_STEPS).create_dict_iterator(device=device, progress=True)

    def held_out_loss() -> float:
        with torch.no_grad():
            return float(np.mean([model(batch["ids"]).item() for batch in checks]))

    losses = [held_out_loss()]
    for _ in range(EPOCHS):
        for batch in steps:
            optimizer.zero_grad()
            model(batch["ids"]).backward()
            optimizer.step()
        losses.append(held_out_loss())
    print("\nLoss on held-out lines:", " -> ".join(f"{loss:.2f}" for loss in losses))


def padding_in(batches: pf.Dataset) -> float:
    masks = [batch["ids_mask"] for batch in batches]
    return float(1 - sum(mask.sum() for mask in masks) / sum(mask.numel() for mask in masks))


class TokenBudget:
    """What `bucket_by_length` does, as a batch sampler for DataLoader."""

    def __init__(self, lengths: list[int]) -> None:
        self.lengths = lengths

    def __iter__(self) -> Iterator[list[int]]:
        for pool in torch.randperm(len(self.lengths)).split(POOL):  # type: ignore[no-untyped-call]
            rows, batches = sorted(pool.tolist(), key=self.lengths.__getitem__), []
            while rows:
                size = MAX_TOKENS // self.lengths[rows[-1]]
                batches.append(rows[-size:])
                del rows[-size:]
            yield from (batches[number] for number in torch.randperm(len(batches)).tolist())


def dataloader_for(sequences: pf.Dataset) -> Iterable[dict[str, torch.Tensor]]:
    def collate(rows: list[torch.Tensor]) -> dict[str, torch.Tensor]:
        ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        return {"ids": ids, "ids_mask": ids != 0}

    rows: Any = [row["ids"] for row in sequences]
    return torch.utils.data.DataLoader(rows, batch_sampler=TokenBudget(list(map(len, rows))), collate_fn=collate)


def rows_per_second(batches: Iterable[dict[str, torch.Tensor]]) -> float:
    rows, started = 0, time.perf_counter()
    while time.perf_counter() - started < 2:
        rows += sum(len(batch["ids"]) for batch in batches)
    return rows / (time.perf_counter() - started)


def run(path: Path, encoding: str) -> None:
    lines = pf.TextFileDataset(path, encoding=encoding).filter(str.strip).take(MOST_LINES)
    sequences = lines.map(to_bytes, "text", "ids").cache()  # both loaders start from the same byte sequences
    if (count := sequences.get_dataset_size()) < 10:
        raise ValueError(f"{path} has {count} lines of text, and the demo needs 10")
    train, held_out = sequences.split([0.9, 0.1])
    device = "cuda" if torch.cuda.is_available() else "cpu"
    print(f"Training on {len(train):,} lines, on {device}, from this chain:")
    print(batches_of(train.shuffle()), end="\n\n", flush=True)
    fit(train, held_out, device)
    bucketed, plain = padding_in(batches_of(train.shuffle())), padding_in(train.shuffle().padded_batch(64, masks=True))
    print(f"Padding: {bucketed:.1%} of the slots, against {plain:.1%} in plain batches of 64")
    ours, theirs = rows_per_second(batches_of(train.shuffle())), rows_per_second(dataloader_for(train))
    print(f"Shuffle, bucket, pad: {ours:,.0f} rows/s, against {theirs:,.0f} for DataLoader ({ours / theirs:.1f}x)")


def main() -> None:
    parser = argparse.ArgumentParser("python -m pipeflow.demo", description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="a text file (default: the prose of Python's own help)")
    parser.add_argument("--encoding", default="utf-8")
    options = parser.parse_args()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        if options.file is None:
            from pydoc_data.topics import topics

            options.file = Path(folder, "python-help.txt")
            options.file.write_text("\n".join(topics.values()), options.encoding)
        try:
            run(options.file, options.encoding)
        except (OSError, ValueError) as error:
            sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
