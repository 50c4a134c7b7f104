"""Two-dimensional convolution, as one pass for each output quad."""

import functools

import numpy as np
from numpy.typing import ArrayLike

from stoker.choices import parse_choice
from stoker.devices.gl import GLDevice
from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.textures.arguments import parse_channels, parse_floats
from stoker.textures.network.graph import Convolution, Levels, Sliding
from stoker.textures.ops import wide
from stoker.textures.ops.operation import (
    COPY,
    KernelWindow,
    Padding,
    ShaderPass,
    output_view,
    parse_padding,
    run_passes,
    slide,
    split,
)
from stoker.textures.rendering import glsl
from stoker.textures.rendering.renderer import Renderer, refuse_feedback, renderer_of
from stoker.textures.tensors.recycling import spare_storage
from stoker.textures.tensors.size import Size
from stoker.textures.tensors.storage import Storage, View, as_view, plan_layout
from stoker.units import parse_count

_ACTIVATIONS = {
    "clamp": "sum",
    "relu6": "0.167 * sum",
    "sigmoid": (
        "0.5 + 0.05 * sum + clamp(0.1 * sum, -0.05, 0.05) + clamp(0.05 * sum, -0.125, 0.125)"
    ),
}
# Outside this range, each of the activations is 0 or 1, whatever the residual adds.
_USEFUL_SUMS = (-7.5, 6.5)
# Beside weights and origins: the bias, the window, and the sizes of the input and the residual.
_OTHER_UNIFORM_VECTORS = 8
# A shader that spells out more channels than these takes llvmpipe seconds to compile.
_WIDEST_IN_UNIFORMS = 64


def conv2d(
    view: View | Storage,
    weights: ArrayLike,
    bias: ArrayLike | None = None,
    stride: int = 1,
    padding: Padding = "same",
    groups: int = 1,
    *,
    activation: str = "clamp",
    residual: View | Storage | None = None,
    out: View | Storage | None = None,
) -> Storage:
    """activation(convolution + bias + residual), clamped to [0, 1].

    Args:
        view: The input.
        weights: (height, width, inputs of one group, outputs), with outputs in multiples of 4. An
            input of four channels also takes weights for fewer, such as RGB. Weights that the
            device's uniforms cannot hold, or of groups above 64 channels, go into a texture.
        bias: (outputs,). By default zero.
        stride: The step from one window to the next, on both axes.
        padding: `"same"` or `"valid"`, as in TensorFlow; a number; (rows, columns); or ((top,
            bottom), (left, right)).
        groups: Into how many groups the channels are split. Each holds whole quads; or `groups` is
            the depth, which is depthwise.
        activation: `"clamp"` for x, `"relu6"` for 0.167x, or `"sigmoid"` for 0.5 + 0.05x +
            clip(0.1x, ±0.05) + clip(0.05x, ±0.125).
        residual: A tensor of the result's size.
        out: A view or storage of the result's size, to write into. Its storage is returned.
    """
    view = as_view(view, "the input")
    device, units = view.storage.device, view.storage._units
    groups = parse_count(groups, "groups")
    depthwise = groups == view.size.depth
    filters = _parse_weights(weights, view.size.depth, groups)
    height, width, channels, outputs = filters.shape
    biases = parse_bias(bias, outputs).reshape(-1, 4)
    activation = parse_choice(activation, _ACTIVATIONS, "activation", any_case=True)
    kernel = Size(width, height, 1)
    window = slide(
        view.size, kernel, parse_count(stride, "stride"), parse_padding(padding), outputs
    )
    residual = None if residual is None else as_view(residual, "residual")
    if residual and residual.size != window.output:
        raise ConfigError(f"the result is {window.output}, but the residual is {residual.size}")
    result = output_view(out, device, window.output, units)
    if not _suits_uniforms(device, kernel, channels, view.size, window.output):
        layer = _as_layer(filters, biases.ravel(), groups, window)
        return _convolve_wide(view, layer, activation, residual, result)

    quads = outputs // 4
    # In this order, four inputs by four outputs make one column-major mat4.
    by_quad = filters.reshape(-1, quads, 4).swapaxes(0, 1)
    with renderer_of(device) as renderer:
        parts = quads if depthwise else groups
        sources = split(renderer, view, parts)
        if residual and max(len(source.textures) for source in sources) >= max(units, 2):
            view = _leave_a_unit_free(renderer, view)
            sources = split(renderer, view, parts)
        residuals = split(renderer, residual, quads) if residual else None
        masked = max(window.overhang) > view.storage.layout.pad
        shader = _shader(width, height, channels, masked, bool(residual), activation)
        passes = []
        for quad in range(quads):
            inputs = {"x": sources[quad * parts // quads]}
            if residuals:
                inputs["residual"] = residuals[quad]
            uniforms = {"weights": by_quad[quad], "bias": biases[quad], "window": window.uniform}
            passes.append(ShaderPass(inputs, shader, uniforms))
        return run_passes(renderer, passes, result, is_own=out is None)


def _as_layer(filters: Array, bias: Array, groups: int, window: KernelWindow) -> Convolution:
    (top, bottom, left, right), stride = window.overhang, window.uniform[2]
    sliding = Sliding(filters.shape[:2], (stride, stride), (1, 1), (top, left), (bottom, right))
    return Convolution("conv2d", (0,), filters.transpose(3, 2, 0, 1), bias, groups, sliding)


def _convolve_wide(
    view: View, layer: Convolution, activation: str, residual: View | None, result: View
) -> Storage:
    """The sums come from a shared shader. One pass for each quad then finishes them."""
    is_final = activation == "clamp" and not residual
    low, high, nbytes = (0.0, 1.0, 1) if is_final else (*_USEFUL_SUMS, 2)
    shader = glsl.template(
        "wide_sums.glsl",
        nbytes=nbytes,
        low=low,
        high=high,
        residual="residual_0(position())" if residual else "0.0",
        activation=_ACTIVATIONS[activation],
    )
    with renderer_of(view.storage.device) as renderer:
        refuse_feedback(result, {"x": renderer.input(view, "the input")})
        runner = wide.run_layer(view, layer, Levels.between(low, high, len(layer.bias), nbytes))
        sums = runner.plan.output
        residuals = split(renderer, residual, sums.quads) if residual else None
        passes = []
        for quad in range(sums.quads):
            inputs = {"sums": runner.source(sums.texture)}
            if residuals:
                inputs["residual"] = residuals[quad]
            passes.append(ShaderPass(inputs, shader, {"origin": sums.origin(quad)}))
        return run_passes(renderer, passes, result, is_own=False)


@functools.lru_cache(maxsize=1024)
def _shader(
    width: int, height: int, channels: int, masked: bool, has_residual: bool, activation: str
) -> str:
    """`channels` are those of one group. Where the gutter is too narrow, taps are `masked`."""
    quads = max(channels // 4, 1)
    terms = [f"weights[{quads} * tap + {quad}] * x_{quad}(at)" for quad in range(quads)]
    return glsl.template(
        "convolution.glsl",
        weight_type="vec4" if channels == 1 else "mat4",
        weight_count=width * height * quads,
        start="bias + residual_0(position())" if has_residual else "bias",
        taps=width * height,
        width=width,
        terms="\n            + ".join(terms),
        share="x_inside(at) * products" if masked else "products",
        activation=_ACTIVATIONS[activation],
    )


def _leave_a_unit_free(renderer: Renderer, view: View) -> View:
    """A copy in fewer textures, for an input that leaves no unit for the residual."""
    storage = view.storage
    layout = plan_layout(storage.device, view.size, storage.layout.pad, 0, storage._units - 1)
    copy = spare_storage(storage.device, layout, storage._units).view()
    sources = split(renderer, view, view.size.depth // 4)
    run_passes(renderer, [ShaderPass({"x": x}, COPY, {}) for x in sources], copy, is_own=True)
    return copy


def _parse_weights(weights: ArrayLike, depth: int, groups: int) -> Array:
    """Float32 (height, width, inputs of one group, outputs), with 1 or 4n inputs."""
    filters = parse_floats(weights, "weights")
    if filters.ndim != 4 or not filters.size:
        raise ConfigError(f"weights must be (height, width, inputs, outputs), not {filters.shape}")
    height, width, channels, outputs = filters.shape
    if groups == depth:
        if (channels, outputs) not in ((1, depth), (depth, 1)):
            raise ConfigError(
                f"depthwise weights must be (height, width, 1, {depth}), not {filters.shape}"
            )
        return filters.reshape(height, width, 1, depth)
    if depth == 4 and groups == 1 and channels < 4:
        widened = np.zeros((height, width, 4, outputs), np.float32)
        widened[:, :, :channels] = filters
        filters, channels = widened, 4
    if channels * groups != depth:
        raise ConfigError(
            f"weights of (height, width, inputs, outputs) = {filters.shape} with groups={groups} "
            f"take {channels * groups} channels, but the input has {depth}"
        )
    parse_channels(outputs, "the number of outputs")
    if channels % 4 or outputs % (4 * groups):
        raise ConfigError(
            f"{groups} groups must split the {depth} inputs and {outputs} outputs "
            f"into multiples of 4; or use groups={depth}, which is depthwise"
        )
    return filters


def parse_bias(bias: ArrayLike | None, outputs: int) -> Array:
    biases = np.zeros(outputs, np.float32) if bias is None else parse_floats(bias, "bias")
    if biases.shape != (outputs,):
        raise ConfigError(f"bias must have the shape ({outputs},), not {biases.shape}")
    return biases


def _suits_uniforms(device: GLDevice, kernel: Size, channels: int, *tensors: Size) -> bool:
    needed = kernel.volume * channels + channels // 4 + _OTHER_UNIFORM_VECTORS
    # The other way holds a tensor in one texture, where a sum may take two texels.
    limit = device.max_texture_size
    is_huge = any(size.volume > limit**2 // 2 or 2 * size.width > limit for size in tensors)
    return needed <= device.max_uniform_vectors and (channels <= _WIDEST_IN_UNIFORMS or is_huge)
