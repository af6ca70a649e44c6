import io
import struct
import zlib

import numpy as np
import pytest
from helpers import PROCESSES, raises, rows, tuned
from PIL import Image, ImageEnhance, ImageOps
from skimage import data as photos

import pipeflow as pf
from pipeflow import transforms, vision
from pipeflow.vision import color

BILINEAR, BICUBIC, NEAREST = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.NEAREST
KINDS = ("image", "mask", "boxes")


@pytest.fixture(scope="module", params=["astronaut", "coffee", "chelsea"])
def photo(request):
    return Image.fromarray(getattr(photos, request.param)())


def encoded(image, form="JPEG", **options):
    image.save(buffer := io.BytesIO(), form, **options)
    return buffer.getvalue()


def mapped(cells, steps, **options):
    data = pf.NumpySlicesDataset({"image": cells}).map(steps, **options)
    return [row["image"] for row in data.create_dict_iterator(output_numpy=True, seed=0)]


def difference(ours, theirs):
    assert ours.shape == np.shape(theirs)
    return np.abs(ours.astype(float) - np.asarray(theirs))


@pytest.mark.parametrize(
    ("transform", "in_pillow", "levels"),
    [
        (vision.Resize((97, 131)), lambda image: image.resize((131, 97), BILINEAR), 2),
        (vision.Resize((700, 650)), lambda image: image.resize((650, 700), BILINEAR), 2),
        (vision.Resize((97, 131), "bicubic"), lambda image: image.resize((131, 97), BICUBIC), 2),
        (vision.Resize((97, 131), "nearest"), lambda image: image.resize((131, 97), NEAREST), 0),
        (vision.Crop((5, 9), (50, 60)), lambda image: image.crop((9, 5, 69, 55)), 0),
        (vision.Pad((1, 2, 3, 4), (9, 8, 7)), lambda image: ImageOps.expand(image, (1, 2, 3, 4), (9, 8, 7)), 0),
        (vision.HorizontalFlip(), ImageOps.mirror, 0),
        (vision.VerticalFlip(), ImageOps.flip, 0),
        (vision.RandomRotation((90, 90), expand=True), lambda image: image.rotate(90, expand=True), 0),
        (vision.RandomColorAdjust(brightness=(1.3, 1.3)), lambda image: ImageEnhance.Brightness(image).enhance(1.3), 1),
        (vision.RandomColorAdjust(contrast=(0.6, 0.6)), lambda image: ImageEnhance.Contrast(image).enhance(0.6), 2),
        (vision.RandomColorAdjust(saturation=(1.5, 1.5)), lambda image: ImageEnhance.Color(image).enhance(1.5), 2),
        (lambda pixels: color.posterize(pixels, 5), lambda image: ImageOps.posterize(image, 5), 0),
        (lambda pixels: color.solarize(pixels, 100), lambda image: ImageOps.solarize(image, 100), 0),
        (lambda pixels: color.auto_contrast(pixels, None), ImageOps.autocontrast, 1),
        (lambda pixels: color.equalize(pixels, None), ImageOps.equalize, 0),
    ],
)
def test_it_agrees_with_pillow(photo, transform, in_pillow, levels):
    assert difference(transform(np.asarray(photo)), in_pillow(photo)).max() <= levels


def test_rotation_is_close_to_pillows(photo):
    assert difference(vision.RandomRotation((20, 20), "bilinear")(photo), photo.rotate(20, BILINEAR)).mean() < 1


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_decoding_agrees_with_pillow_in_every_orientation(form, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(Image.fromarray(photos.chelsea()[:60, :90]), form, exif=exif)
    assert difference(vision.Decode()(data), ImageOps.exif_transpose(Image.open(io.BytesIO(data)))).max() == 0


@pytest.mark.parametrize(
    ("mode", "form"), [("L", "JPEG"), ("CMYK", "JPEG"), ("P", "GIF"), ("LA", "PNG"), ("1", "PNG"), ("RGB", "BMP")]
)
def test_other_modes_become_rgb(mode, form):
    data = encoded(Image.fromarray(photos.chelsea()).convert(mode), form)
    assert difference(vision.Decode()(data), Image.open(io.BytesIO(data)).convert("RGB")).max() == 0


def test_raw_mode_keeps_sixteen_bits_of_colour():
    import cv2

    stored = np.arange(18, dtype=np.uint16).reshape(2, 3, 3) * 3001
    assert np.array_equal(vision.Decode(mode="raw")(cv2.imencode(".png", stored[..., ::-1])[1].tobytes()), stored)


@pytest.mark.parametrize("size", [40, 100, 224])
def test_decoding_at_a_reduced_scale_is_visibly_the_same(photo, size):
    exif = Image.Exif()
    exif[0x0112] = {40: 1, 100: 3, 224: 6}[size]
    data = encoded(photo.resize((1601, 1203)), quality=92, exif=exif)
    for resize in (vision.Resize(size), vision.RandomResizedCrop(size)):
        with tuned(fuse=False):
            full = pf.NumpySlicesDataset({"image": [data] * 3}).map(vision.Decode()).map(resize)
            expected = [row["image"] for row in full.create_dict_iterator(output_numpy=True, seed=0)]
        for row, image in zip(full.take().create_dict_iterator(output_numpy=True, seed=0), expected, strict=True):
            assert difference(row["image"], image).mean() < 2


@pytest.mark.parametrize("side", [8, 100])
@pytest.mark.parametrize(
    "steps",
    [
        [vision.Normalize([1, 2, 3], [4, 5, 6]), vision.HWC2CHW()],
        [vision.ToTensor(), vision.Normalize([0.1, 0.2, 0.3], [0.4, 0.5, 0.6], is_hwc=False)],
        [vision.Rescale(0.3, 1), vision.Normalize([1], [7])],
    ],
)
def test_fused_scaling_gives_exactly_the_plain_result(steps, side):
    images = expected = np.random.default_rng(0).integers(256, size=(5, side, side + 1, 3), dtype=np.uint8)
    for step in steps:
        expected = step.compute(expected)
    assert np.array_equal(mapped(images, steps), expected)


RANDOM = [
    vision.RandomCrop(12, 3, padding_mode="reflect"),
    vision.RandomCrop(20, pad_if_needed=True),
    vision.RandomResizedCrop(9),
    vision.RandomHorizontalFlip(),
    vision.RandomVerticalFlip(),
    vision.RandomRotation(40, expand=True),
    vision.RandomColorAdjust(0.4, 0.4, 0.4, 0.2),
    vision.RandomErasing(value="random"),
    vision.RandAugment(3),
    transforms.RandomChoice(
        [vision.Pad(1), transforms.Compose([lambda x: x + pf.rng().integers(9, dtype=np.uint8), vision.RandomCrop(5)])]
    ),
]


@pytest.mark.parametrize("transform", RANDOM, ids=lambda transform: type(transform).__name__)
@pytest.mark.parametrize("shape", [(16, 18, 3), (16, 18)])
def test_a_random_transform_varies_by_row_and_not_with_the_chunks(transform, shape):
    images = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)[None].repeat(24, 0)
    together, before = mapped(images, transform), images.copy()
    with tuned(planned_rows=1):
        assert all(map(np.array_equal, together, mapped(images, transform, num_parallel_workers=2)))
    assert len({image.tobytes() for image in together}) > 1 and np.array_equal(images, before)


@pytest.mark.parametrize(
    "transform",
    [
        vision.RandomCrop(50, 8, fill_value=0, kinds=KINDS),
        vision.CenterCrop((30, 70), kinds=KINDS),
        vision.RandomVerticalFlip(kinds=KINDS),
        vision.RandomRotation(180, expand=True, kinds=KINDS),
        vision.Resize(23, kinds=KINDS),
    ],
)
def test_masks_and_boxes_follow_the_image(transform):
    mask = np.zeros((40, 60), np.int64)
    mask[10:24, 20:36] = 1000
    scene = {"image": (mask > 0)[..., None].repeat(3, 2) * np.uint8(255), "mask": mask, "boxes": [[20, 10, 36, 24]]}
    for row in (
        pf.GeneratorDataset([scene] * 10 + [scene | {"boxes": []}]).map(transform, KINDS).create_dict_iterator(1, True)
    ):
        ys, xs = np.nonzero(row["mask"])
        assert (
            set(np.unique(row["mask"])) == {0, 1000}
            and np.mean((row["image"][..., 0] > 127) != (row["mask"] > 0)) < 0.02
        )
        assert all(np.allclose(box, [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], atol=1.6) for box in row["boxes"])


@pytest.mark.parametrize("mixer", [vision.MixUpBatch(), vision.CutMixBatch()])
@pytest.mark.parametrize("layout", [vision.Rescale(1, 0), vision.HWC2CHW()])
def test_mixed_labels_say_how_much_of_each_image_is_there(mixer, layout):
    data = pf.NumpySlicesDataset(
        {"image": np.arange(8, dtype=np.uint8).repeat(1200).reshape(8, 20, 20, 3) * 30, "label": np.arange(8)}
    )
    (batch,) = (
        data.map(layout)
        .map(transforms.OneHot(8), "label")
        .batch(8)
        .map(mixer, ["image", "label"])
        .create_dict_iterator(1, True, seed=0)
    )
    assert np.allclose(batch["image"].mean((1, 2, 3)), batch["label"] @ np.arange(8) * 30, atol=0.6)
    assert (batch["label"].max(1) < 1).any() and batch["label"].dtype == np.float32


def test_pil_images_pass_between_callables_untouched():
    steps = [vision.ToPIL(), lambda image: image.rotate(180), ImageOps.mirror, vision.VerticalFlip()]
    images = np.random.default_rng(0).integers(256, size=(3, 8, 8, 3), dtype=np.uint8)
    assert np.array_equal(mapped(images, steps, **PROCESSES), images)


@pytest.mark.parametrize("damage", ["cut JPEG", "cut PNG", "empty", "hole", "text"])
def test_a_damaged_image_is_named_or_skipped(tmp_path, damage):
    jpeg, png = (encoded(Image.fromarray(photos.chelsea()), form) for form in ("JPEG", "PNG"))
    broken = {
        "cut JPEG": jpeg[:9000],
        "cut PNG": png[:9000],
        "empty": b"",
        "hole": jpeg[:5000] + jpeg[-900:],
        "text": b"<html>",
    }
    (tmp_path / "cat").mkdir()
    for name, data in {"1.jpg": jpeg, "2.jpg": broken[damage], "3.jpg": png}.items():
        (tmp_path / "cat" / name).write_bytes(data)
    with raises(ValueError, "2.jpg"):
        list(pf.ImageFolderDataset(tmp_path, decode=True).map(vision.Resize(8)))
    with pytest.warns(pf.PipeflowWarning, match="2.jpg"):
        assert len(rows(pf.ImageFolderDataset(tmp_path).map([vision.Decode(), vision.Resize(8)], on_error="skip"))) == 2


def test_an_image_that_claims_too_many_pixels_is_refused():
    jpeg, png = (bytearray(encoded(Image.new("RGB", (8, 8)), form)) for form in ("JPEG", "PNG"))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, 60_000, 60_000)
    struct.pack_into(">II", png, 16, 60_000, 60_000)
    struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
    for data in (jpeg, png):
        with raises(ValueError, "limit of 134,217,728"):
            vision.Decode()(bytes(data))


def test_steps_in_the_wrong_order_say_so():
    image = np.zeros((8, 8, 3), np.uint8)
    with raises(ValueError, "is_hwc=False"):
        mapped([image], [vision.ToTensor(), vision.Normalize([0] * 3, [1] * 3)])
    with raises(ValueError, "channels first"):
        mapped([image], [vision.ToTensor(), vision.Resize(4)])
    with raises(TypeError, "decode it first"):
        mapped([b"abc"], vision.Resize(4))
