"""50k × 32×32×3; shuffle; padded random crop, flip, normalise, CHW; batch 128."""

import random

import numpy as np

from bench import peers
from bench.inputs import MEAN, STD
from bench.peers import Rows, tried_with

GOAL, COUNT, BATCH, RANDOM_VALUES = 5, 50_000, 128, True
_MEAN, _STD = (np.float32(values)[:, None, None] for values in (MEAN, STD))


def prepare(folder):
    np.save(folder / "images.npy", np.random.default_rng(0).integers(256, size=(COUNT, 32, 32, 3), dtype=np.uint8))


def load(folder):
    return np.arange(COUNT), np.load(folder / "images.npy")


def normalised(image):
    return (np.ascontiguousarray(image.transpose(2, 0, 1), np.float32) - _MEAN) / _STD


def augmented(image):
    """In NumPy, which at this size is faster than a trip through Pillow."""
    padded = np.zeros((40, 40, 3), np.uint8)
    padded[4:36, 4:36] = image
    top, left = random.randrange(9), random.randrange(9)
    return normalised(padded[top : top + 32, left : left + 32][:, :: random.choice((1, -1))])


def as_rows(folder):
    ids, images = load(folder)
    return Rows(COUNT, lambda index: (ids[index], augmented(images[index])))


def steps(vision):
    return [vision.RandomCrop(32, 4), vision.RandomHorizontalFlip(), vision.Normalize(MEAN, STD), vision.HWC2CHW()]


def pipeflow(folder):
    import pipeflow as pf

    data = pf.NumpySlicesDataset(load(folder), ["id", "image"]).shuffle()
    return peers.from_pipeflow(data.map(steps(pf.vision), "image").batch(BATCH))


@tried_with(workers=[0, 2])
def dataloader(folder, workers):
    return peers.from_torch(as_rows(folder), workers, batch_size=BATCH, shuffle=True)


def tfdata(folder):
    import tensorflow as tf

    def crop(number, image):
        return number, tf.image.random_crop(tf.pad(image, [[4, 4], [4, 4], [0, 0]]), (32, 32, 3))

    def finish(numbers, images):
        images = tf.cast(tf.image.random_flip_left_right(images), tf.float32)
        return numbers, tf.transpose((images - MEAN) / STD, (0, 3, 1, 2))

    data = tf.data.Dataset.from_tensor_slices(load(folder)).shuffle(COUNT).map(crop, tf.data.AUTOTUNE)
    return peers.from_tfdata(data.batch(BATCH).map(finish, tf.data.AUTOTUNE))


def datasets(folder):
    data = peers.on_disk(
        lambda: {"id": np.arange(COUNT), "image": [image.tobytes() for image in load(folder)[1]]}, folder
    )

    def collate(batch):
        return batch["id"], np.stack(
            [augmented(np.frombuffer(raw, np.uint8).reshape(32, 32, 3)) for raw in batch["image"]]
        )

    return peers.from_datasets(data, BATCH, collate)


@tried_with(workers=[1, 2])
def mindspore(folder, workers):
    import mindspore.dataset as ds

    data = ds.NumpySlicesDataset(load(folder), ["id", "image"], shuffle=True)
    return peers.from_mindspore(data.map(steps(ds.vision), "image", num_parallel_workers=workers).batch(BATCH))


@tried_with(workers=[0, 2])
def grain(folder, workers):
    return peers.from_grain(as_rows(folder), BATCH, workers)
