"""What all operations share: their windows, their outputs, and one pass for each quad."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from stoker.choices import parse_choice
from stoker.devices.gl import GLDevice
from stoker.errors import ConfigError
from stoker.textures.rendering.renderer import Renderer, ShaderInput, refuse_feedback
from stoker.textures.tensors.layout import Layout
from stoker.textures.tensors.recycling import spare_storage
from stoker.textures.tensors.size import PADDINGS, Size
from stoker.textures.tensors.storage import Storage, View, as_view, plan_layout
from stoker.units import parse_count

Padding: TypeAlias = str | int | Sequence[int] | Sequence[Sequence[int]]

COPY = "void main() { gl_FragColor = x_0(position()); }"


class ShaderPass(NamedTuple):
    """One draw call, which computes one quad of an operation's output."""

    inputs: Mapping[str, ShaderInput]
    shader: str
    uniforms: Mapping[str, Any]


class Margins(NamedTuple):
    """The padding on each side of a tensor."""

    top: int
    bottom: int
    left: int
    right: int


class KernelWindow(NamedTuple):
    """The geometry of a convolution's or a pooling's window as it slides over the input."""

    output: Size
    uniform: tuple[int, int, int]  # The first window's corner, and the stride.
    overhang: Margins  # How far the windows reach beyond the input.


def parse_padding(padding: Any) -> str | Margins:
    """A rule's name, or else margins from one number, a pair, or a pair of pairs."""
    if isinstance(padding, str):
        return parse_choice(padding, PADDINGS, "padding", any_case=True)
    margins = np.array(padding, object)
    if margins.shape not in ((), (2,), (2, 2)):
        raise ConfigError(
            'padding must be "same", "valid", a number, (rows, columns) or '
            f"((top, bottom), (left, right)), not {padding!r}"
        )
    sides = margins.repeat(4 // margins.size)
    return Margins(*(parse_count(side, "padding", minimum=0) for side in sides))


@functools.lru_cache(maxsize=1024)
def slide(
    size: Size, kernel: Size, stride: int, padding: str | Margins, depth: int
) -> KernelWindow:
    if isinstance(padding, Margins):
        top, bottom, left, right = padding
        output = (size + Size(left + right, top + bottom, 0)).output(kernel, stride, "valid", depth)
    else:
        output = size.output(kernel, stride, padding, depth)
        left, top, _ = kernel // 2 - size.origin(kernel, stride, padding)
    right = max((output.width - 1) * stride + kernel.width - left - size.width, 0)
    bottom = max((output.height - 1) * stride + kernel.height - top - size.height, 0)
    return KernelWindow(output, (-left, -top, stride), Margins(top, bottom, left, right))


@functools.lru_cache(maxsize=1024)
def output_layout(device: GLDevice, size: Size, units: int) -> Layout:
    return plan_layout(device, size, pad=1, reserved=0, units=units)


def output_view(out: Storage | View | None, device: GLDevice, size: Size, units: int) -> View:
    """The caller's `out`, or else a recycled storage."""
    if out is None:
        return spare_storage(device, output_layout(device, size, units), units).view()
    view = as_view(out, "out")
    if view.size != size:
        raise ConfigError(f"the result is {size}, but out is {view.size}")
    return view


def run_passes(
    renderer: Renderer, passes: Sequence[ShaderPass], out: View, *, is_own: bool
) -> Storage:
    """Draw each quad of `out`, by one pass each.

    `is_own` says that the operation made `out` itself, so that it cannot be among the inputs.
    """
    if not is_own:
        for inputs, _, _ in passes:
            refuse_feedback(out, inputs)
    targets = None
    for quad, (inputs, shader, uniforms) in enumerate(passes):
        program = renderer.prepare(shader, inputs, uniforms)
        # Only once a shader has compiled does the output count as written.
        targets = targets or renderer.targets(out, "out")
        renderer.draw(program, inputs, targets[quad])
    return out.storage


def split(renderer: Renderer, view: View, parts: int) -> list[ShaderInput]:
    """Equal runs of a view's quads, each as an input of its own."""
    if parts == 1:
        return [renderer.input(view, "the input")]
    quads = view._tiles.quads
    step = len(quads) // parts
    runs = (view._of(quads[first : first + step]) for first in range(0, len(quads), step))
    return [renderer.input(run, "the input") for run in runs]
