"""Packing against a plain copy, uploads against moderngl's own, and a network's time in Python."""

import contextlib
from pathlib import Path
from unittest import mock

import moderngl
import numpy as np

import stoker
from benchmarks.measure import figure, race, verdict
from stoker import textures
from stoker.textures import Size, Storage

# Size and texture units: an image, and layers from shallow and wide to deep and narrow.
TENSORS = [
    (Size(640, 480, 4), None),
    (Size(256, 256, 8), None),
    (Size(128, 128, 32), None),
    (Size(56, 56, 128), 8),
    (Size(28, 28, 256), None),
    (Size(512, 512, 16), None),
]


def run(folder: Path) -> None:
    device = stoker.device("gl")
    print(device.context.info["GL_RENDERER"])
    for size, units in TENSORS:
        _transfers(Storage(device, size, units=units))
    for side in (32, 128):
        _network(device, side)


def _once(work):
    def contender():
        work()
        return 1

    return contender


def _transfers(storage: Storage) -> None:
    context, layout = storage.device.context, storage.layout
    tensor = np.random.default_rng(0).integers(0, 256, storage.size.shape, np.uint8)
    copy = np.empty_like(tensor)
    bare = [context.texture(layout.texture_size, 4) for _ in range(layout.texture_count)]
    packed = np.ones((len(bare), layout.nbytes // len(bare)), np.uint8)

    def bare_upload():
        for texture, data in zip(bare, packed, strict=True):
            texture.write(data)
        context.finish()

    def write_and_push():
        storage.write(tensor)
        storage.push()
        context.finish()

    def push_values():
        storage.push(tensor)
        context.finish()

    def copy_and_upload():
        np.copyto(packed.reshape(-1)[: tensor.size], tensor.reshape(-1))
        bare_upload()

    works = {
        "copy into an array": lambda: np.copyto(copy, tensor),
        "write (pack)": lambda: storage.write(tensor),
        "copy to a new array": tensor.copy,
        "read (unpack to a new array)": storage.read,
        "moderngl's upload of packed bytes": bare_upload,
        "write, then push": write_and_push,
        "push(values)": push_values,
        "limit: a plain copy, then that upload": copy_and_upload,
    }
    title = f"{storage.size}, packed {layout.pack[0]}x{layout.pack[1]}, {layout.nbytes:,} bytes"
    rates = race(title, {name: _once(work) for name, work in works.items()}, seconds=0.05)
    into, pack, fresh, unpack, upload, both, push, limit = rates.values()
    verdict("packing / copy", pack / into, at_least=0.5)
    verdict("unpacking / copy", unpack / fresh, at_least=0.5)
    verdict("time of write, then push / upload", upload / both, at_most=1.5)
    verdict("time of push(values) / upload", upload / push, at_most=1.5)
    figure("time of the limit / upload", upload / limit)
    for texture in bare:
        texture.release()


def _network(device, side: int) -> None:
    random = np.random.default_rng(0)
    image = random.integers(0, 256, (side, side, 3), np.uint8)
    layers = [
        (random.normal(0, 0.1, (3, 3, i, o)).astype("f4"), np.full(o, 0.1, "f4"), stride, padding)
        for i, o, stride, padding in [(3, 16, 2, "valid"), (16, 16, 1, "same"), (16, 32, 2, "same")]
    ]

    def frame():
        tensor = textures.image_input(device, image)
        for layer in layers:
            tensor = textures.conv2d(tensor, *layer)
        tensor.read()

    def frames_without_gpu_work():
        # All else stays, so packing and GL's calls that set state are counted as Python.
        with contextlib.ExitStack() as stack:
            for owner, method in [
                (moderngl.VertexArray, "render"),
                (moderngl.Texture, "write"),
                (moderngl.Texture, "read_into"),
            ]:
                stack.enter_context(mock.patch.object(owner, method, lambda *arguments: None))
            for _ in range(50):
                frame()
        return 50

    contenders = {"frames": _once(frame), "without draws and transfers": frames_without_gpu_work}
    title = f"Three 3x3 convolutions at {side}x{side}, from the image to the result on the host"
    whole, python = race(title, contenders, seconds=0.3).values()
    figure("milliseconds per frame", 1000 / whole)
    if side == 128:
        verdict("Python's share of a frame", whole / python, at_most=0.2)
