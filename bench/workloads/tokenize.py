"""100k lines of English prose; shuffle; GPT-2's tokenizer; padded batch 256. The goal is against DataLoader."""

import itertools

import numpy as np

from bench import peers
from bench.peers import Rows, tried_with

GOAL, COUNT, BATCH = 2, 100_000, 256


def prepare(folder):
    from pydoc_data.topics import topics

    from tokenizers import Tokenizer

    Tokenizer.from_pretrained("openai-community/gpt2").save(str(folder / "tokenizer.json"))
    paragraphs = [" ".join(part.split()) for topic in topics.values() for part in topic.split("\n\n") if part.strip()]
    (folder / "prose.txt").write_text("\n".join(itertools.islice(itertools.cycle(paragraphs), COUNT)), "utf-8")


def pipeflow(folder):
    import pipeflow as pf

    data = pf.RangeDataset(COUNT).zip(pf.TextFileDataset(folder / "prose.txt")).shuffle()
    return peers.from_pipeflow(data.map(pf.text.Tokenize(folder / "tokenizer.json"), "text").padded_batch(BATCH))


@tried_with(workers=[0, 2])
def dataloader(folder, workers):
    """It tokenizes whole batches in `collate_fn`, which is faster than row by row."""
    import torch
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_padding()
    lines = (folder / "prose.txt").read_text("utf-8").split("\n")

    def collate(rows):
        numbers, texts = zip(*rows, strict=True)
        return torch.tensor(numbers), torch.from_numpy(
            np.array([row.ids for row in tokenizer.encode_batch_fast(list(texts))])
        )

    rows = Rows(COUNT, lambda index: (index, lines[index]))
    return peers.from_torch(rows, workers, batch_size=BATCH, shuffle=True, collate_fn=collate)
