"""Every kernel, with no report. Results are compared too, to show that the kernels really ran."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import stoker
from stoker import streams, volume
from stoker import transforms as T
from stoker.devices.kernel_source import c_type
from stoker.devices.opencl import OpenCLQueue
from stoker.fields import Field
from stoker.transforms.batch.mixer import WHOLE, Mixer, Mixture
from stoker.transforms.compiler.pipeline import DevicePipeline, split_stages
from stoker.transforms.compiler.stage import DevicePointer, DeviceWork
from tests.devices.support import get, put
from tests.loader.device.on_device import AUGMENT, assert_same, fetch, pictures
from tests.streams.stages.test_custom_stages import RELATIVE, SPREAD, relative, spread
from tests.streams.support import STAGES, all_windows, pushed, walk
from tests.transforms import cases
from tests.transforms.ops import test_augmentations, test_colors, test_policies
from tests.transforms.support import keys_for, make, on_host, samples, stages_for
from tests.volume import boxm2
from tests.volume.support import noise_view, open_blocks

PACKAGE = Path(stoker.__file__).parent

CHAINS = {
    name: (shape, dtype, make(steps))
    for name, (shape, dtype, steps, *_) in (cases.CASES | test_augmentations.CASES).items()
} | {
    "shrinking": ((2, 23, 19), "u1", [T.Resize((9, 7), "bilinear")]),
    "enlarging": ((1, 5, 6), "f2", [T.Resize((17, 19), "bilinear")]),
    "bicubic": ((2, 9, 19), "u1", [T.Resize((14, 7), "bicubic")]),
    "scale jitter": ((3, 9, 14), "u1", [T.ScaleJitter((12, 12)), T.RandomCrop(11, None, True)]),
    "zooming out": ((3, 5, 7), "u1", [T.RandomZoomOut((1, 2, 3)), T.RandomCrop(5)]),
    "a perspective": ((2, 9, 13), "u1", [T.RandomPerspective(p=0.8), T.RandomRotation(90)]),
    "a bicubic warp": ((2, 9, 13), "u1", [T.RandomRotation(90, "bicubic")]),
    "an elastic image": ((2, 9, 13), "f4", [T.ElasticTransform(20, 1)]),
    "a warped volume": (
        (2, 7, 8, 9),
        "f4",
        [T.RandomAffine3D(30, size=(5, 6, 6)), T.RandomElastic3D(4, 2, p=0.7)],
    ),
    "nearest": ((9, 9), "i8", [T.Resize((13, 5), "nearest")]),
    "a random box": ((3, 20, 27), "u1", [T.RandomResizedCrop(11), T.RandomHorizontalFlip()]),
}
CHAINS |= test_colors.CHAINS | test_policies.CHAINS


@pytest.fixture(scope="module", autouse=True)
def launched():
    """The names of the kernels that the tests have launched so far."""
    names, launch = set(), OpenCLQueue.launch

    def noted(queue, kernel, *arguments, **options):
        names.add(kernel.name)
        launch(queue, kernel, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OpenCLQueue, "launch", noted)
        yield names


def in_exact_memory(device, stages, batch, **more):
    """A loader's slots have room to spare, in which an access out of bounds would go unseen."""
    count, field = len(batch), Field(batch.shape[1:], batch.dtype)
    pipeline = DevicePipeline(device.current_queue(), field, stages, count)
    target = device.allocate((count, *pipeline.output.shape), pipeline.output.dtype)
    memories = put(device, keys_for(batch)), put(device, batch), target
    pipeline.launch(DeviceWork(count, *map(DevicePointer, memories), None, **more))
    return get(target)


@pytest.mark.parametrize("name", CHAINS)
def test_transforms(device, name):
    shape, dtype, transforms = CHAINS[name]
    batch = samples(shape, dtype, int(np.clip(4000 // np.prod(shape), 2, 9)))
    stages = stages_for({"x": transforms}, {"x": batch})["x"]
    first, rest = split_stages(stages, device)
    assert rest
    found, expected = in_exact_memory(device, rest, on_host(first, batch)), on_host(stages, batch)
    level = 1 if expected.dtype.kind in "iu" else 1e-5
    assert_allclose(found.astype("c16"), expected.astype("c16"), rtol=0.01, atol=level)


@pytest.mark.parametrize(("dtype", "share"), [("f2", 0.25), ("u1", 0)])
def test_mixing(device, dtype, share):
    batch, partners = samples((2, 7, 9), dtype, 4), [3, 1, 0, 2]
    mixer, mixture = Mixer(Field(batch.shape[1:], dtype)), Mixture(int(share * WHOLE), 2, 3, 7, 9)
    found = in_exact_memory(device, [mixer], batch, tables={mixer: mixture.table(partners)})
    batch[..., 2:, 3:] = (share * batch + (1 - share) * batch[partners])[..., 2:, 3:]
    assert_allclose(found, batch, atol=2e-3)


@pytest.mark.parametrize("device_memory", [None, "1MB"])
def test_a_loader(device, device_memory):
    source = pictures().subset(range(23))
    options = {"shuffle": True, "last": "pad", "transform": {"image": AUGMENT}}
    loader = stoker.Loader(source, 5, device=device, device_memory=device_memory, **options)
    assert_same(fetch(loader), fetch(stoker.Loader(source, 5, **options)))


STREAM_STAGES = {name: stage for name, (stage, *_) in STAGES.items()} | {
    "a user's": streams.Custom(spread, kernel=SPREAD, history=1, outputs="spread"),
    "a user's that rescales": streams.Custom(relative, kernel=RELATIVE, rescales=True),
}


@pytest.mark.parametrize("depth", [5, 70])  # Fewer columns than a group has threads, and more.
@pytest.mark.parametrize("name", STREAM_STAGES)
def test_streams(device, name, depth):
    times, values = walk(depth + 14, 3)
    values[-3, 2] = np.nan
    found, expected = (
        all_windows(pushed(times, values), depth, [STREAM_STAGES[name]], block=4, device=where)
        for where in (device, "cpu")
    )
    assert len(found) == len(expected) > 1
    assert_allclose(found[-1].values.get(), expected[-1].values, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("layout", "bits", "eye", "fov"),
    [("uneven", 8, (2.9, -1.7, 2.1), 25), ("pinwheel", 16, (0.61, 0.37, 0.43), 140)],
)
def test_volumes(device, tmp_path, layout, bits, eye, fov):
    view = noise_view(volume.Camera.look_at(eye, (0.5, 0.5, 0.5), 15, 10, fov=fov))
    blocks = boxm2.random_blocks(layout, bits=bits)

    def images(where, folder):
        with volume.Tracer(open_blocks(folder, blocks), where) as tracer:
            tracer.update(view)
            return tracer.render(view.camera), tracer.depth(view.camera), tracer.change(view)

    found, expected = images(device, tmp_path / "device"), images("cpu", tmp_path / "host")
    assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


def test_volumes_in_colour_with_parallel_rays(device, tmp_path):
    camera = volume.AffineCamera([[6, 3, 1, 1], [1, -2, -6, 9]], 11, 10)
    view, blocks = noise_view(camera, colour=True), boxm2.random_colour_blocks("single")

    def images(where, folder):
        with volume.Tracer(open_blocks(folder, blocks), where) as tracer:
            tracer.update(view)
            return np.dstack([tracer.render(camera), tracer.change(view)])

    found, expected = images(device, tmp_path / "device"), images("cpu", tmp_path / "host")
    assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("dtype", [np.uint16, np.uint64])
def test_the_fill_kernel(device, dtype):
    """Only CUDA needs it, but it is in the same dialect."""
    kernel = device.kernel(PACKAGE / "devices" / "fill.cl", "fill", {"ELEMENT": c_type(dtype)})
    memory = device.allocate((300,), dtype)
    device.current_queue().launch(kernel, 300, memory, np.int64(300), dtype(7), group=256)
    assert (get(memory) == 7).all()


def test_the_tests_above_have_launched_every_kernel(launched):
    text = "\n".join(path.read_text() for path in PACKAGE.rglob("*.cl"))
    assert launched == set(re.findall(r"^KERNEL void (\w+)", text, re.MULTILINE))
