"""ONNX's operators as layers. To add one, write its function and add a line to `OPERATORS`."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from stoker.fields import Array
from stoker.textures.network.graph import (
    LINEAR,
    Activation,
    Convolution,
    Elementwise,
    Pair,
    Pooling,
    Selection,
    Sliding,
    Softmax,
    require,
)
from stoker.textures.network.importing.nodes import Computed, Node

FLOAT_TYPES = (1, 10, 11, 16)  # ONNX's numbers for float, float16, double and bfloat16.
_LARGEST_POOL = 4096  # Beyond so many positions, a global pooling takes rows first.


def _conv(node: Node) -> Computed:
    x, weights = node.image(), node.numbers(1)
    bias, groups = node.numbers(2, np.zeros(len(weights))), node.attributes.get("group", 1)
    sliding = _sliding(node, weights.shape[2:])
    return node.add(Convolution(node.name, (x.tensor,), weights, bias, groups, sliding))


def _dense(node: Node) -> Computed:
    """A convolution whose window is the whole tensor, so that flattening costs nothing."""
    x, matrix, options = node.computed(), node.numbers(1), node.attributes
    require(
        len(x.shape) == matrix.ndim == 2 and not options.get("transA"),
        "it must multiply (batch, features) by a matrix",
    )
    rows = options.get("alpha", 1) * (matrix if options.get("transB") else matrix.T)
    bias = np.broadcast_to(options.get("beta", 1) * node.numbers(2, 0), (1, len(rows)))[0]
    shape = node.stored(x)
    weights, sliding = rows.reshape(len(rows), *shape), Sliding(shape[1:])
    layer = Convolution(node.name, (x.tensor,), weights, bias, 1, sliding)
    return node.add(layer, (x.shape[0], len(rows)))


def _sliding(node: Node, kernel: Sequence[int]) -> Sliding:
    options = node.attributes
    pads = options.get("pads", (0, 0, 0, 0))
    stride, dilation = (_pair(options.get(name, (1, 1))) for name in ("strides", "dilations"))
    sliding = Sliding(_pair(kernel), stride, dilation, _pair(pads[:2]), _pair(pads[2:]))
    mode, sides = options.get("auto_pad", b"NOTSET"), np.array(node.image().shape[2:])
    if not mode.startswith(b"SAME"):
        return sliding
    require(min(sliding.stride) > 0, "its strides must be positive")
    total = np.maximum(np.subtract(sliding.reach, (sides - 1) % sliding.stride + 1), 0)
    before = total // 2 if mode == b"SAME_UPPER" else total - total // 2
    return sliding._replace(before=_pair(before), after=_pair(total - before))


def _pair(values: Any) -> Pair:
    require(len(values) == 2, "its window must have two dimensions")
    return int(values[0]), int(values[1])


def _pool(node: Node, is_mean: bool) -> Computed:
    x, sliding = node.image(), _sliding(node, node.attributes["kernel_shape"])
    extra = np.zeros(2, int)
    if node.attributes.get("ceil_mode"):
        # One more window takes what is left over, unless it would start in the padding after it.
        end, windows = np.add(x.shape[2:], sliding.before), sliding.output(node.stored(x))
        start = np.multiply(windows, sliding.stride)
        beyond = start + sliding.reach - end - sliding.after
        extra = np.where((start < end) & (beyond < sliding.stride), beyond, 0)
    if node.attributes.get("count_include_pad") and sliding.is_padded:
        x = _padded(node, x, sliding.before, sliding.after)
        sliding = sliding._replace(before=(0, 0), after=(0, 0))
    sliding = sliding._replace(after=_pair(extra + sliding.after))
    return node.add(Pooling(node.name, (x.tensor,), sliding, is_mean))


def _global_pool(node: Node, x: Computed, is_mean: bool) -> Computed:
    _, height, width = node.stored(x)
    if height * width > _LARGEST_POOL:
        x = node.add(Pooling(node.name, (x.tensor,), Sliding((1, width)), is_mean))
    return node.add(Pooling(node.name, (x.tensor,), Sliding(node.stored(x)[1:]), is_mean))


def _reduce(node: Node, is_mean: bool) -> Computed:
    x = node.computed()
    axes = normalize_axis_tuple(list(node.constant(1, "axes", [0])), len(x.shape))
    require(min(axes, default=0) >= 2, "only the height and the width can be reduced")
    if len(axes) == len(x.shape) - 2 and x.shape[1] == node.stored(x)[0]:
        result = _global_pool(node, x, is_mean)  # However the model has reshaped the positions.
    else:
        kernel = _pair([node.image().shape[axis] if axis in axes else 1 for axis in (2, 3)])
        result = node.add(Pooling(node.name, (x.tensor,), Sliding(kernel), is_mean))
    kept = tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))
    result = result._replace(shape=kept)
    if node.attributes.get("keepdims", 1):
        return result
    return result._replace(shape=_template(result).squeeze(axes).shape)


def _pad(node: Node) -> Computed:
    x, margins = node.image(), np.zeros((2, 4), int)
    margins[:, list(node.constant(3, default=range(4)))] = np.reshape(
        node.constant(1, "pads"), (2, -1)
    )
    require(
        node.attributes.get("mode", b"constant") == b"constant"
        and not np.any(node.constant(2, "value", 0))
        and not margins[:, :2].any(),
        "only zeros around the height and the width are supported",
    )
    return _padded(node, x, _pair(margins[0, 2:]), _pair(margins[1, 2:]))


def _padded(node: Node, x: Computed, before: Pair, after: Pair) -> Computed:
    channels, sliding = x.shape[1], Sliding((1, 1), before=before, after=after)
    weights, bias = np.ones((channels, 1, 1, 1), np.float32), np.zeros(channels, np.float32)
    return node.add(Convolution(node.name, (x.tensor,), weights, bias, channels, sliding))


def _scaled(
    node: Node, x: Computed, gain: Any = 1, bias: Any = 0, activation: Activation = LINEAR
) -> Computed:
    gains, biases = _by_channel(node, x, gain)[np.newaxis], _by_channel(node, x, bias)
    layer = Elementwise(node.name, (x.tensor,), gains, biases, False, activation)
    return node.add(layer, x.shape)


def _by_channel(node: Node, x: Computed, constant: Any) -> Array:
    channels = node.stored(x)[0]
    if np.size(constant) == 1 and np.ndim(constant) <= len(x.shape):
        spread = np.full((channels, 1), np.ravel(constant)[0])
    else:
        spread = np.broadcast_to(constant, (1, *x.shape[1:])).reshape(channels, -1)
    require(np.isfinite(spread).all(), "its constants give NaN or infinity")
    require((spread == spread[:, :1]).all(), "a constant may differ only from channel to channel")
    return spread[:, 0].astype(np.float32)


def _activation(node: Node, *activation: Any) -> Computed:
    return _scaled(node, node.computed(), activation=Activation(*activation))


def _clip(node: Node) -> Computed:
    low, high = node.constant(1, "min", -math.inf), node.constant(2, "max", math.inf)
    low, high = (float(np.asarray(bound).item()) for bound in (low, high))
    require(low < high, f"it leaves nothing between {low} and {high}")
    return _activation(node, "identity", low, high)


def _hard_sigmoid(node: Node) -> Computed:
    gain, bias = node.attributes.get("alpha", 0.2), node.attributes.get("beta", 0.5)
    return _scaled(node, node.computed(), gain, bias, Activation("identity", 0.0, 1.0))


def _batch_normalisation(node: Node) -> Computed:
    # Before opset 14, only its outputs of statistics show that it is training.
    is_training = node.attributes.get("training_mode") or node.outputs > 1
    require(not is_training, "export the model in evaluation mode")
    x = node.computed()
    shape = (-1, *[1] * (len(x.shape) - 2))
    scale, shift, mean, variance = (node.numbers(index).reshape(shape) for index in (1, 2, 3, 4))
    gain = scale / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
    return _scaled(node, x, gain, shift - gain * mean)


def _add(node: Node, signs: Pair = (1, 1)) -> Computed:
    for index, other in (0, 1), (1, 0):
        if not isinstance(node.inputs[other], Computed):
            constant = signs[other] * node.numbers(other)
            return _scaled(node, node.computed(index), signs[index], constant)
    return _combined(node, signs, is_product=False)


def _multiply(node: Node) -> Computed:
    for index, other in (0, 1), (1, 0):
        if not isinstance(node.inputs[other], Computed):
            return _scaled(node, node.computed(index), node.numbers(other))
    return _combined(node, (1, 1), is_product=True)


def _combined(node: Node, signs: Pair, is_product: bool) -> Computed:
    pair = [node.computed(0), node.computed(1)]
    if pair[0].shape != pair[1].shape or node.stored(pair[0]) != node.stored(pair[1]):
        pair = [node.image(0), node.image(1)]
    shape = np.broadcast_shapes(*(x.shape for x in pair))
    channels = max(node.stored(x)[0] for x in pair)
    tensors = tuple(
        (x if node.stored(x)[0] == channels else _select(node, [x], [0] * channels)).tensor
        for x in pair
    )
    gains, bias = np.outer(signs, np.ones(channels)).astype("f4"), np.zeros(channels, "f4")
    return node.add(Elementwise(node.name, tensors, gains, bias, is_product), shape)


def _softmax(node: Node) -> Computed:
    x, is_old = node.computed(), node.opset < 13
    axis = normalize_axis_index(node.attributes.get("axis", 1 if is_old else -1), len(x.shape))
    length = math.prod(x.shape[axis:]) if is_old else x.shape[axis]
    require(
        axis > 0 and math.prod(x.shape[1:axis]) == 1 and length == node.stored(x)[0],
        "it must run over the channels",
    )
    return node.add(Softmax(node.name, (x.tensor,)), x.shape)


def _select(node: Node, parts: Sequence[Computed], channels: Sequence[int]) -> Computed:
    layer = Selection(node.name, tuple(x.tensor for x in parts), tuple(channels))
    batch, _, *rest = parts[0].shape
    return node.add(layer, (batch, len(channels), *rest))


def _along_channels(node: Node, axis: int, index: int = 0) -> Computed:
    x = node.computed(index)
    require(
        normalize_axis_index(axis, len(x.shape)) == 1 and x.shape[1] == node.stored(x)[0],
        "it must work along the channels",
    )
    return x


def _concat(node: Node) -> Computed:
    axis = node.attributes["axis"]
    parts = [_along_channels(node, axis, index) for index in range(len(node.inputs))]
    return functools.reduce(
        lambda a, b: _select(node, [a, b], range(a.shape[1] + b.shape[1])), parts
    )


def _slice(node: Node) -> Computed:
    starts, ends = node.constant(1, "starts"), node.constant(2, "ends")
    require(len(starts) == 1, "it must work along the channels")
    x = _along_channels(node, node.constant(3, "axes", [0])[0])
    chosen = slice(starts[0], ends[0], node.constant(4, default=[1])[0])
    return _select(node, [x], range(x.shape[1])[chosen])


def _split(node: Node) -> list[Computed]:
    x = _along_channels(node, node.attributes.get("axis", 0))
    sizes = node.constant(1, "split", [-(-x.shape[1] // node.outputs)] * node.outputs)
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [_select(node, [x], range(x.shape[1])[start:stop]) for start, stop in edges]


def _transpose(node: Node) -> Computed:
    """Among axes that the channels were split into, which is how a channel shuffle is spelt."""
    x = node.computed()
    order = list(node.attributes.get("perm", range(len(x.shape))[::-1]))
    last = max((axis for axis, source in enumerate(order) if axis != source), default=0)
    leading, channels = x.shape[1 : last + 1], node.stored(x)[0]
    require(order[0] == 0 and channels % math.prod(leading) == 0, "only channels can be reordered")
    numbers = np.arange(channels).reshape(1, *leading, -1).transpose(*order[: last + 1], last + 1)
    shuffled = _select(node, [x], numbers.ravel().tolist())
    return shuffled._replace(shape=tuple(x.shape[axis] for axis in order))


def _template(x: Computed) -> Array:
    """An array of the value's shape that takes no memory, so that NumPy can do the arithmetic."""
    return np.broadcast_to(np.uint8(0), x.shape)


def _reshaped(x: Computed, template: Array) -> Computed:
    require(template.shape[:1] == x.shape[:1], "the batch must stay the first axis")
    return x._replace(shape=template.shape)


def _reshape(node: Node) -> Computed:
    x = node.computed()
    shape = [length or x.shape[axis] for axis, length in enumerate(node.constant(1))]
    return _reshaped(x, _template(x).reshape(shape))


def _flatten(node: Node) -> Computed:
    x = node.computed()
    rows = math.prod(x.shape[: node.attributes.get("axis", 1)])
    return _reshaped(x, _template(x).reshape(rows, -1))


def _squeeze(node: Node) -> Computed:
    x, axes = node.computed(), node.constant(1, "axes")
    return _reshaped(x, _template(x).squeeze(None if axes is None else tuple(axes)))


def _unsqueeze(node: Node) -> Computed:
    x = node.computed()
    return _reshaped(x, np.expand_dims(_template(x), tuple(node.constant(1, "axes"))))


def _shape(node: Node) -> Array:
    part = slice(node.attributes.get("start"), node.attributes.get("end"))
    return np.array(node.computed().shape[part], np.int64)


def _cast(node: Node) -> Computed:
    require(node.attributes["to"] in FLOAT_TYPES, "only casts to floats are supported")
    return node.computed()


def _dropout(node: Node) -> Computed:
    require(not node.constant(2, default=False), "export the model in evaluation mode")
    return node.computed()


OPERATORS: dict[str, Callable[[Node], Any]] = {
    "Add": _add,
    "AveragePool": lambda node: _pool(node, is_mean=True),
    "BatchNormalization": _batch_normalisation,
    "Cast": _cast,
    "Clip": _clip,
    "Concat": _concat,
    "Conv": _conv,
    "Div": lambda node: _scaled(node, node.computed(), 1 / node.numbers(1)),
    "Dropout": _dropout,
    "Flatten": _flatten,
    "Gemm": _dense,
    "GlobalAveragePool": lambda node: _global_pool(node, node.image(), is_mean=True),
    "GlobalMaxPool": lambda node: _global_pool(node, node.image(), is_mean=False),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda node: _activation(node, "hard_swish"),
    "Identity": lambda node: node.inputs[0],
    "MatMul": _dense,
    "MaxPool": lambda node: _pool(node, is_mean=False),
    "Mul": _multiply,
    "Pad": _pad,
    "ReduceMax": lambda node: _reduce(node, is_mean=False),
    "ReduceMean": lambda node: _reduce(node, is_mean=True),
    "Relu": lambda node: _activation(node, "identity", 0.0),
    "Reshape": _reshape,
    "Shape": _shape,
    "Sigmoid": lambda node: _activation(node, "sigmoid"),
    "Slice": _slice,
    "Softmax": _softmax,
    "Split": _split,
    "Squeeze": _squeeze,
    "Sub": lambda node: _add(node, (1, -1)),
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
