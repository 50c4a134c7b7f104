"""The end of a classifier: logits, which do not fit into a byte, and their probabilities."""

import numpy as np
from numpy.typing import ArrayLike

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.textures.arguments import parse_floats
from stoker.textures.network.graph import Convolution, Levels, Sliding
from stoker.textures.network.importing import floats
from stoker.textures.ops import wide
from stoker.textures.ops.convolution import parse_bias
from stoker.textures.tensors.storage import Storage, View, as_view


def dense(view: View | Storage, weights: ArrayLike, bias: ArrayLike | None = None) -> Array:
    """The flattened tensor times a matrix, plus a bias. It runs on the GPU.

    Args:
        view: The input, which is flattened from (height, width, depth).
        weights: (inputs, outputs), with any number of outputs.
        bias: (outputs,). By default zero.

    Returns:
        Float32 (outputs,) on the host. It is not clamped, and has 16 bits over the range that the
            weights allow.
    """
    view, matrix = as_view(view, "the input"), parse_floats(weights, "weights")
    if matrix.ndim != 2 or len(matrix) != view.size.volume or not matrix.size:
        raise ConfigError(
            f"an input of {view.size} takes weights of (inputs, outputs) = "
            f"({view.size.volume}, any), not {matrix.shape}"
        )
    biases = parse_bias(bias, matrix.shape[1])
    filters = matrix.reshape(*view.size.shape, -1).transpose(3, 2, 0, 1)
    layer = Convolution("dense", (0,), filters, biases, 1, Sliding(view.size.shape[:2]))
    low = biases + matrix.clip(max=0).sum(axis=0)
    levels = Levels(low, np.maximum(abs(matrix).sum(axis=0), 1e-12), nbytes=2)
    return levels.values(wide.run_layer(view, layer, levels).read()).ravel()


def softmax(logits: ArrayLike | View | Storage) -> Array:
    """Float32 probabilities, computed on the host. Large logits are safe.

    Args:
        logits: An array, along its last axis; or a view or storage, along its channels.
    """
    if isinstance(logits, View | Storage):
        logits = logits.read() / 255
    values = parse_floats(logits, "logits")
    if not values.ndim or not values.size:
        raise ConfigError(f"logits must be a vector or several, not of the shape {values.shape}")
    return floats.softmax(values.astype(np.float64), axis=-1).astype(np.float32)
