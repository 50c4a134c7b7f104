"""One ONNX node as its operator sees it, and the layers that the nodes have added so far."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.textures.network.graph import Layer, Shape, require, shape_after


class Computed(NamedTuple):
    """A value that depends on the input: a tensor, and the shape that the model gives it.

    That shape starts with the batch. To reshape changes nothing else.
    """

    tensor: int
    shape: tuple[int, ...]


class LayerList:
    """The layers so far, and the shape of each tensor."""

    def __init__(self, input_shape: Shape) -> None:
        self.layers: list[Layer] = []
        self.shapes = [input_shape]


@dataclass
class Node:
    """A node's inputs are constant arrays, `Computed` values, or None where they are left out."""

    name: str
    inputs: list[Any]
    attributes: dict[str, Any]
    outputs: int
    opset: int
    made: LayerList

    def computed(self, index: int = 0) -> Computed:
        value = self.inputs[index]
        require(isinstance(value, Computed), f"its input {index} must depend on the image")
        return Computed(*value)

    def image(self, index: int = 0) -> Computed:
        """An input that the model holds as (batch, channels, height, width)."""
        value = self.computed(index)
        require(
            value.shape[1:] == self.stored(value),
            f"its input of {value.shape} must be (batch, channels, height, width), as it was made",
        )
        return value

    def stored(self, value: Computed) -> Shape:
        return self.made.shapes[value.tensor]

    def constant(self, index: int, attribute: str = "", default: Any = None) -> Any:
        """An input that is known on import. In older opsets, it may be an `attribute`."""
        value = self.inputs[index] if index < len(self.inputs) else None
        require(not isinstance(value, Computed), f"its input {index} must be a constant")
        return self.attributes.get(attribute, default) if value is None else value

    def numbers(self, index: int, default: Any = None) -> Array:
        """A constant input, as finite floats."""
        numbers = np.asarray(self.constant(index, default=default), np.float32)
        require(np.isfinite(numbers).all(), f"its input {index} holds NaN or infinity")
        return numbers

    def add(self, layer: Layer, shape: tuple[int, ...] | None = None) -> Computed:
        """Append a layer. The model gives its result `shape`, by default that of an image."""
        stored = shape_after(layer, self.made.shapes)
        self.made.layers.append(layer)
        self.made.shapes.append(stored)
        batch = next(x.shape[0] for x in self.inputs if isinstance(x, Computed))
        return Computed(len(self.made.layers), shape or (batch, *stored))
