"""What most users do, on the native routes. CI also runs this on the built wheel."""

import importlib.metadata
import subprocess
import sys

import h5py
import numpy as np

import stoker
from stoker import transforms as T
from tests.codecs.images.support import NORMALISE, encode, normalised, opened, photo, planar, write


def test_every_native_route_works():
    command = [sys.executable, "-m", "stoker.cli", "--version"]
    name, libraries, *routes = subprocess.check_output(command, text=True).splitlines()
    assert name == f"stoker {stoker.__version__}"
    assert f"imagecodecs {importlib.metadata.version('imagecodecs')}" in libraries
    expected = ["HDF5 chunks", "gzip", "zstd", "lz4", "blosc", "blosc2", "JPEG"]
    assert routes == [f"{route}: native" for route in expected]


def test_gzip_hdf5_is_streamed_and_augmented(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(2000, 3, 16, 16), dtype=np.uint8)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("image", data=images, chunks=(4, 3, 16, 16), compression="gzip")
        file["label"] = np.arange(len(images))
    steps = {"image": [T.CenterCrop(12), T.RandomHorizontalFlip(), *NORMALISE]}
    source = stoker.HDF5(tmp_path / "a.h5")
    with stoker.Loader(source, 32, shuffle=True, transform=steps, memory="1MB") as loader:
        batches = list(loader)
        stats = loader.stats()

    labels, got = (np.concatenate([x[name] for x in batches]) for name in ("label", "image"))
    assert sorted(labels) == list(range(len(images))) != labels.tolist()
    expected = normalised(images[labels, :, 2:-2, 2:-2])
    flipped = np.abs(got - expected).max(axis=(1, 2, 3)) > 1e-4
    expected[flipped] = expected[flipped, ..., ::-1]
    np.testing.assert_allclose(got, expected, atol=1e-4)
    assert 0.4 < flipped.mean() < 0.6
    assert stats.decoded_chunks >= len(images) // 4
    assert stats.fallbacks == ()


def test_a_folder_of_jpegs_is_decoded_and_resized(tmp_path):
    files = {f"{'ab'[n // 5]}/{n}.jpg": encode(photo(60 + n, 80 - n, seed=n)) for n in range(10)}
    source = stoker.ImageFolder(write(tmp_path, files))
    steps = {"image": [T.Resize((32, 40)), *NORMALISE]}
    with stoker.Loader(source, 10, shuffle=True, transform=steps, ids=True) as loader:
        [batch] = loader
        assert loader.stats().fallbacks == ()

    resized = np.stack([planar(opened(x).resize((40, 32), 2)) for x in files.values()])
    np.testing.assert_allclose(batch["image"], normalised(resized[batch["_id"]]), atol=0.03)
    np.testing.assert_array_equal(batch["label"], batch["_id"] // 5)
