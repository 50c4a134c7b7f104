"""Max and average pooling."""

from stoker.errors import ConfigError
from stoker.textures.ops.operation import (
    Padding,
    ShaderPass,
    output_view,
    parse_padding,
    run_passes,
    slide,
    split,
)
from stoker.textures.rendering import glsl
from stoker.textures.rendering.renderer import renderer_of
from stoker.textures.tensors.size import Size
from stoker.textures.tensors.storage import Storage, View, as_view
from stoker.units import parse_count

# llvmpipe silently ends a shader's loops after 65,535 rounds in all.
_LARGEST_KERNEL = 250


def max_pool2d(
    view: View | Storage,
    kernel: int,
    stride: int | None = None,
    padding: Padding = "valid",
    *,
    out: View | Storage | None = None,
) -> Storage:
    """The largest value in each square window.

    Args:
        view: The input.
        kernel: The window's side, at most 250.
        stride: The step from one window to the next. By default `kernel`.
        padding: As for `conv2d`, and less than `kernel`.
        out: A view or storage of the result's size, to write into. Its storage is returned.
    """
    return _pool("largest", view, kernel, stride, padding, out)


def avg_pool2d(
    view: View | Storage,
    kernel: int,
    stride: int | None = None,
    padding: Padding = "valid",
    *,
    out: View | Storage | None = None,
) -> Storage:
    """The mean of each square window. Padding does not count.

    Args:
        view: The input.
        kernel: The window's side, at most 250.
        stride: The step from one window to the next. By default `kernel`.
        padding: As for `conv2d`, and less than `kernel`.
        out: A view or storage of the result's size, to write into. Its storage is returned.
    """
    return _pool("sum / count", view, kernel, stride, padding, out)


def _pool(
    expression: str,
    tensor: View | Storage,
    kernel: int,
    stride: int | None,
    padding: Padding,
    out: View | Storage | None,
) -> Storage:
    view = as_view(tensor, "the input")
    kernel = parse_count(kernel, "kernel")
    if kernel > _LARGEST_KERNEL:
        raise ConfigError(f"kernel is {kernel}, but the limit is {_LARGEST_KERNEL}; pool twice")
    stride = kernel if stride is None else parse_count(stride, "stride")
    window = slide(view.size, Size(kernel, kernel, 1), stride, parse_padding(padding), 0)
    if max(window.overhang) >= kernel:
        raise ConfigError(f"padding must be less than the kernel, {kernel}, not {padding!r}")
    result = output_view(out, view.storage.device, window.output, view.storage._units)
    shader = glsl.template("pooling.glsl", kernel=kernel, result=expression)
    with renderer_of(view.storage.device) as renderer:
        sources = split(renderer, view, view.size.depth // 4)
        passes = [ShaderPass({"x": x}, shader, {"window": window.uniform}) for x in sources]
        return run_passes(renderer, passes, result, is_own=out is None)
