"""A compiled shader, and the values of its uniforms."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from stoker.devices.gl import GLDevice
from stoker.errors import ConfigError, DeviceError
from stoker.textures.rendering import glsl
from stoker.textures.tensors.layout import TileMap

TARGET_SIZE = "stoker_target_size"
_PER_INPUT = ("textures", "origins", "texture_size", "size")


class ShaderProgram:
    """A compiled shader, with the values that its uniforms have.

    Nobody else sees the GL program, so a uniform that has not changed is not written again.
    """

    def __init__(
        self, device: GLDevice, corners: Any, shader: str, signature: glsl.Signature
    ) -> None:
        context, binding = device.context, device.binding
        source = glsl.complete(shader, signature)
        try:
            self._program = context.program(glsl.template("tile.vert"), source)
        except binding.Error as cause:
            raise DeviceError(glsl.explain(str(cause), source, shader)) from None
        self._rectangle = context.vertex_array(
            self._program, [(corners, "2f", "corner")], mode=binding.TRIANGLE_STRIP
        )
        members = {name: self._program[name] for name in self._program}
        self._uniforms = {n: m for n, m in members.items() if isinstance(m, binding.Uniform)}
        supplied = {f"{name}_{part}" for name, _ in signature for part in _PER_INPUT}
        self._required = self._uniforms.keys() - supplied - {TARGET_SIZE}
        self._words = set(re.findall(r"\w+", shader))
        indexed = set(re.findall(r"(\w+)\s*\[", source))
        self._arrays = {name for name in self._uniforms if name.rpartition(".")[2] in indexed}
        self._written: dict[str, bytes] = {}
        self._tiles: dict[str, TileMap] = {}
        self._target_size = (0, 0)
        self._assign_units(signature)

    def set_input(self, name: str, tiles: TileMap) -> None:
        if self._tiles.get(name) is not tiles:
            self._set(f"{name}_origins", tiles.origins)
            self._set(f"{name}_texture_size", tiles.texture_size)
            self._set(f"{name}_size", (tiles.size.width, tiles.size.height))
            self._tiles[name] = tiles

    def set_uniforms(self, values: Mapping[str, Any]) -> None:
        if values.keys() != self._required:
            self._check_names(values)
        for name, value in values.items():
            self._set(name, value)

    def draw(self, target_size: tuple[int, int]) -> None:
        if target_size != self._target_size:
            self._set(TARGET_SIZE, target_size)
            self._target_size = target_size
        self._rectangle.render()

    def release(self) -> None:
        self._rectangle.release()
        self._program.release()

    def _assign_units(self, signature: glsl.Signature) -> None:
        first = 0
        for name, samplers in signature:
            count = max(samplers) + 1
            self._set(f"{name}_textures", range(first, first + count))
            first += count

    def _check_names(self, values: Mapping[str, Any]) -> None:
        # The compiler drops unused uniforms, so only the text can tell them from misspelt ones.
        absent = [name for name in values if name not in self._uniforms]
        if unknown := [n for n in absent if re.split(r"[.\[]", str(n))[0] not in self._words]:
            raise ConfigError(f"the shader has no uniform {', '.join(map(repr, unknown))}")
        if missing := sorted(self._required - values.keys()):
            raise ConfigError(f"no value was given for the uniform {', '.join(missing)}")

    def _set(self, name: str, value: Any) -> None:
        uniform = self._uniforms.get(name)
        if uniform is None:
            return
        data = _encode(name, value, uniform.fmt[-1])
        if data == self._written.get(name):
            return
        nbytes = uniform.array_length * uniform.element_size
        # The compiler may also drop the unused end of an array.
        may_be_longer = name in self._arrays and not len(data) % uniform.element_size
        if len(data) < nbytes or (len(data) > nbytes and not may_be_longer):
            raise ConfigError(
                f"the uniform {name} takes {nbytes // 4} numbers, not {len(data) // 4}"
            )
        uniform.write(data[:nbytes])
        self._written[name] = data


def _encode(name: str, value: Any, dtype: str) -> bytes:
    """A uniform's bytes. It checks them, since NumPy would take None for NaN, and 1.7 for 1."""
    try:
        numbers = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        numbers = np.array(None)
    if numbers.dtype.kind not in "biuf":
        raise ConfigError(f"the uniform {name} takes numbers, not {value!r}")
    if dtype != "f" and not all(n % 1 == 0 and -(2**31) <= n < 2**31 for n in numbers.flat):
        raise ConfigError(f"the uniform {name} takes whole numbers of 32 bits, not {value!r}")
    return numbers.astype(dtype, copy=False).tobytes()
