"""Draws passes on one device, and keeps track of what is bound there."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from stoker.devices.gl import NEAREST, GLDevice, is_released
from stoker.errors import ConfigError
from stoker.prefetch.cache import Cache
from stoker.textures.rendering.glsl import Signature
from stoker.textures.rendering.program import ShaderProgram
from stoker.textures.tensors.layout import Layout, TileMap, locate
from stoker.textures.tensors.size import Size
from stoker.textures.tensors.storage import Storage, View

_PROGRAMS_KEPT = 512


class ShaderInput(NamedTuple):
    """The textures that a shader samples as one input, and where its quads lie in them."""

    textures: list[Any]
    tiles: TileMap
    owner: object  # Keeps the textures alive, even if another thread empties their storage.


class RenderTarget(NamedTuple):
    """The rectangle of a texture that one pass draws on."""

    texture: Any
    framebuffer: Any
    viewport: tuple[int, int, int, int]
    owner: object


class Renderer:
    """The one object that draws on a GL device, and knows what is bound there.

    All drawing happens inside `with renderer:`, which nests. The outermost block sets the caller's
    GL state aside, and puts it back. Bindings are remembered only within that block, because
    outside it anybody may change them.
    """

    def __init__(self, device: GLDevice) -> None:
        device.activate()
        self._device = device
        self._context = device.context
        self._texture_type = device.binding.Texture
        self._corners = self._context.buffer(np.array([0, 0, 1, 0, 0, 1, 1, 1], np.float32))
        self._programs: Cache[tuple[str, Signature], ShaderProgram] = Cache(
            _PROGRAMS_KEPT, on_evict=lambda _, program: program.release()
        )
        self._depth = 0
        self._callers_state = contextlib.ExitStack()
        self._callers_filters: dict[Any, tuple[int, int]] = {}
        self._borrowed_framebuffers: dict[Any, Any] = {}
        self._bound_textures: dict[int, Any] = {}
        self._bound_framebuffer: Any = None

    def __enter__(self) -> Self:
        self._device.activate()
        if not self._depth:
            self._callers_state.enter_context(self._device.plain_state())
        self._depth += 1
        return self

    def __exit__(self, *exception: object) -> None:
        self._depth -= 1
        if self._depth:
            return
        self._bound_textures.clear()
        self._bound_framebuffer = None
        self._device.activate()
        self._callers_state.close()
        while self._borrowed_framebuffers:
            self._borrowed_framebuffers.popitem()[1].release()
        while self._callers_filters:
            texture, callers_filter = self._callers_filters.popitem()
            if not is_released(texture):
                texture.filter = callers_filter

    def input(self, source: Any, name: str) -> ShaderInput:
        """A view, a storage or the caller's own texture, ready to be sampled."""
        source = source.view() if isinstance(source, Storage) else source
        tiles = self.tiles(source, name)
        if isinstance(source, View):
            memory = source.storage._buffer.read_device()
            textures = memory.native
            return ShaderInput([textures[index] for index in tiles.textures], tiles, memory)
        if source.filter != NEAREST:
            self._callers_filters[source] = source.filter
            source.filter = NEAREST
        return ShaderInput([source], tiles, source)

    def targets(self, destination: Any, name: str) -> list[RenderTarget]:
        """Each quad of a view, a storage or the caller's own texture, ready to be drawn on."""
        destination = destination.view() if isinstance(destination, Storage) else destination
        tiles = self.tiles(destination, name)
        size = tiles.size.width, tiles.size.height
        if isinstance(destination, View):
            memory = destination.storage._memory_to_draw_on()
            indices = [tiles.textures[sampler] for sampler in tiles.samplers]
            return [
                RenderTarget(memory.native[index], memory.framebuffer(index), origin + size, memory)
                for index, origin in zip(indices, tiles.origins, strict=True)
            ]
        if destination not in self._borrowed_framebuffers:
            self._borrowed_framebuffers[destination] = self._context.framebuffer(destination)
        framebuffer = self._borrowed_framebuffers[destination]
        return [RenderTarget(destination, framebuffer, (0, 0, *size), destination)]

    def tiles(self, source: Any, name: str) -> TileMap:
        """Where the quads of a view, a storage or a texture lie, if it is on this device."""
        if isinstance(source, View | Storage):
            device = (source.storage if isinstance(source, View) else source).device
            if device is not self._device:
                raise ConfigError(f"{name} is on {device.name}, not on {self._device.name}")
            return source._tiles
        if not isinstance(source, self._texture_type):
            raise ConfigError(
                f"{name} must be a View, a Storage or a live texture of {self._device.name}, "
                f"not {type(source).__name__}"
            )
        if source.ctx is not self._context or is_released(source):
            raise ConfigError(f"{name} is not a live texture of {self._device.name}")
        if source.samples or source.depth or not source.dtype.startswith(("f", "nu")):
            raise ConfigError(f"{name} must be a plain colour texture that reads as floats")
        return locate(Layout(Size(source.width, source.height, 4), 0, (1, 1)), (0,))

    def prepare(
        self, shader: str, inputs: Mapping[str, ShaderInput], uniforms: Mapping[str, Any]
    ) -> ShaderProgram:
        """The program for `shader`, compiled if it is new, with all its uniforms set."""
        key = shader, tuple([(name, source.tiles.samplers) for name, source in inputs.items()])
        program = self._programs.get(
            key, 1, lambda: ShaderProgram(self._device, self._corners, *key)
        )
        for name, source in inputs.items():
            program.set_input(name, source.tiles)
        program.set_uniforms(uniforms)
        return program

    def draw(
        self, program: ShaderProgram, inputs: Mapping[str, ShaderInput], target: RenderTarget
    ) -> None:
        """One pass, with the inputs on consecutive units."""
        bound = self._bound_textures
        # The binding itself binds to this unit whenever it makes, writes or reads a texture.
        bound.pop(self._context.default_texture_unit, None)
        textures = [texture for source in inputs.values() for texture in source.textures]
        for unit, texture in enumerate(textures):
            if bound.get(unit) is not texture:
                texture.use(unit)
                bound[unit] = texture
        target.framebuffer.viewport = target.viewport
        if self._bound_framebuffer is not target.framebuffer:
            target.framebuffer.use()
            self._bound_framebuffer = target.framebuffer
        program.draw(target.viewport[2:])


@functools.cache
def renderer_of(device: GLDevice) -> Renderer:
    return Renderer(device)


def refuse_feedback(destination: Any, inputs: Mapping[str, ShaderInput]) -> None:
    """GL leaves the result undefined when a pass samples the texture that it draws on."""
    destination = destination.view() if isinstance(destination, Storage) else destination
    if not isinstance(destination, View):
        drawn = {destination.glo}
    elif destination.storage.device_is_current:
        textures = destination.storage._buffer.read_device().native
        drawn = {textures[index].glo for index in destination._tiles.textures}
    else:
        return  # Every input is current on the GPU, so this storage is none of them.
    for name, source in inputs.items():
        if any(texture.glo in drawn for texture in source.textures):
            raise ConfigError(f"the target shares a texture with {name}; use another storage")
