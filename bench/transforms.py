"""Every transform in a pipeline, beside a loop that does the same with Pillow or plain Python, then stacks."""

import io
import random

import numpy as np
from PIL import Image, ImageEnhance, ImageOps
from skimage import data as photos

import pipeflow as pf
from bench.inputs import MEAN, STD
from bench.interfaces import Anew, report
from bench.workloads.jpeg import random_box
from pipeflow import text, transforms, vision

BILINEAR, MIRROR, FLIP = Image.Resampling.BILINEAR, Image.Transpose.FLIP_LEFT_RIGHT, Image.Transpose.FLIP_TOP_BOTTOM


def _adjusted(image):
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        image = enhancer(image).enhance(random.uniform(0.6, 1.4))
    hue, *rest = image.convert("HSV").split()
    return Image.merge("HSV", [Image.fromarray(np.asarray(hue) + np.uint8(random.randrange(25))), *rest]).convert("RGB")


def _augmented(image):
    moves = [(1, 0.09, 0, 0, 1, 0), (1, 0, 0, 0.09, 1, 0), (1, 0, 4, 0, 1, 0), (1, 0, 0, 0, 1, 4)]
    enhancers = [ImageEnhance.Brightness, ImageEnhance.Color, ImageEnhance.Contrast, ImageEnhance.Sharpness]
    others = [lambda i: i, lambda i: i.rotate(9), lambda i: ImageOps.posterize(i, 7), ImageOps.solarize]
    for pick in random.choices([*moves, *enhancers, *others, ImageOps.autocontrast, ImageOps.equalize], k=2):
        if pick in moves:
            image = image.transform(image.size, Image.Transform.AFFINE, pick)
        else:
            image = pick(image).enhance(1.27) if pick in enhancers else pick(image)
    return image


def _erased(image):
    image = image.copy()
    if random.random() < 0.5:
        image.paste(0, (0, 0, *(int(side * random.uniform(0.14, 0.57)) for side in image.size)))
    return image


def _random_crop(image):
    left, top = random.randrange(9), random.randrange(9)
    return ImageOps.expand(image, 4).crop((left, top, left + image.width, top + image.height))


def _opened(data):
    return Image.open(io.BytesIO(data))


def image_cases(side):
    """Each is a transform, its plain equivalent, and the file format that both start from, if any."""
    part, mean, std = side * 3 // 4, np.float32(MEAN), np.float32(STD)

    def resized_crop(image):
        return image.crop(random_box(side, side)).resize((part, part), BILINEAR)

    return [
        (vision.Decode(), _opened, "JPEG"),
        (vision.Decode(), _opened, "PNG"),
        (vision.RandomCropDecodeResize(part), lambda data: resized_crop(_opened(data)), "JPEG"),
        (vision.Resize(part), lambda image: image.resize((part, part), BILINEAR), None),
        (vision.RandomResizedCrop(part), resized_crop, None),
        (vision.Crop((1, 1), part), lambda image: image.crop((1, 1, part + 1, part + 1)), None),
        (vision.CenterCrop(part), lambda image: image.crop((side // 8, side // 8, side * 7 // 8, side * 7 // 8)), None),
        (vision.Pad(4), lambda image: ImageOps.expand(image, 4), None),
        (vision.RandomCrop(side, 4), _random_crop, None),
        (vision.HorizontalFlip(), lambda image: image.transpose(MIRROR), None),
        (vision.VerticalFlip(), lambda image: image.transpose(FLIP), None),
        (
            vision.RandomHorizontalFlip(),
            lambda image: image.transpose(MIRROR) if random.random() < 0.5 else image,
            None,
        ),
        (vision.RandomVerticalFlip(), lambda image: image.transpose(FLIP) if random.random() < 0.5 else image, None),
        (vision.RandomRotation(30), lambda image: image.rotate(random.uniform(-30, 30)), None),
        (vision.RandomColorAdjust(0.4, 0.4, 0.4, 0.1), _adjusted, None),
        (vision.RandomErasing(), _erased, None),
        (vision.RandAugment(), _augmented, None),
        (vision.Rescale(1 / 255, 0), lambda image: np.asarray(image, np.float32) * np.float32(1 / 255), None),
        (vision.Normalize(MEAN, STD), lambda image: (np.asarray(image) - mean) / std, None),
        (vision.HWC2CHW(), lambda image: np.asarray(image).transpose(2, 0, 1).copy(), None),
        (transforms.Compose([vision.ToPIL(), np.asarray]), lambda image: Image.fromarray(np.asarray(image)), None),
        (vision.ToTensor(), lambda image: np.asarray(image).transpose(2, 0, 1).astype(np.float32, "C") / 255, None),
    ]


def other_cases(length):
    """Each is a transform, its plain equivalent, and a cell."""
    ids, words = np.arange(length), [str(number * 37) for number in range(length)]
    vocab = text.Vocab(words)
    table = vocab.vocab()
    return [
        (transforms.TypeCast(np.float32), lambda x: x.astype(np.float32), ids),
        (transforms.OneHot(length), lambda x: (ids == x).astype(np.int64), 3),
        (transforms.Fill(1), lambda x: np.full_like(x, 1), ids),
        (transforms.PadEnd([length + 8]), lambda x: np.concatenate([x, np.zeros(8, x.dtype)]), ids),
        (transforms.Slice(slice(1, None)), lambda x: x[1:], ids),
        (transforms.Concatenate(append=ids[:2]), lambda x: np.concatenate([x, ids[:2]]), ids),
        (transforms.Stack(np.float32), lambda x: np.hstack([x], dtype=np.float32), ids),
        (
            transforms.RandomApply([transforms.Fill(1)]),
            lambda x: np.full_like(x, 1) if random.random() < 0.5 else x,
            ids,
        ),
        (
            transforms.RandomChoice([transforms.Fill(1), transforms.Fill(2)]),
            lambda x: np.full_like(x, random.choice((1, 2))),
            ids,
        ),
        (transforms.Compose([transforms.Duplicate(), transforms.Concatenate()]), lambda x: np.concatenate([x, x]), ids),
        (text.Truncate(length - 1), lambda x: x[: length - 1], ids),
        (text.AddToken(1), lambda x: np.concatenate([ids[1:2], x]), ids),
        (text.WhitespaceTokenizer(), str.split, " ".join(words)),
        (text.ToNumber(np.int64), lambda x: np.array(list(map(int, x))), words),
        (text.Lookup(vocab), lambda x: np.array([table[word] for word in x]), words),
    ]


def _mixed_up(images, labels):
    partners, shares = np.random.permutation(len(images)), np.random.beta(1, 1, len(images)).astype(np.float32)
    mixed = [np.asarray(Image.blend(images[p], image, s)) for image, p, s in zip(images, partners, shares, strict=True)]
    return np.stack(mixed), labels * shares[:, None] + labels[partners] * (1 - shares[:, None])


def _cut_mixed(images, labels):
    partners, shares, mixed = np.random.permutation(len(images)), np.random.beta(1, 1, len(images)), []
    for image, partner, share in zip(images, partners, shares, strict=True):
        mixed.append(image.copy())
        mixed[-1].paste(images[partner].crop((0, 0, *[int(image.width * (1 - share) ** 0.5)] * 2)))
    return np.stack(mixed), labels * shares[:, None] + labels[partners] * (1 - shares[:, None])


def _name(transform):
    return type(transform.parts()[0]).__name__


def _comparisons():
    for side, count, size in ((32, 8192, 64), (1024, 64, 4)):
        photo = Image.fromarray(photos.astronaut()).resize((side, side))
        pixels, images = np.repeat(np.asarray(photo)[None], count, 0), [photo.copy() for _ in range(count)]
        for transform, plain, form in image_cases(side):
            cells = images
            if form:
                photo.save(encoded := io.BytesIO(), form)
                cells = [encoded.getvalue()] * count
            data = pf.NumpySlicesDataset(cells if form else pixels).map(transform).batch(size)
            label = f"{_name(transform)} {form or ''} at {side}×{side}"
            yield (
                label,
                data,
                lambda p=plain, c=cells, n=size: np.stack([np.asarray(p(x)) for x in random.sample(c, n)]),
            )
        labels = np.eye(10, dtype=np.float32)[np.arange(count) % 10]
        for transform, plain in ((vision.MixUpBatch(), _mixed_up), (vision.CutMixBatch(), _cut_mixed)):
            data = pf.NumpySlicesDataset((pixels, labels)).batch(size).map(transform, ["column_0", "column_1"])
            yield (
                f"{type(transform).__name__} at {side}×{side}",
                data,
                lambda p=plain, c=images, y=labels[:size]: p(random.sample(c, len(y)), y)[0],
            )
    for length in (32, 1024):
        for transform, plain, cell in other_cases(length):
            cells, finish = (
                [cell.copy() if hasattr(cell, "copy") else cell for _ in range(4096)],
                list if plain is str.split else np.stack,
            )
            data = pf.NumpySlicesDataset({"x": cells}).map(transform).batch(64)
            yield (
                f"{_name(transform)} of {length}",
                data,
                lambda p=plain, c=cells, f=finish: f([p(x) for x in random.sample(c, 64)]),
            )


def main(words):
    chosen = (case for case in _comparisons() if not words or any(word in case[0] for word in words))
    report(((label, data, [Anew(lambda make=make: [make()])]) for label, data, make in chosen), "a plain loop")
