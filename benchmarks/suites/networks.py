"""Pretrained networks in textures: agreement with PyTorch, the time of frames, and memory.

It needs `make peers ONLY=timm`, the models from Hugging Face, and the photos in ../shared/data.
"""

import functools
import math
import os
import subprocess
import time
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.datasets import made
from benchmarks.measure import figure, race, verdict
from stoker import textures

PROJECT = Path(__file__).resolve().parents[2]
PHOTOS = PROJECT.parent / "shared" / "data" / "images" / "photos"
PEER = Path(os.environ.get("STOKER_PEERS") or PROJECT / ".peers") / "timm" / "bin" / "python"
MOBILENET, RESNET = "mobilenetv2_100.ra_in1k", "resnet18.a1_in1k"
SIDES = {MOBILENET: 160, RESNET: 224}


def run(folder: Path) -> None:
    if not (PEER.exists() and PHOTOS.exists()):
        print("Left out: it needs ../shared/data, and make peers ONLY=timm")
        return
    # Read when the driver loads. The first frame must compile every shader.
    os.environ |= {"MESA_GLES_VERSION_OVERRIDE": "2.0", "MESA_SHADER_CACHE_DISABLE": "true"}
    for name in SIDES:
        data = made(folder / name, functools.partial(export, name))
        print(f"\n{name} at {SIDES[name]} x {SIDES[name]}")
        net = speed(name, data)
        agreement(net, data)


def export(name: str, folder: Path) -> None:
    script = PROJECT / "benchmarks" / "peers" / "with_timm.py"
    command = [PEER, script, name, str(SIDES[name]), PHOTOS, folder]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def _calibrating(count: int) -> np.ndarray:
    """Three photos in ten, so that each class has some on either side."""
    return np.isin(np.arange(count) % 10, (0, 3, 6))


def speed(name: str, data: Path):
    images = np.load(data / "images.npy")
    start = time.perf_counter()
    net = textures.Network.from_onnx(data / "model.onnx", images[_calibrating(len(images))])
    imported = time.perf_counter()
    net(images[1])
    end = time.perf_counter()
    print(f"  {net._device.description}")
    figure("seconds to import and calibrate", imported - start)
    figure("seconds of the first frame", end - imported)
    if name == MOBILENET:
        verdict("seconds from the file to the first result", end - start, at_most=15)

    def frame():
        net(images[1])
        return 1

    def frames_without_gpu_work():
        # All else stays, so packing, transfers and GL's calls that set state count as Python.
        with (
            mock.patch.object(net._device.binding.GL, "glDrawArrays", lambda *arguments: None),
            warnings.catch_warnings(action="ignore"),  # The output is then nonsense.
        ):
            return sum(frame() for _ in range(10))

    contenders = {"frames": frame, "without draws": frames_without_gpu_work}
    whole, python = race(f"Later frames of {name}", contenders, rounds=3, seconds=0.5).values()
    if name == MOBILENET:
        verdict("seconds of a frame", 1 / whole, at_most=0.53)
    else:
        figure("seconds of a frame", 1 / whole)
    verdict("Python's share of a frame", whole / python, at_most=0.1)
    _memory(net)
    return net


def _memory(net) -> None:
    (graph, levels, _), plan = net._calibrated, net._runner.plan
    sizes = [math.prod(shape) * x.nbytes for shape, x in zip(graph.shapes, levels, strict=True)]
    tensors = list(zip(sizes, graph.lifetimes(), strict=True))
    alive = max(sum(n for n, steps in tensors if step in steps) for step in range(len(sizes)))
    weights = sum(table.nbytes for table in plan.tables.values())
    activations = sum(4 * width * height for width, height in plan.sizes) - weights
    shaders = len({step.shader for step in plan.passes})
    print(f"  {len(plan.passes)} passes, {shaders} shaders, {weights:,} bytes of weights")
    verdict(f"{activations:,} bytes of activations / alive at once", activations / alive, at_most=2)


def agreement(net, data: Path) -> None:
    images, logits = np.load(data / "images.npy"), np.load(data / "logits.npy")
    unseen = ~_calibrating(len(images))
    ours, theirs = np.stack([net(image) for image in images[unseen]]), logits[unseen]
    same = np.mean(ours.argmax(axis=1) == theirs.argmax(axis=1))
    verdict(f"top-1 equal to PyTorch's, on {len(ours)} other photos", same, at_least=0.9)
    error = np.std(ours - theirs) / np.std(theirs)
    figure("deviation of the errors / that of the logits", error)
