"""Files and folders that are not what they were opened as."""

import gzip
import pickle
import struct

import h5py
import numpy as np
import pytest
from PIL import Image

import stoker

NIFTI = struct.pack("<i", 348).ljust(344, b"\0") + b"n+1\0" + bytes(range(256))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.nii", NIFTI, "it is NIfTI"),
        ("a.nii.gz", gzip.compress(NIFTI), "it is NIfTI"),
        ("a.h5.gz", gzip.compress(b"\x89HDF\r\n\x1a\n"), "compressed with gzip"),
        ("a.dcm", bytes(128) + b"DICM", "it is DICOM"),
        ("a.pkl", pickle.dumps([1]), "it is a pickle"),
        ("a.raw", np.arange(999.0).tobytes(), "nor in another format that Stoker reads"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_other_formats_are_named(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(stoker.DataError, match=f"{name} is .*not an HDF5 file.*{cause}") as caught:
        stoker.open(tmp_path / name)
    assert "UTF-8" not in str(caught.value)
    if "NIfTI" in cause:
        with pytest.raises(stoker.DataError, match=cause):
            stoker.open(tmp_path)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("pattern", ["a%d.h5", "a_%03d.h5"])
def test_members_of_a_family(tmp_path, libver, pattern):
    options = {"driver": "family", "memb_size": 8192, "libver": libver}
    with h5py.File(tmp_path / pattern, "w", **options) as file:
        file["x"] = np.arange(15_000.0)
    for path in (tmp_path, *(tmp_path / (pattern % number) for number in (0, 1, 12))):
        with pytest.raises(stoker.DataError, match="family driver"):
            stoker.HDF5(path)


def test_the_metadata_of_a_split_file(tmp_path):
    with h5py.File(tmp_path / "a", "w", driver="split") as file:
        file["x"] = np.arange(9)
    with pytest.raises(stoker.DataError, match="split or multi driver"):
        stoker.HDF5(tmp_path / "a-m.h5")


def test_splits_are_no_classes(tmp_path):
    for folder in ("data/train/cat", "data/val/cat", "vehicles/train", "vehicles/bus"):
        (tmp_path / folder).mkdir(parents=True)
        Image.new("RGB", (2, 2)).save(tmp_path / folder / "a.png")
    with pytest.warns(stoker.StokerWarning, match="look like splits"):
        stoker.open(tmp_path / "data")
    assert stoker.open(tmp_path / "vehicles").classes == ["bus", "train"]
