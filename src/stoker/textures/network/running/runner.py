"""Runs a plan on a device."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from stoker.devices.gl import GLDevice, GLMemory
from stoker.fields import Array
from stoker.textures.network.running.plan import Plan, PlannedPass
from stoker.textures.rendering.renderer import RenderTarget, ShaderInput, renderer_of


class PlanRunner:
    """The textures of a plan. They are all made here, and go when this object does."""

    def __init__(self, device: GLDevice, plan: Plan) -> None:
        self.plan = plan
        self._device, self._renderer = device, renderer_of(device)
        self._memories = [
            cast(GLMemory, device.allocate((1, height, width, 4), np.dtype(np.uint8)))
            for width, height in plan.sizes
        ]
        for texture, table in plan.tables.items():
            self._memories[texture].native[0].write(table)
        self._draws = [
            (
                {name: self.source(texture) for name, texture in step.samplers.items()},
                step.uniforms | {name: (unit,) for unit, name in enumerate(step.samplers)},
                self.target(step.target, step.viewport),
            )
            for step in plan.passes
        ]
        self._texels = np.empty((*plan.output.viewport[:1:-1], 4), np.uint8)

    def source(self, texture: int) -> ShaderInput:
        return self._renderer.input(self._memories[texture].native[0], "a network's texture")

    def target(self, texture: int, viewport: tuple[int, int, int, int]) -> RenderTarget:
        memory = self._memories[texture]
        return RenderTarget(memory.native[0], memory.framebuffer(0), viewport, memory)

    def write(self, shares: Array) -> None:
        """Fill the input, from values from 0 to 1."""
        atlas = self.plan.input
        self._device.activate()
        self._memories[atlas.texture].native[0].write(atlas.pack(shares), atlas.viewport)

    def steps(self) -> Iterator[PlannedPass]:
        """Draw the passes, and give each one once it is queued. Call it `with` the renderer."""
        for step, (sources, uniforms, target) in zip(self.plan.passes, self._draws, strict=True):
            self._renderer.draw(self._renderer.prepare(step.shader, {}, uniforms), sources, target)
            yield step

    def run(self) -> None:
        with self._renderer:
            for _ in self.steps():
                pass

    def read(self) -> Array:
        """The output, as values from 0 to 1."""
        atlas = self.plan.output
        self._device.activate()
        framebuffer = self._memories[atlas.texture].framebuffer(0)
        framebuffer.read_into(self._texels, atlas.viewport, components=4)
        return atlas.unpack(self._texels)
