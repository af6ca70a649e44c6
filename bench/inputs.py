"""Seeded inputs that several workloads use."""

import numpy as np

MEAN, STD = [123.7, 116.3, 103.5], [58.4, 57.1, 57.4]


def lengths(count, mean):
    """Log-normal, as the lengths of sentences and click histories are."""
    drawn = np.random.default_rng(0).lognormal(np.log(mean) - 0.18, 0.6, count)
    return np.clip(drawn.round(), 1, 2048).astype(np.int64)


def save_sequences(folder, count, mean):
    sizes = lengths(count, mean)
    np.savez(folder / "sequences.npz", sizes=sizes, tokens=np.random.default_rng(1).integers(1, 50_000, sizes.sum()))


def load_sequences(folder):
    with np.load(folder / "sequences.npz") as stored:
        return np.split(stored["tokens"], np.cumsum(stored["sizes"])[:-1])


def save_photographs(folder, count, width, height, quality):
    """Parts of the photographs that scikit-image ships. A file's class is its number, modulo 10."""
    from PIL import Image
    from skimage import data

    generator = np.random.default_rng(0)
    originals = [Image.fromarray(photo()) for photo in (data.astronaut, data.coffee, data.chelsea, data.rocket)]
    for number in range(count):
        mosaic = Image.new("RGB", (width, height))
        for left in range(0, width, 500):
            for top in range(0, height, 375):
                photo, margin = originals[generator.integers(4)], generator.integers(40, size=2).tolist()
                mosaic.paste(photo.resize((500, 375), box=(*margin, *photo.size)), (left, top))
        (folder / "photos" / str(number % 10)).mkdir(parents=True, exist_ok=True)
        mosaic.save(folder / "photos" / str(number % 10) / f"{number}.jpg", quality=quality)
