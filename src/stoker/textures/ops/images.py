"""Bring an image into a storage: turned, cropped and resized on the GPU."""

import functools
import numbers
from typing import Any

import numpy as np

from stoker.choices import parse_choice
from stoker.devices.gl import GLDevice
from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.textures.arguments import parse_device, parse_units
from stoker.textures.ops.operation import ShaderPass, output_layout, output_view, run_passes
from stoker.textures.rendering import glsl
from stoker.textures.rendering.renderer import renderer_of
from stoker.textures.tensors import packing
from stoker.textures.tensors.pictures import pixels_of
from stoker.textures.tensors.recycling import spare_storage
from stoker.textures.tensors.size import Size
from stoker.textures.tensors.storage import Storage, View, as_view
from stoker.units import parse_count

# After each number of clockwise quarter turns, the image's own directions for right and down.
_AXES = (((1, 0), (0, 1)), ((0, -1), (1, 0)), ((-1, 0), (0, -1)), ((0, 1), (-1, 0)))


def image_input(
    device: Any,
    image: Any,
    size: tuple[int, int] | None = None,
    *,
    crop: bool = True,
    interpolation: str = "bilinear",
    turns: int = 0,
    units: int | None = None,
    out: View | Storage | None = None,
) -> Storage:
    """An image as four channels on the GPU: turned, cropped and resized.

    Grey fills red, green and blue. Other missing channels are zero.

    Args:
        device: `"gl"`, `"gles"`, a GL device, or your own moderngl context.
        image: (height, width) or (height, width, 1 to 4) as uint8 or floats in [0, 1], a Pillow
            image, a moderngl texture, or a view or storage of four channels.
        size: The result's (width, height). By default that of `out`, or of the turned image.
        crop: Whether its centre is cut to the new proportions. Otherwise it is stretched.
        interpolation: `"bilinear"` or `"nearest"`. Shrinking does not antialias.
        turns: Quarter turns clockwise, which come first.
        units: As for `Storage`. By default those of a storage that is the image, or else all.
        out: A view or storage of the result's size, to write into. Its storage is returned.
    """
    device = parse_device(device)
    interpolation = parse_choice(
        interpolation, ("bilinear", "nearest"), "interpolation", any_case=True
    )
    if not isinstance(turns, numbers.Integral):
        raise ConfigError(f"turns must be a whole number of quarter turns, not {turns!r}")
    if isinstance(image, View | Storage):
        image, channels = as_view(image, "image"), 4
        units = parse_units(image.storage._units if units is None else units, device)
        if image.size.depth != 4:
            raise ConfigError(f"an image has 4 channels, not {image.size.depth}")
    elif isinstance(image, device.binding.Texture):
        units, channels = parse_units(units, device), image.components
    else:
        units, channels = parse_units(units, device), 4
        image = _stage(device, pixels_of(image), units)

    renderer = renderer_of(device)
    width, height, _ = renderer.tiles(image, "image").size
    turned = (height, width) if turns % 2 else (width, height)
    if size is None and out is not None:
        wanted = as_view(out, "out").size
        size = wanted.width, wanted.height
    target = turned if size is None else _parse_size(size)
    if isinstance(image, Storage) and target == turned and turns % 4 == 0 and out is None:
        image.push()  # Freshly staged, and already all that was asked for.
        return image

    result = output_view(out, device, Size(*target, 4), units)
    uniforms = _placement((width, height), target, turns % 4, bool(crop), interpolation)
    present = [channel < channels for channel in range(4)]
    shader = glsl.template("resize.glsl", interpolation=interpolation)
    with renderer:
        only = ShaderPass(
            {"x": renderer.input(image, "image")}, shader, {**uniforms, "present": present}
        )
        return run_passes(renderer, [only], result, is_own=out is None)


def _stage(device: GLDevice, pixels: Array, units: int) -> Storage:
    height, width, channels = pixels.shape
    storage = spare_storage(device, output_layout(device, Size(width, height, 4), units), units)
    if channels == 4:
        storage.push(pixels)
    else:
        planes = pixels.transpose(2, 0, 1)[np.newaxis]
        packing.pack_planes(planes, [storage._buffer.write_host()], storage._tiles)
    return storage


def _parse_size(size: Any) -> tuple[int, int]:
    if not isinstance(size, tuple | list) or len(size) != 2:
        raise ConfigError(f"size must be (width, height), not {size!r}")
    return parse_count(size[0], "width"), parse_count(size[1], "height")


@functools.lru_cache(maxsize=256)
def _placement(
    source: tuple[int, int], target: tuple[int, int], turns: int, crop: bool, interpolation: str
) -> dict[str, Array]:
    """The map from output positions to places in the image, which keeps their centres together."""
    scales = np.divide(source[::-1] if turns % 2 else source, target)
    if crop:
        scales[:] = scales.min()
    steps = np.array(_AXES[turns]) * scales[:, np.newaxis]
    start = (np.array(source) - 1) / 2 - (np.array(target) - 1) / 2 @ steps
    if interpolation == "nearest":
        # A place exactly between two pixels takes the later one, whatever float32 makes of it.
        start += np.sum(_AXES[turns], axis=0) * 0.25 / max(target)
    return {"start": start, "across": steps[0], "down": steps[1]}
