"""Run a user's own fragment shaders."""

from collections.abc import Mapping
from typing import Any, Self

from stoker.errors import ConfigError
from stoker.textures.arguments import parse_device, parse_units
from stoker.textures.rendering import glsl
from stoker.textures.rendering.renderer import refuse_feedback, renderer_of


class Binder:
    """A runner of your own GLSL ES 1.00 fragment shaders over views, one output quad at a time.

    A shader calls `position()` for the place that it writes, and `name(quad, at)` to read the input
    called `name`. Inside `with binder:`, bindings that an earlier pass made are not made again, so
    make no GL calls of your own there.

    Args:
        device: `"gl"`, `"gles"`, a GL device, or your own moderngl context.
        units: The most textures that a pass may bind. By default all that the device allows.
    """

    def __init__(self, device: Any = "gl", units: int | None = None) -> None:
        device = parse_device(device)
        self._units = parse_units(units, device)
        self._renderer = renderer_of(device)

    def __enter__(self) -> Self:
        self._renderer.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._renderer.__exit__(*exception)

    def source(self, shader: str, inputs: Mapping[str, Any] | None = None) -> str:
        """All that `run` would compile: the GLSL that samples the inputs, and then the shader.

        Args:
            shader: As for `run`.
            inputs: As for `run`.
        """
        return glsl.complete(shader, self._signature(shader, inputs or {}))

    def run(
        self,
        shader: str,
        target: Any,
        inputs: Mapping[str, Any] | None = None,
        uniforms: Mapping[str, Any] | None = None,
    ) -> None:
        """Draw one pass. The shader is compiled once for each arrangement of the inputs.

        Args:
            shader: The text of a fragment shader.
            target: A view or storage of four channels, or a moderngl texture. It may share no
                texture with an input.
            inputs: Views, storages or moderngl textures, by their names in the shader.
            uniforms: Numbers or arrays, by name. A matrix goes column by column, as in GLSL, so
                transpose one from NumPy.

        Raises:
            DeviceError: The shader does not compile. The message has the driver's log and your
                line.
        """
        inputs, uniforms = inputs or {}, {} if uniforms is None else uniforms
        if not isinstance(uniforms, Mapping):
            raise ConfigError('uniforms must be a dict from names to values, such as {"gain": 1}')
        needed = sum(max(samplers) + 1 for _, samplers in self._signature(shader, inputs))
        if needed > self._units:
            raise ConfigError(
                f"the inputs take {needed} texture units, but the limit is {self._units}; "
                "pack a storage tighter with its reserved= or units="
            )
        depth = self._renderer.tiles(target, "the target").size.depth
        if depth != 4:
            raise ConfigError(
                f"a pass writes 4 channels, but the target has {depth}; "
                "choose them with view.channels(start, start + 4)"
            )
        with self._renderer as renderer:
            sampled = {name: renderer.input(source, name) for name, source in inputs.items()}
            refuse_feedback(target, sampled)
            # The target is touched last, so that a mistake leaves it as it was.
            program = renderer.prepare(shader, sampled, uniforms)
            renderer.draw(program, sampled, renderer.targets(target, "the target")[0])

    def _signature(self, shader: str, inputs: Mapping[str, Any]) -> glsl.Signature:
        if not isinstance(shader, str):
            raise ConfigError(f"shader must be GLSL text, not {type(shader).__name__}")
        if not isinstance(inputs, Mapping):
            raise ConfigError('inputs must be a dict from names to views, such as {"x": view}')
        tiles = self._renderer.tiles
        return tuple((name, tiles(source, name).samplers) for name, source in inputs.items())
