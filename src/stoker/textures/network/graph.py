"""A network as five kinds of layer. It knows neither ONNX nor any device.

Tensor 0 is the input, layer i makes tensor i + 1, and the last tensor is the output.
"""

import abc
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array

Shape: TypeAlias = tuple[int, int, int]  # Channels, height, width.
Pair: TypeAlias = tuple[int, int]  # Down, across.

FUNCTIONS = ("identity", "sigmoid", "swish", "hard_swish")
# Both are those of the largest textures that drivers offer.
_LONGEST_SIDE = 2**14
_MOST_VALUES = 2**30


class Activation(NamedTuple):
    """One of `FUNCTIONS`, and then a clip."""

    function: str = "identity"
    low: float = -math.inf
    high: float = math.inf


LINEAR = Activation()


class Sliding(NamedTuple):
    """A window that slides over a tensor, which has padding `before` and `after` it."""

    kernel: Pair
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    before: Pair = (0, 0)
    after: Pair = (0, 0)

    @property
    def reach(self) -> Pair:
        """The extent of the window, with its holes."""
        down, across = ((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilation, strict=True))
        return down, across

    @property
    def is_padded(self) -> bool:
        return any(self.before + self.after)

    def output(self, shape: Shape) -> Pair:
        steps, margins = self.kernel + self.stride + self.dilation, self.before + self.after
        require(
            all(len(pair) == 2 for pair in self) and min(steps) >= 1 and min(margins) >= 0,
            f"{self} is no window in two dimensions",
        )
        require(max(steps + margins) <= _LONGEST_SIDE, f"{self} is too large")
        room = np.add(shape[1:], self.before) + self.after - self.reach
        require(room.min() >= 0, f"a window of {self.reach} does not fit into {shape[1:]}")
        height, width = (room // self.stride + 1).tolist()
        return height, width


@dataclass(frozen=True, eq=False)
class Layer(abc.ABC):
    """A step that makes one tensor from one or two `inputs`."""

    name: str
    inputs: tuple[int, ...]

    @abc.abstractmethod
    def shape(self, inputs: Sequence[Shape]) -> Shape:
        """The result's shape. It refuses inputs, and members of its own, that do not fit."""


@dataclass(frozen=True, eq=False)
class Convolution(Layer):
    """activation(convolution + bias + the second input, if any). Dense layers are these too."""

    weights: Array  # Outputs, inputs of one group, height, width.
    bias: Array
    groups: int
    sliding: Sliding
    activation: Activation = LINEAR

    def shape(self, inputs: Sequence[Shape]) -> Shape:
        given, channels = self.weights.shape, inputs[0][0]
        require(
            len(given) == 4
            and given[1] * self.groups == channels
            and given[0] % self.groups == 0
            and given[2:] == self.sliding.kernel
            and self.bias.shape == given[:1],
            f"weights of {given} in {self.groups} groups and a bias of {self.bias.shape} "
            f"do not suit {channels} channels",
        )
        shape = (given[0], *self.sliding.output(inputs[0]))
        require(all(x == shape for x in inputs[1:]), f"{inputs[-1]} cannot be added to {shape}")
        return shape


@dataclass(frozen=True, eq=False)
class Elementwise(Layer):
    """activation(the sum or the product of the inputs, each times its gains, + bias).

    An input whose height or width is 1 is repeated along it.
    """

    gains: Array  # Inputs, channels.
    bias: Array
    is_product: bool = False
    activation: Activation = LINEAR

    def shape(self, inputs: Sequence[Shape]) -> Shape:
        channels, height, width = np.broadcast_shapes(*inputs)
        require(
            all(x[0] == channels for x in inputs)
            and self.gains.shape == (len(inputs), channels)
            and self.bias.shape == (channels,),
            f"gains of {self.gains.shape} and a bias of {self.bias.shape} do not suit {inputs}",
        )
        return channels, height, width


@dataclass(frozen=True, eq=False)
class Pooling(Layer):
    """The largest value or the mean of each window. Padding does not count."""

    sliding: Sliding
    is_mean: bool

    def shape(self, inputs: Sequence[Shape]) -> Shape:
        require(len(inputs) == 1, "pooling takes one tensor")
        shape = (inputs[0][0], *self.sliding.output(inputs[0]))
        margins = np.maximum(self.sliding.before, self.sliding.after)
        require((margins < self.sliding.reach).all(), "a window would hold nothing but padding")
        return shape


@dataclass(frozen=True, eq=False)
class Selection(Layer):
    """Some `channels` of the joined inputs: a concatenation, a slice or a shuffle."""

    channels: tuple[int, ...]

    def shape(self, inputs: Sequence[Shape]) -> Shape:
        total = sum(x[0] for x in inputs)
        require(inputs[0][1:] == inputs[-1][1:], f"{inputs[0]} and {inputs[-1]} cannot be joined")
        require(all(0 <= x < total for x in self.channels), f"there are only {total} channels")
        return len(self.channels), *inputs[0][1:]


@dataclass(frozen=True, eq=False)
class Softmax(Layer):
    """Probabilities over the channels, at each position."""

    def shape(self, inputs: Sequence[Shape]) -> Shape:
        require(len(inputs) == 1, "softmax takes one tensor")
        return inputs[0]


class Levels(NamedTuple):
    """How a tensor is stored: each channel in `nbytes` bytes, evenly from `low` to `low + span`."""

    low: Array
    span: Array
    nbytes: int

    @classmethod
    def between(cls, low: float, high: float, channels: int, nbytes: int) -> "Levels":
        """The same for all channels."""
        return cls(np.full(channels, low, "f4"), np.full(channels, high - low, "f4"), nbytes)

    def shares(self, values: Array) -> Array:
        """A tensor as shaders see it: from 0 at `low`, to 1."""
        return np.asarray((values - self.low.reshape(-1, 1, 1)) / self.span.reshape(-1, 1, 1))

    def values(self, shares: Array) -> Array:
        values = self.low.reshape(-1, 1, 1) + shares * self.span.reshape(-1, 1, 1)
        return np.asarray(values, np.float32)


class Graph:
    """Layers that fit each other. `shapes` are those of all tensors.

    The model's own `input_shape` and `output_shape` hold the same values in the same order.
    """

    def __init__(
        self, input_shape: tuple[int, ...], layers: Sequence[Layer], output_shape: tuple[int, ...]
    ) -> None:
        self.input_shape, self.layers, self.output_shape = input_shape, layers, output_shape
        self.shapes = [as_tensor(input_shape)]
        for layer in layers:
            self.shapes.append(shape_after(layer, self.shapes))
        require(len(layers) > 0, "there is no layer")
        require(
            math.prod(output_shape) == math.prod(self.shapes[-1])
            and all(length > 0 for length in output_shape),
            f"an output of {self.shapes[-1]} cannot have the shape {output_shape}",
        )

    def lifetimes(self) -> list[range]:
        """For each tensor, the steps during which it is needed. Step i makes tensor i."""
        last = list(range(len(self.shapes)))
        for step, layer in enumerate(self.layers, 1):
            for tensor in layer.inputs:
                last[tensor] = step
        return [range(first, end + 1) for first, end in enumerate(last)]


def as_tensor(shape: tuple[int, ...]) -> Shape:
    """The shape of an image or a vector, as channels, height and width."""
    require(len(shape) in (1, 3), f"{shape} is neither (channels, height, width) nor a vector")
    channels, height, width = (*shape, 1, 1)[:3]
    require(min(shape) > 0, f"a tensor of {shape} is empty")
    require(
        max(height, width) <= _LONGEST_SIDE and math.prod(shape) <= _MOST_VALUES,
        f"a tensor of {shape} is larger than any texture",
    )
    return channels, height, width


def shape_after(layer: Layer, earlier: Sequence[Shape]) -> Shape:
    require(
        len(layer.inputs) in (1, 2) and all(0 <= x < len(earlier) for x in layer.inputs),
        f"a layer takes one or two earlier tensors, not {layer.inputs}",
    )
    return as_tensor(layer.shape([earlier[tensor] for tensor in layer.inputs]))


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise ConfigError(otherwise)
