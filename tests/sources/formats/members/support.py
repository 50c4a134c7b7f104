"""Writes archives with the standard library, and reads sources through a loader."""

import io
import json
import tarfile

import numpy as np
from PIL import Image

import stoker


def pixels(number, side=8):
    return np.random.default_rng(number).integers(256, size=(side, side, 3), dtype=np.uint8)


def png(number, side=8):
    Image.fromarray(pixels(number, side)).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


def npy(values):
    np.save(stream := io.BytesIO(), values)
    return stream.getvalue()


def sample(number, side=8):
    """Its members, by name."""
    members = {
        "png": png(number, side),
        "cls": b"%d" % number,
        "txt": f"caption {number} \u00e9".encode(),
        "json": json.dumps({"size": {"w": number + 0.5}, "url": f"u{number}"}).encode(),
    }
    return {f"{number:04}.{extension}": data for extension, data in members.items()}


def samples(numbers, side=8):
    return {name: data for number in numbers for name, data in sample(number, side).items()}


def write_tar(path, members, mode="w"):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, mode) as tar:
        for name, data in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return path


def batches_of(source, batch_size=4, **options):
    with stoker.Loader(source, batch_size, ids=True, output="numpy", **options) as loader:
        return list(loader)


def epoch(source, batch_size=4, **options):
    """Each field of all the samples, in the order of their delivery."""
    return joined(batches_of(source, batch_size, **options))


def joined(batches):
    return {name: np.concatenate([x[name] for x in batches]) for name in batches[0]}


def damaged(source, **options):
    """The ids that are masked."""
    got = epoch(source, on_error="mask", **options)
    return sorted(got["_id"][~got["_valid"]].tolist())


def assert_images(images, numbers, side=8):
    expected = np.array([pixels(x, side).transpose(2, 0, 1) for x in numbers])
    np.testing.assert_array_equal(images, expected, strict=True)
