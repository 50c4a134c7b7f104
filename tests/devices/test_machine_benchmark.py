"""The run that `make test-gpu` ends with, at a tiny size on the processor."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.loader.support import run_python

torch = pytest.importorskip("torch")

from benchmarks import resnet  # noqa: E402
from benchmarks.peers import workloads  # noqa: E402
from benchmarks.suites import machine  # noqa: E402

COLOURS = [(200, 10, 30), (0, 90, 250)]


@pytest.fixture
def photos(tmp_path):
    for label, colour in enumerate(COLOURS):
        (tmp_path / str(label)).mkdir()
        Image.new("RGB", (300, 240), colour).save(tmp_path / str(label) / "0.jpg")
    return tmp_path


def test_the_network_has_the_parameters_of_resnet_50():
    with torch.device("meta"):
        network = resnet.resnet(resnet.RESNET_50, 64)
    assert sum(x.numel() for x in network.parameters()) == 25_557_032


def test_every_feed_trains_on_the_same_kind_of_batch(photos, monkeypatch):
    seen, training_step = [], resnet.training_step

    def noting(*arguments):
        step = training_step(*arguments)
        return lambda *batch: seen.append(batch) or step(*batch)

    monkeypatch.setattr(resnet, "training_step", noting)
    monkeypatch.setattr(machine, "usable_cores", lambda: 1)
    size = machine.Size((1,), 2, batch_size=2, untimed_steps=1, timed_steps=1, rounds=1)
    rates = machine.training(photos, size, torch.device("cpu"))
    assert rates.keys() == {machine.STOKER, machine.PEER, machine.READY} and len(seen) == 6
    for images, labels in seen:
        assert (images.shape, images.dtype) == ((2, 3, 224, 224), torch.float32)
        expected = (np.take(COLOURS, labels, axis=0) / 255 - workloads.MEAN) / workloads.STD
        assert np.allclose(images.mean((2, 3)), expected, atol=0.05)


def test_memory_does_not_cap_the_curve_of_a_large_machine(tmp_path):
    path = machine._write_gzip(tmp_path / "rows.h5", 4096)
    engine = machine.streamed_loader(path, 4096, threads=64, loop=True)._engine
    assert engine._plan.streaming
    assert engine._open_pipeline({}).concurrency.busy == 64


def test_it_needs_no_library_beyond_the_core_and_torch():
    code = """
        import sys
        extras = "matplotlib zarr pyarrow pandas pyopencl hdf5plugin obstore jax torchvision"
        sys.modules.update(dict.fromkeys(extras.split()))
        import benchmarks.__main__, benchmarks.suites.devices, benchmarks.suites.machine
    """
    run_python(code, cwd=Path(__file__).parents[2])
