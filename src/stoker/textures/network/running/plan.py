"""All that a GPU needs to run a graph: textures, and the passes that draw on them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stoker.errors import DeviceError
from stoker.fields import Array
from stoker.textures.network.graph import Graph, Levels
from stoker.textures.network.running import tables
from stoker.textures.network.running.atlases import Atlas, place
from stoker.textures.network.running.shading import Uniforms, shade
from stoker.textures.rendering import glsl

# Textures stay within a small board's limit where they can, so that an export runs there too.
_PORTABLE_SIZE = 2048
_INPUT_NAMES = ("a", "b")


class PlannedPass(NamedTuple):
    """One draw call. `samplers` and `target` are indices of textures."""

    layer: int
    shader: str
    samplers: dict[str, int]
    uniforms: Uniforms
    target: int
    viewport: tuple[int, int, int, int]


class Plan:
    """Textures of `sizes`, and `passes` in order. Those in `tables` hold weights, and never change.

    A layer is one pass, or several if its weights fill several textures. A weight has 2 or 3 bytes.
    """

    def __init__(
        self, graph: Graph, levels: Sequence[Levels], limit: int, weight_bytes: int = 2
    ) -> None:
        portable = min(limit, _PORTABLE_SIZE)
        try:
            self.sizes, atlases = place(graph, levels, portable)
        except DeviceError:
            self.sizes, atlases = place(graph, levels, limit)
        self.input, self.output = atlases[0], atlases[-1]
        self.tables: dict[int, Array] = {}
        self.passes: list[PlannedPass] = []
        for index, layer in enumerate(graph.layers):
            sources = [levels[tensor] for tensor in layer.inputs]
            main, uniforms, blocks = shade(layer, sources, levels[index + 1], weight_bytes)
            inputs = dict(zip(_INPUT_NAMES, (atlases[x] for x in layer.inputs), strict=False))
            output = atlases[index + 1]
            for name, atlas in inputs.items():
                uniforms |= self._describe(name, atlas)
            samplers = {name: atlas.texture for name, atlas in inputs.items()}
            shader = _complete(main, inputs, output, has_table=bool(blocks))
            whole = PlannedPass(index, shader, samplers, uniforms, output.texture, output.viewport)
            self._add(whole, output, tables.lay_out(blocks, portable) if blocks else None, portable)

    def _describe(self, name: str, atlas: Atlas) -> Uniforms:
        (_, height, width), size = atlas.shape, self.sizes[atlas.texture]
        return {
            f"{name}_grid": (width, height, atlas.columns, atlas.quads),
            f"{name}_texel": (1 / size[0], 1 / size[1]),
        }

    def _add(self, whole: PlannedPass, output: Atlas, records: Array | None, limit: int) -> None:
        """Add a pass for each run of quads whose records fit into one texture."""
        is_split = records is not None and len(records) > 1
        longest = limit // records.shape[1] if records is not None and is_split else 2**31
        if not longest:
            raise DeviceError(f"one quad's weights do not fit into {limit}x{limit} texels")
        for quads, viewport in output.runs(longest):
            samplers = dict(whole.samplers)
            uniforms = whole.uniforms | {"out_grid": (*output.tile, output.columns, quads.start)}
            if records is not None:
                part = records[quads.start : quads.stop] if is_split else records
                count, rows, width, _ = part.shape
                samplers["table"] = len(self.sizes)
                uniforms["table_grid"] = (width, rows * is_split, 1 / width, 1 / (count * rows))
                self.tables[len(self.sizes)] = np.ascontiguousarray(part).reshape(-1, width, 4)
                self.sizes.append((width, count * rows))
            self.passes.append(
                whole._replace(samplers=samplers, uniforms=uniforms, viewport=viewport)
            )


def _complete(main: str, inputs: dict[str, Atlas], output: Atlas, has_table: bool) -> str:
    parts = [glsl.template("layers/output.glsl", nbytes=output.nbytes)]
    parts += [
        glsl.template("layers/input.glsl", name=n, nbytes=x.nbytes) for n, x in inputs.items()
    ]
    parts += [glsl.template("layers/table.glsl")] * has_table
    return "\n".join([*parts, main])
