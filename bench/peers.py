"""The other systems: their environments, and what all their workloads share."""

import itertools
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np

WORK = Path(__file__).parent / ".work"

# DataLoader needs no environment of its own.
PACKAGES = {
    "tfdata": ["tensorflow-cpu", "pyarrow"],
    "datasets": ["datasets", "pillow", "tokenizers"],
    "mindspore": ["mindspore", "numpy<2", "pyarrow<22", "tokenizers"],
    "grain": ["grain", "pillow", "pyarrow", "tokenizers"],
}
SYSTEMS = ["pipeflow", "dataloader", *PACKAGES]
DISTRIBUTIONS = {"pipeflow": "pipeflow", "dataloader": "torch"} | {name: PACKAGES[name][0] for name in PACKAGES}


def python_of(system):
    """None if its environment has not been built."""
    python = WORK / "environments" / system / "bin" / "python" if system in PACKAGES else Path(sys.executable)
    return python if python.exists() else None


def build_environments():
    for system, packages in PACKAGES.items():
        print(f"building an environment for {system}", flush=True)
        venv.create(WORK / "environments" / system, with_pip=True)
        subprocess.run([python_of(system), "-m", "pip", "install", "-q", "psutil", *packages], check=True)


def tried_with(**choices):
    """A peer is measured at each of these values of one setting, and its best counts."""

    def mark(function):
        ((name, values),) = choices.items()
        function.settings = [{name: value} for value in values]
        return function

    return mark


class Rows:
    """A map-style dataset over a function. Unlike a closure in a class, it suits every peer."""

    def __init__(self, count, row):
        self.count, self.row = count, row

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.row(index)


def from_pipeflow(data, columns=None, **options):
    iterator = data.create_tuple_iterator(columns, **options)
    return lambda: iterator


def from_torch(dataset, workers, **options):
    from torch.utils.data import DataLoader

    loader = DataLoader(dataset, num_workers=workers, persistent_workers=workers > 0, **options)
    return lambda: loader


def from_tfdata(data):
    import tensorflow as tf

    data = data.prefetch(tf.data.AUTOTUNE)
    return lambda: data


def tfdata_over(source, size, types):
    """Shuffled batches of a Python source, each made by one call."""
    import tensorflow as tf

    def read(indices):
        return stack_rows([source[index] for index in indices.tolist()])

    indices = tf.data.Dataset.range(len(source)).shuffle(len(source)).batch(size)
    return from_tfdata(indices.map(lambda chosen: tf.numpy_function(read, [chosen], types), tf.data.AUTOTUNE))


def datasets_over(source, size, collate):
    """Shuffled batches of a Python source, by a transform of their row numbers."""
    import datasets

    def read(batch):
        return {"row": [source[index] for index in batch["index"]]}

    data = datasets.Dataset.from_dict({"index": np.arange(len(source))}).with_transform(read)
    return from_datasets(data, size, lambda batch: collate(batch["row"]))


def from_mindspore(data):
    iterator = data.create_tuple_iterator(output_numpy=True)
    return lambda: iterator


def from_datasets(data, size, collate, shuffle=True):
    """`data.iter` is the fastest way that its guide gives to read batches."""
    return lambda: map(collate, (data.shuffle(keep_in_memory=True) if shuffle else data).iter(size))


def on_disk(columns, folder):
    """A memory-mapped Hugging Face dataset, from a function that gives its columns."""
    import datasets

    if not (folder / "datasets").exists():
        datasets.Dataset.from_dict(columns()).save_to_disk(folder / "datasets")
    return datasets.load_from_disk(folder / "datasets")


def from_grain(source, size, workers, collate=None):
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    data = grain.MapDataset.source(source).shuffle(0).batch(size, batch_fn=collate).repeat()
    data = data.to_iter_dataset(grain.ReadOptions(num_threads=0))
    batches = iter(data.mp_prefetch(grain.MultiprocessingOptions(workers)) if workers else data)
    return lambda: (next(batches) for _ in range(-(-len(source) // size)))


def stack_rows(rows):
    return tuple(map(np.array, zip(*rows, strict=True)))


def list_rows(rows):
    return tuple(map(list, zip(*rows, strict=True)))


def in_lists(epoch, size):
    """Unpadded batches from a peer that has none."""

    def batches():
        rows = iter(epoch())
        while batch := list(itertools.islice(rows, size)):
            yield list_rows(batch)

    return batches


def pad_rows(rows):
    """(id, sequence) rows as a padded NumPy batch."""
    padded = np.zeros((len(rows), max(len(tokens) for _, tokens in rows)), np.int64)
    for target, (_, tokens) in zip(padded, rows, strict=True):
        target[: len(tokens)] = tokens
    return np.array([number for number, _ in rows]), padded


def pad_tensors(rows):
    import torch

    ids, sequences = zip(*rows, strict=True)
    return torch.tensor(ids), torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True)


def pad_columns(batch):
    return pad_rows(list(zip(batch["id"], batch["tokens"], strict=True)))
