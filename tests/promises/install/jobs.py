"""The main job, and a tiny one for each extra: python jobs.py NAME...

It runs where only Stoker is installed, so it imports nothing of the tests.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import stoker
from stoker import transforms as T

IMAGES = np.random.default_rng(0).integers(256, size=(64, 3, 8, 8), dtype=np.uint8)
LABELS = np.arange(len(IMAGES))


def assert_rows(source, field="image", expected=IMAGES):
    with stoker.Loader(source, 16) as loader:
        assert_array_equal(np.concatenate([batch[field] for batch in loader]), expected)


def url(server):
    return json.loads(Path("urls.json").read_text())[server]


def main():
    assert Path(stoker.__file__).is_relative_to(sys.prefix)
    steps = {"image": [T.RandomHorizontalFlip(), T.ToFloat(), T.Normalize(0.5, 0.25)]}
    first, second = (
        stoker.Loader(stoker.HDF5("rows.h5"), 16, shuffle=True, transform=steps) for _ in range(2)
    )
    batches = [next(iter(first))]
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    batches += second
    labels, images = (np.concatenate([x[name] for x in batches]) for name in ("label", "image"))
    assert sorted(labels) == LABELS.tolist() != labels.tolist()
    assert_allclose(np.sort(images), np.sort(IMAGES[labels] / 255 - 0.5) / 0.25, atol=1e-5)
    assert not second.stats().fallbacks, second.stats()

    steps = {"image": [T.RandomResizedCrop(8), T.ToFloat()]}
    with stoker.Loader(stoker.ImageFolder("photos"), 8, transform=steps) as loader:
        [batch] = loader
        assert not loader.stats().fallbacks, loader.stats()
    assert_allclose(batch["image"].mean(axis=(2, 3)), IMAGES[:8, :, 0, 0] / 255, atol=0.02)
    assert batch["label"].tolist() == [0] * 4 + [1] * 4


def torch():
    [batch] = stoker.Loader(stoker.HDF5("rows.h5"), 64, output="torch")
    assert batch["image"].long().sum().item() == IMAGES.sum()


def caffe():
    with stoker.Loader.from_caffe("net.prototxt") as loader:
        assert_array_equal(next(iter(loader))["label"], LABELS[:16])


def cuda(version):
    """Without a GPU, the libraries must still load."""
    import stoker.devices.cuda

    assert stoker.devices.cuda.cupy.cuda.nvrtc.getVersion()[0] == version


def cuda12():
    cuda(12)


def cuda13():
    cuda(13)


def gl(name="gl"):
    from stoker import textures

    tensor = textures.image_input(stoker.device(name), IMAGES[0].transpose(1, 2, 0), (8, 8))
    largest = textures.max_pool2d(tensor, 8).read()[0, 0, :3]
    assert_array_equal(largest, IMAGES[0].max(axis=(1, 2)))


def gles():
    gl("gles")


def hdf5_filters():
    assert_rows(stoker.HDF5("bzip2.h5"))


def meshes():
    from stoker import volume

    mesh = volume.mesh(volume.Scene.create((-1, -1, -1), (1, 1, 1), cell=0.2, opacity=0.9))
    assert mesh.is_watertight
    assert_allclose(mesh.extents, 2, atol=0.2)
    for kind in ("glb", "obj", "ply"):
        assert mesh.export(file_type=kind)


def onnx():
    from stoker import textures

    images = IMAGES.astype(np.float32) / 128 - 1
    network = textures.Network.from_onnx("model.onnx", calibrate=images)
    assert_allclose(network(images[0]), images[0, ::-1].clip(min=0), atol=0.02)


def opencl():
    steps = {"image": [T.RandomHorizontalFlip(p=1)]}
    [batch] = stoker.Loader(stoker.HDF5("rows.h5"), 64, transform=steps, device="opencl")
    assert_array_equal(batch["image"].get(), IMAGES[..., ::-1])


def parquet():
    assert_rows(stoker.Parquet("rows.parquet"), "label", LABELS)


def plot():
    Path("plot.png").unlink(missing_ok=True)
    command = [Path(sys.executable).with_name("stoker"), "stream", "series.csv", "--depth", "8"]
    if subprocess.run([*command, "--plot", "plot.png"], stdout=subprocess.DEVNULL).returncode:
        sys.exit(1)
    assert np.ptp(Image.open("plot.png").convert("L")) > 200


def postgres():
    from stoker import streams

    assert_array_equal(streams.sql(url("postgres"), "series").load()[1][:, 0], LABELS)


def remote():
    assert_rows(stoker.HDF5(url("http")))


def streams():
    from stoker import streams

    windows = streams.Windows(streams.read("series.csv"), depth=63, horizon=1)
    assert_rows(windows, "past", LABELS[None, None, :63])


def zarr():
    assert_rows(stoker.Zarr("rows.zarr"))


if __name__ == "__main__":
    for job in sys.argv[1:]:
        try:
            globals()[job.replace("-", "_")]()
        except stoker.StokerError as error:
            sys.exit(str(error))
        print(job)
