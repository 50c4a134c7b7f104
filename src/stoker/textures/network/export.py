"""A plan as plain files, from which any program with OpenGL ES 2.0 can run the network."""

import json
from collections.abc import Iterator
from pathlib import Path

from stoker.errors import DataError
from stoker.io.writing import replace_file
from stoker.textures.network.running.plan import Plan
from stoker.textures.network.saving import Calibrated
from stoker.textures.rendering import glsl
from stoker.textures.rendering.program import TARGET_SIZE

_HEADER = "stoker-glsl 1"
_VERTEX_SHADER = "tile.vert"


def export(network: Calibrated, plan: Plan, folder: Path) -> None:
    shaders = list(dict.fromkeys(step.shader for step in plan.passes))
    lines = (" ".join(map(str, words)) for words in _statements(network, plan, shaders))
    texts = {f"{n}.frag": glsl.complete(shader, ()) for n, shader in enumerate(shaders)}
    texts[_VERTEX_SHADER] = glsl.template(_VERTEX_SHADER)
    description = folder / "passes.txt"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # It comes last, so that it never describes a mixture of two exports.
        description.unlink(missing_ok=True)
        for name, text in texts.items():
            (folder / name).write_text(text)
        for texture, table in plan.tables.items():
            (folder / f"{texture}.rgba").write_bytes(table.tobytes())
        replace_file(description, "".join(f"{line}\n" for line in lines).encode())
    except OSError as cause:
        raise DataError(f"cannot export the network to {folder}: {cause}") from cause


def _statements(network: Calibrated, plan: Plan, shaders: list[str]) -> Iterator[list[object]]:
    yield [_HEADER]
    for texture, size in enumerate(plan.sizes):
        yield ["texture", texture, *size, f"{texture}.rgba" if texture in plan.tables else "-"]
    for number in range(len(shaders)):
        yield ["program", number, _VERTEX_SHADER, f"{number}.frag"]
    yield from _tensor("input", network, plan, 0)
    for step in plan.passes:
        yield ["#", json.dumps(network.graph.layers[step.layer].name)]
        yield ["use", shaders.index(step.shader)]
        for unit, (name, texture) in enumerate(step.samplers.items()):
            yield ["sampler", name, unit, texture]
        for name, values in (step.uniforms | {TARGET_SIZE: step.viewport[2:]}).items():
            yield ["uniform", name, len(values), *values]
        yield ["draw", step.target, *step.viewport]
    yield from _tensor("output", network, plan, -1)


def _tensor(role: str, network: Calibrated, plan: Plan, tensor: int) -> Iterator[list[object]]:
    atlas, levels = plan.output if tensor else plan.input, network.levels[tensor]
    yield [role, atlas.texture, *atlas.shape, atlas.columns]
    for low, span in zip(levels.low.tolist(), levels.span.tolist(), strict=True):
        yield [f"  {low:.9g} {span:.9g}"]
