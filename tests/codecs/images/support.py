"""Image files to test with, and what Pillow makes of them."""

import io
import zlib

import numpy as np
from PIL import Image, ImageOps

import stoker
from stoker import transforms as T
from stoker.codecs.images import Encoding, decode_image

MEAN, STD = (0.5, 0.4, 0.3), (0.2, 0.25, 0.3)
NORMALISE = [T.ToFloat(), T.Normalize(MEAN, STD)]


def photo(height, width, seed=0):
    """Colourful blobs with some grain: unlike itself under any flip or shift."""
    rng = np.random.default_rng(seed)
    coarse = rng.integers(0, 256, (height // 12 + 2, width // 12 + 2, 3), np.uint8)
    smooth = np.asarray(Image.fromarray(coarse).resize((width, height), Image.BICUBIC))
    return Image.fromarray((smooth + rng.normal(0, 4, smooth.shape)).clip(0, 255).astype(np.uint8))


def encode(image, kind="JPEG", **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def chunk(kind, content):
    """One of a PNG's."""
    return len(content).to_bytes(4) + kind + content + zlib.crc32(kind + content).to_bytes(4)


def decoded(data, mode="RGB", upright=True):
    return decode_image(io.BytesIO(data), Encoding(mode, upright))


def oriented(orientation, endian="<"):
    exif = Image.Exif()
    exif.endian, exif[0x010F], exif[0x0112] = endian, "A maker", orientation
    return exif


def write(folder, files):
    """`files` is bytes by path, or a list of bytes."""
    if not isinstance(files, dict):
        files = {f"{number:03}.jpg": data for number, data in enumerate(files)}
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def opened(data):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")


def planar(image):
    return np.atleast_3d(image).transpose(2, 0, 1)


def normalised(images):
    return (images / 255 - np.reshape(MEAN, (3, 1, 1))) / np.reshape(STD, (3, 1, 1))


def epoch(source, transform=None, batch_size=8, **options):
    """All batches joined. A list of transforms is for the field "image"."""
    transform = {"image": transform} if isinstance(transform, list) else transform
    with stoker.Loader(
        source, batch_size, transform=transform, output="numpy", **options
    ) as loader:
        batches = list(loader)
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def images_of(folder, transforms=None, **options):
    return epoch(stoker.ImageFolder(folder), transforms, **options)["image"]


def psnr(actual, expected):
    error = np.mean((np.asarray(actual, float) - expected) ** 2)
    return 10 * np.log10(255**2 / max(error, 1e-10))


def assert_within(actual, expected, levels):
    assert actual.shape == np.shape(expected)
    assert np.abs(actual.astype(float) - expected).max() <= levels
