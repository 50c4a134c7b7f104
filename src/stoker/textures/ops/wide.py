"""A layer too wide for uniforms, run as a network of that one layer, with weights in textures."""

import hashlib
import math
from collections.abc import Hashable

import numpy as np

from stoker.prefetch.cache import Cache
from stoker.textures.network.graph import Convolution, Graph, Levels
from stoker.textures.network.running.plan import Plan
from stoker.textures.network.running.runner import PlanRunner
from stoker.textures.network.running.tables import round_weights
from stoker.textures.ops.operation import COPY, split
from stoker.textures.rendering.renderer import renderer_of
from stoker.textures.tensors.storage import View

# The most that rounding the weights may change a sum by, whatever the input.
_TOLERANCE = 0.3 / 255

_runners: Cache[Hashable, PlanRunner] = Cache(256 * 2**20)


def run_layer(view: View, layer: Convolution, output: Levels) -> PlanRunner:
    """The runner whose output now holds the layer's sums."""
    device, (width, height, depth) = view.storage.device, view.size
    shape = layer.shape([(depth, height, width)])

    def make() -> PlanRunner:
        levels = [Levels.between(0, 1, depth, nbytes=1), output]
        graph = Graph((depth, height, width), [layer], shape)
        return PlanRunner(
            device, Plan(graph, levels, device.max_texture_size, _weight_bytes(layer))
        )

    # Weights are known by their values, since callers may change an array in place.
    digest = hashlib.sha256()
    for array in layer.weights.transpose(2, 3, 1, 0), layer.bias, output.low, output.span:
        digest.update(np.ascontiguousarray(array).data)
    key = device, view.size, layer.weights.shape, layer.sliding, output.nbytes, digest.digest()
    charge = layer.weights.nbytes + view.size.volume + output.nbytes * math.prod(shape)
    runner = _runners.get(key, max(charge, _runners.budget // 1024), make)

    atlas = runner.plan.input
    with renderer_of(device) as renderer:
        for quad, source in enumerate(split(renderer, view, atlas.quads)):
            tile = runner.target(atlas.texture, atlas.origin(quad) + atlas.tile)
            renderer.draw(renderer.prepare(COPY, {"x": source}, {}), {"x": source}, tile)
        runner.run()
    return runner


def _weight_bytes(layer: Convolution) -> int:
    weights = layer.weights.reshape(len(layer.weights), -1)
    integers, steps = round_weights(weights, 2)
    errors = integers * steps[:, np.newaxis] - weights
    worst = max(errors.clip(min=0).sum(axis=1).max(), -errors.clip(max=0).sum(axis=1).min())
    return 2 if worst <= _TOLERANCE else 3
