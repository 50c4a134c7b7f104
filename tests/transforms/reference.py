"""What each transform means, one sample at a time, in plain NumPy. It imports nothing of Stoker.

A step is `(name, arguments)`, with the arguments of the transform of that name. Which draw a
transform uses is spelled out here too, since checkpoints rely on it never changing.
"""

import hashlib

import ml_dtypes
import numpy as np


def salt_of(*parts):
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def splitmix(key, number):
    bits = (int(key) + number * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def fraction(key, number):
    return (splitmix(key, number) >> 32) / 2**32


def transformed(steps, batch, keys, entry=("x",)):
    """The batch after `steps`. Floats are float64, so that only the product rounds."""
    samples = []
    for sample, key in zip(batch, keys, strict=True):
        for place, (name, arguments) in enumerate(steps):
            sample = STEPS[name](sample, key, salt_of(*entry, place), **arguments)
        samples.append(sample)
    return np.stack(samples)


def result_dtype(steps, dtype):
    names = [arguments.get("dtype", "float32") for name, arguments in steps if name == "ToFloat"]
    return np.dtype(getattr(ml_dtypes, names[-1], names[-1]) if names else dtype)


def pad(image, left, top, right, bottom, fill=0, mode="constant"):
    widths = [(0, 0)] * (image.ndim - 2) + [(top, bottom), (left, right)]
    if mode != "constant":
        return np.pad(image, widths, mode)
    outside = np.pad(np.zeros(image.shape, bool), widths, constant_values=True)
    fill = np.reshape(fill, (-1, 1, 1) if np.size(fill) > 1 else ()).astype(image.dtype)
    return np.where(outside, fill, np.pad(image, widths))


def random_crop(
    image, key, salt, size, padding=0, pad_if_needed=False, fill=0, padding_mode="constant"
):
    height, width = np.broadcast_to(size, 2).tolist()
    left, top, right, bottom = np.resize(padding, 4).tolist()
    down = max(height - image.shape[-2] - top - bottom, 0) if pad_if_needed else 0
    across = max(width - image.shape[-1] - left - right, 0) if pad_if_needed else 0
    image = pad(image, left + across, top + down, right + across, bottom + down, fill, padding_mode)
    y = int(fraction(key, salt_of(salt, -2)) * (image.shape[-2] - height + 1))
    x = int(fraction(key, salt_of(salt, -1)) * (image.shape[-1] - width + 1))
    return image[..., y : y + height, x : x + width]


def center_crop(image, key, salt, size):
    height, width = np.broadcast_to(size, 2).tolist()
    down, across = max(height - image.shape[-2], 0), max(width - image.shape[-1], 0)
    image = pad(image, across // 2, down // 2, (across + 1) // 2, (down + 1) // 2)
    y, x = round((image.shape[-2] - height) / 2), round((image.shape[-1] - width) / 2)
    return image[..., y : y + height, x : x + width]


def flip(sample, key, salt, axis, p=0.5):
    return np.flip(sample, axis) if fraction(key, salt) < p else sample


def to_float(sample, key, salt, dtype=None):
    white = np.iinfo(sample.dtype).max if sample.dtype.kind == "u" else 1
    return sample.astype(np.float64) / float(white)


def normalize(sample, key, salt, mean, std, axis=-3):
    def along(values):
        return np.reshape(values, (-1,) + (1,) * (sample.ndim - 1 - axis % sample.ndim))

    mean, std = (along(values) if np.size(values) > 1 else values for values in (mean, std))
    return (sample.astype(np.float64) - mean) / std


STEPS = {
    "RandomCrop": random_crop,
    "CenterCrop": center_crop,
    "RandomFlip": flip,
    "RandomHorizontalFlip": lambda *given, p=0.5: flip(*given, -1, p),
    "RandomVerticalFlip": lambda *given, p=0.5: flip(*given, -2, p),
    "ChannelsFirst": lambda sample, *_: np.moveaxis(sample, -1, -3),
    "ChannelsLast": lambda sample, *_: np.moveaxis(sample, -3, -1),
    "ToFloat": to_float,
    "Normalize": normalize,
    "Map": lambda sample, *_, fn: fn(sample[None].copy())[0],
}
