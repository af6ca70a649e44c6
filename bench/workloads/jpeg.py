"""3,000 photographs, 500×375; random resized crop to 224, flip, normalise, CHW; batch 64.

MindSpore and tf.data do not antialias; the others do.
"""

import math
import random

import numpy as np

from bench import inputs, peers
from bench.inputs import MEAN, STD
from bench.peers import Rows, tried_with
from bench.workloads.small_images import normalised

GOAL, BATCH, RANDOM_VALUES = 1.3, 64, True


def prepare(folder):
    inputs.save_photographs(folder, 3000, 500, 375, quality=96)


def random_box(width, height):
    for _ in range(10):
        area, ratio = width * height * random.uniform(0.08, 1), math.exp(random.uniform(-0.288, 0.288))
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if across <= width and down <= height:
            left, top = random.randint(0, width - across), random.randint(0, height - down)
            return left, top, left + across, top + down
    return 0, 0, width, height


def read(path):
    """The Pillow calls that torchvision's transforms make."""
    from PIL import Image

    with Image.open(path) as image:
        image = image.crop(random_box(*image.size)).resize((224, 224), Image.Resampling.BILINEAR)
    image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else image
    return int(path.parent.name), normalised(np.asarray(image))


def as_rows(folder):
    paths = sorted(folder.glob("photos/*/*.jpg"))
    return Rows(len(paths), lambda index: read(paths[index]))


def steps(vision):
    return [vision.RandomHorizontalFlip(), vision.Normalize(MEAN, STD), vision.HWC2CHW()]


def pipeflow(folder, batch=BATCH):
    import pipeflow as pf

    data = pf.ImageFolderDataset(folder / "photos", decode=True).shuffle()
    data = data.map([pf.vision.RandomResizedCrop(224), *steps(pf.vision)], "image")
    return peers.from_pipeflow(data.batch(batch), ["label", "image"])


@tried_with(workers=[0, 2])
def dataloader(folder, workers, batch=BATCH):
    return peers.from_torch(as_rows(folder), workers, batch_size=batch, shuffle=True)


def tfdata(folder, batch=BATCH):
    import tensorflow as tf

    def load(label, path):
        data = tf.io.read_file(path)
        corner, size, _ = tf.image.sample_distorted_bounding_box(
            tf.image.extract_jpeg_shape(data), tf.zeros((1, 0, 4)), 0, 0, (3 / 4, 4 / 3), (0.08, 1), 10, True
        )
        image = tf.image.decode_and_crop_jpeg(data, tf.concat([corner[:2], size[:2]], 0), channels=3)
        image = tf.image.random_flip_left_right(tf.image.resize(image, (224, 224)))
        return label, (tf.transpose(image, (2, 0, 1)) - np.float32(MEAN)[:, None, None]) / np.float32(STD)[
            :, None, None
        ]

    paths = sorted(folder.glob("photos/*/*.jpg"))
    data = tf.data.Dataset.from_tensor_slices(([int(path.parent.name) for path in paths], list(map(str, paths))))
    return peers.from_tfdata(data.shuffle(len(paths)).map(load, tf.data.AUTOTUNE).batch(batch))


def mindspore(folder, batch=BATCH):
    import mindspore.dataset as ds

    data = ds.ImageFolderDataset(str(folder / "photos"), shuffle=True, num_parallel_workers=2)
    data = data.map([ds.vision.RandomCropDecodeResize(224), *steps(ds.vision)], "image", num_parallel_workers=2)
    return peers.from_mindspore(data.project(["label", "image"]).batch(batch))


@tried_with(workers=[0, 2])
def grain(folder, workers, batch=BATCH):
    return peers.from_grain(as_rows(folder), batch, workers)


def datasets(folder, batch=BATCH):
    return peers.datasets_over(as_rows(folder), batch, peers.stack_rows)
