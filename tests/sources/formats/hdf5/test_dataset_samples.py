"""`groups` that names datasets, each of which is the field "."."""

import h5py
import numpy as np
import pytest

import stoker
from stoker import transforms as T
from tests.sources.formats.members.support import assert_images, epoch, pixels, png
from tests.sources.formats.remote_copies import assert_same

EACH = {"fields": {"image": "."}, "sample_axis": None}
STORED = {
    "strings": lambda k: {"data": np.bytes_(png(k))},
    "opaque": lambda k: {"data": np.void(png(k))},
    "bytes": lambda k: {"data": np.frombuffer(png(k), "u1")},
    "gzip": lambda k: {"data": np.frombuffer(png(k), "u1"), "compression": "gzip"},
    "pixels": lambda k: {"data": pixels(k).transpose(2, 0, 1), "compression": "gzip"},
}


def write(path, kind, userblock=0):
    with h5py.File(path, "w", userblock_size=userblock) as file:
        for k in range(11):
            file.create_dataset(f"images/{k}", **STORED[kind](k)).attrs["label"] = k
    return path


@pytest.mark.parametrize("kind", STORED)
def test_each_dataset_is_a_sample(tmp_path, kind):
    path = write(tmp_path / "a.h5", kind, userblock=512)
    transform = None if kind == "pixels" else {"image": T.Decode()}
    for groups, numbers in (("images/*", range(11)), (["images/7", "/images/2"], [7, 2])):
        source = stoker.HDF5(path, groups=groups, **EACH)
        assert_images(epoch(source, transform=transform)["image"], numbers)
    assert source.name(1).startswith(f"{path}:/images/2")
    with pytest.raises(stoker.ConfigError, match="images/11"):
        stoker.HDF5(path, groups=["images/0", "images/11"], **EACH)


@pytest.mark.parametrize("kind", ["strings", "bytes", "pixels"])
def test_attributes_are_constants(tmp_path, kind):
    path = write(tmp_path / "a.h5", kind)
    source = stoker.HDF5(path, groups="images/*", constants={"label": "@label"}, **EACH)
    got = epoch(source, transform=None if kind == "pixels" else {"image": T.Decode()})
    assert got["label"].tolist() == list(range(11))
    assert_images(got["image"], range(11))


def test_a_url_gives_the_same(tmp_path, http_server):
    local = stoker.HDF5(write(tmp_path / "a.h5", "strings"), groups="images/*", **EACH)
    options = {"groups": "images/*", "storage_options": http_server.storage_options, **EACH}
    assert_same(
        stoker.HDF5(http_server.url("a.h5"), **options), local, transform={"image": T.Decode()}
    )
