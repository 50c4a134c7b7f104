"""Flipped and cut files, read in a process whose memory and time are capped."""

import gzip
import random
import resource
import shutil
import struct
import tarfile
from pathlib import Path

import numpy as np
import psutil
import pytest

import stoker
from stoker import volume
from tests.loader.support import run_python
from tests.sources.formats.hdf5.support import chunk_places, flip, write

TRIALS, MEMORY_CAP = 60, 1 << 30
PIXELS = np.random.default_rng(0).integers(10, size=(20, 3073), dtype=np.uint8)


def read_all(source):
    with stoker.Loader(source, 8) as loader:
        return [values.tobytes() for batch in loader for values in batch.values()]


def cifar(folder):
    PIXELS.tofile(folder / "data_batch_1.bin")
    with tarfile.open(path := folder / "cifar.tar.gz", "w:gz") as archive:
        archive.add(folder / "data_batch_1.bin", "data_batch_1.bin")
    return [path], 0, lambda: read_all(stoker.Cifar(path))


def idx(folder):
    images, labels = folder / "train-images-idx3-ubyte.gz", folder / "train-labels-idx1-ubyte.gz"
    images.write_bytes(gzip.compress(struct.pack(">4i", 0x803, 20, 7, 439) + PIXELS.tobytes()))
    labels.write_bytes(gzip.compress(struct.pack(">2i", 0x801, 20) + PIXELS[:, 0].tobytes()))
    return [images, labels], 0, lambda: read_all(stoker.Mnist(folder))


def hdf5(folder):
    path = write(folder / "a.h5", {"x": PIXELS}, chunks=(4, 3073), compression="gzip")
    return [path], min(chunk_places(path, "x"))[0], lambda: read_all(stoker.HDF5(path))


def scene(folder):
    def read():
        opened = volume.Scene.open(folder)
        return [opened.leaves(block).density.tobytes() for block in opened.blocks]

    shutil.copytree(Path(__file__).parent / "volume/scene_version_1", folder, dirs_exist_ok=True)
    return sorted(folder.rglob("*.bin")), 0, read


def count_refusals(kind, folder):
    paths, data_start, read = globals()[kind](Path(folder))
    expected, dice, refusals = read(), random.Random(0), 0
    cap = psutil.Process().memory_info().data + MEMORY_CAP
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    for trial in range(TRIALS):
        path = dice.choice(paths)
        whole = path.read_bytes()
        place = dice.randrange(data_start, len(whole))
        flip(path, place, 1 << dice.randrange(8)) if trial % 3 else path.write_bytes(whole[:place])
        try:
            assert read() == expected
        except stoker.DataError:
            refusals += 1
        path.write_bytes(whole)
    return refusals


@pytest.mark.parametrize("kind", ["cifar", "idx", "hdf5", "scene"])
def test_damage_is_refused_or_harmless(tmp_path, kind):
    code = """
        import sys
        from tests.test_damage_under_caps import count_refusals
        print(count_refusals(*sys.argv[1:]))
    """
    assert int(run_python(code, kind, tmp_path, cwd=Path(__file__).parents[1])) > TRIALS // 2
