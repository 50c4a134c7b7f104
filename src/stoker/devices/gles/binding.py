"""The part of moderngl's interface that textures use, in calls of core OpenGL ES 2.0.

With it, one renderer serves both. Each call expects its context to be current.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from OpenGL import GLES2 as GL
from OpenGL.error import GLError

from stoker.devices.gl import NEAREST, GLLimits
from stoker.errors import DeviceError
from stoker.fields import Array

TRIANGLE_STRIP = GL.GL_TRIANGLE_STRIP
_RGBA8 = (GL.GL_RGBA, GL.GL_UNSIGNED_BYTE)

# For each type of uniform: how many numbers of which kind it holds, and the call that sets it.
_UNIFORM_TYPES = {
    GL.GL_FLOAT: (1, "f", "glUniform1fv"),
    GL.GL_INT: (1, "i", "glUniform1iv"),
    GL.GL_BOOL: (1, "i", "glUniform1iv"),
    GL.GL_SAMPLER_2D: (1, "i", "glUniform1iv"),
    GL.GL_SAMPLER_CUBE: (1, "i", "glUniform1iv"),
    **{getattr(GL, f"GL_FLOAT_VEC{n}"): (n, "f", f"glUniform{n}fv") for n in (2, 3, 4)},
    **{getattr(GL, f"GL_INT_VEC{n}"): (n, "i", f"glUniform{n}iv") for n in (2, 3, 4)},
    **{getattr(GL, f"GL_BOOL_VEC{n}"): (n, "i", f"glUniform{n}iv") for n in (2, 3, 4)},
    **{getattr(GL, f"GL_FLOAT_MAT{n}"): (n * n, "f", f"glUniformMatrix{n}fv") for n in (2, 3, 4)},
}


class Error(Exception):
    """A shader does not compile or link. The text is the driver's log."""


class GLESContext:
    """The maker of all other objects, which also knows the framebuffer and program in use."""

    released = False
    error = "GL_NO_ERROR"  # Each call raises its own.

    def __init__(self, make_current: Callable[[], object]) -> None:
        self._make_current = make_current
        make_current()
        if not _has_high_precision():
            raise DeviceError("its fragment shaders have no highp floats")
        GL.glDisable(GL.GL_DITHER)
        self.default_texture_unit = _integer(GL.GL_MAX_TEXTURE_IMAGE_UNITS) - 1
        self.reader = int(GL.glGenFramebuffers(1))
        self.fbo: Framebuffer | None = None
        self.program_in_use: GLESProgram | None = None

    def __enter__(self) -> None:
        self._make_current()

    def limits(self) -> GLLimits:
        renderer, version = (GL.glGetString(x).decode() for x in (GL.GL_RENDERER, GL.GL_VERSION))
        return GLLimits(
            units=_integer(GL.GL_MAX_TEXTURE_IMAGE_UNITS),
            texture_size=_integer(GL.GL_MAX_TEXTURE_SIZE),
            uniform_vectors=_integer(GL.GL_MAX_FRAGMENT_UNIFORM_VECTORS),
            description=f"{renderer}, {version}",
        )

    def texture(self, size: tuple[int, int], components: int, data: Array) -> "Texture":
        assert components == Texture.components
        return Texture(self, size, data)

    def framebuffer(self, texture: "Texture") -> "Framebuffer":
        return Framebuffer(self, texture)

    def buffer(self, data: Array) -> "VertexBuffer":
        return VertexBuffer(data)

    def program(self, vertex_shader: str, fragment_shader: str) -> "GLESProgram":
        return GLESProgram(self, vertex_shader, fragment_shader)

    def vertex_array(
        self, program: "GLESProgram", content: list[tuple["VertexBuffer", str, str]], mode: int
    ) -> "VertexArray":
        ((corners, layout, name),) = content
        assert layout == "2f"
        return VertexArray(program, corners, name, mode)

    def finish(self) -> None:
        GL.glFinish()

    @contextlib.contextmanager
    def attaching(self, framebuffer: int, texture: int) -> Iterator[None]:
        """Attach a texture to a framebuffer, which is the bound one for this block only."""
        GL.glBindFramebuffer(GL.GL_FRAMEBUFFER, framebuffer)
        try:
            _attach(texture)
            if GL.glCheckFramebufferStatus(GL.GL_FRAMEBUFFER) != GL.GL_FRAMEBUFFER_COMPLETE:
                raise DeviceError("this OpenGL ES driver cannot draw on an RGBA8 texture")
            yield
        finally:
            GL.glBindFramebuffer(GL.GL_FRAMEBUFFER, self.fbo.glo if self.fbo else 0)


class Texture:
    """An RGBA8 texture with nearest filtering that does not repeat, as any size allows."""

    components, dtype, samples, depth, filter = 4, "f1", 0, False, NEAREST
    released = False

    def __init__(self, context: GLESContext, size: tuple[int, int], data: Array) -> None:
        self.ctx = context
        self.size = self.width, self.height = size
        self.glo = int(GL.glGenTextures(1))
        _bind(context.default_texture_unit, self.glo)
        for setting in (GL.GL_TEXTURE_MIN_FILTER, GL.GL_TEXTURE_MAG_FILTER):
            GL.glTexParameteri(GL.GL_TEXTURE_2D, setting, GL.GL_NEAREST)
        for setting in (GL.GL_TEXTURE_WRAP_S, GL.GL_TEXTURE_WRAP_T):
            GL.glTexParameteri(GL.GL_TEXTURE_2D, setting, GL.GL_CLAMP_TO_EDGE)
        try:
            GL.glTexImage2D(GL.GL_TEXTURE_2D, 0, GL.GL_RGBA, *size, 0, *_RGBA8, _texels(data, size))
        except GLError as cause:
            self.release()
            reason = "there is no room" if cause.err == GL.GL_OUT_OF_MEMORY else cause.description
            raise DeviceError(f"no texture of {size[0]}x{size[1]} can be made: {reason}") from cause

    def use(self, location: int = 0) -> None:
        _bind(location, self.glo)

    def write(self, data: Array, viewport: tuple[int, int, int, int] | None = None) -> None:
        viewport = viewport or (0, 0, *self.size)
        _bind(self.ctx.default_texture_unit, self.glo)
        GL.glTexSubImage2D(GL.GL_TEXTURE_2D, 0, *viewport, *_RGBA8, _texels(data, viewport[2:]))

    def read(self) -> bytes:
        texels = np.empty((self.height, self.width, 4), np.uint8)
        self.read_into(texels)
        return texels.tobytes()

    def read_into(self, target: Array, viewport: tuple[int, int, int, int] | None = None) -> None:
        viewport = viewport or (0, 0, *self.size)
        texels = _texels(target, viewport[2:])
        with self.ctx.attaching(self.ctx.reader, self.glo):  # OpenGL ES reads only framebuffers.
            GL.glReadPixels(*viewport, *_RGBA8, texels)
            _attach(0)  # Or the texture's memory would outlive its release.

    def release(self) -> None:
        if not self.released:
            self.released = True
            GL.glDeleteTextures(1, [self.glo])


class Framebuffer:
    """The means to draw on one texture, within `viewport`."""

    released = False

    def __init__(self, context: GLESContext, texture: Texture) -> None:
        self.ctx = context
        self.glo = int(GL.glGenFramebuffers(1))
        self.viewport = (0, 0, *texture.size)
        self._texture = texture
        with context.attaching(self.glo, texture.glo):
            pass

    def use(self) -> None:
        GL.glBindFramebuffer(GL.GL_FRAMEBUFFER, self.glo)
        self.ctx.fbo = self

    def read_into(
        self, target: Array, viewport: tuple[int, int, int, int], components: int
    ) -> None:
        assert components == Texture.components
        self._texture.read_into(target, viewport)

    def release(self) -> None:
        if not self.released:
            self.released = True
            GL.glDeleteFramebuffers(1, [self.glo])
            if self.ctx.fbo is self:
                self.ctx.fbo = None


class GLESProgram:
    """A linked pair of shaders. It iterates over its uniforms' names, and is indexed by them."""

    def __init__(self, context: GLESContext, vertex_shader: str, fragment_shader: str) -> None:
        self.ctx = context
        self.glo = GL.glCreateProgram()
        try:
            self._add(GL.GL_VERTEX_SHADER, vertex_shader)
            self._add(GL.GL_FRAGMENT_SHADER, fragment_shader)
            GL.glLinkProgram(self.glo)
            if not GL.glGetProgramiv(self.glo, GL.GL_LINK_STATUS):
                raise Error(_text(GL.glGetProgramInfoLog(self.glo)))
        except Error:
            self.release()
            raise
        count = GL.glGetProgramiv(self.glo, GL.GL_ACTIVE_UNIFORMS)
        self._uniforms = {x.name: x for x in (Uniform(self, index) for index in range(count))}

    def __iter__(self) -> Iterator[str]:
        return iter(self._uniforms)

    def __getitem__(self, name: str) -> "Uniform":
        return self._uniforms[name]

    def use(self) -> None:
        if self.ctx.program_in_use is not self:
            GL.glUseProgram(self.glo)
            self.ctx.program_in_use = self

    def release(self) -> None:
        GL.glDeleteProgram(self.glo)

    def _add(self, stage: int, source: str) -> None:
        shader = GL.glCreateShader(stage)
        GL.glAttachShader(self.glo, shader)
        GL.glDeleteShader(shader)  # It lasts as long as the program.
        GL.glShaderSource(shader, source)
        GL.glCompileShader(shader)
        if not GL.glGetShaderiv(shader, GL.GL_COMPILE_STATUS):
            raise Error(_text(GL.glGetShaderInfoLog(shader)))


class Uniform:
    """One of a program's uniforms, which may be an array."""

    def __init__(self, program: GLESProgram, index: int) -> None:
        name, length, kind = GL.glGetActiveUniform(program.glo, index)
        numbers, self.fmt, setter = _UNIFORM_TYPES[kind]
        self.name = _text(name).removesuffix("[0]")
        self.array_length, self.element_size = int(length), 4 * numbers
        self._program = program
        location = GL.glGetUniformLocation(program.glo, self.name)
        transpose = [False] if "Matrix" in setter else []
        self._set = functools.partial(getattr(GL, setter), location, self.array_length, *transpose)

    def write(self, data: bytes) -> None:
        self._program.use()
        self._set(np.frombuffer(data, self.fmt))


class VertexBuffer:
    """Corners of two floats each."""

    def __init__(self, corners: Array) -> None:
        self.glo = int(GL.glGenBuffers(1))
        self.count = corners.size // 2
        GL.glBindBuffer(GL.GL_ARRAY_BUFFER, self.glo)
        GL.glBufferData(GL.GL_ARRAY_BUFFER, corners.nbytes, corners, GL.GL_STATIC_DRAW)


class VertexArray:
    """A program with its corners. OpenGL ES 2.0 has no such object, so each draw binds them."""

    def __init__(self, program: GLESProgram, corners: VertexBuffer, name: str, mode: int) -> None:
        self._program, self._corners, self._mode = program, corners, mode
        self._attribute = GL.glGetAttribLocation(program.glo, name)

    def render(self) -> None:
        framebuffer = self._program.ctx.fbo
        assert framebuffer
        self._program.use()
        GL.glViewport(*framebuffer.viewport)
        GL.glBindBuffer(GL.GL_ARRAY_BUFFER, self._corners.glo)
        GL.glEnableVertexAttribArray(self._attribute)
        GL.glVertexAttribPointer(self._attribute, 2, GL.GL_FLOAT, False, 0, None)
        GL.glDrawArrays(self._mode, 0, self._corners.count)

    def release(self) -> None:
        """It holds nothing of its own."""


def _integer(name: int) -> int:
    return int(GL.glGetIntegerv(name))


def _has_high_precision() -> bool:
    """OpenGL ES 2.0 leaves it optional, and a Mali-400 lacks it."""
    extent, bits = np.zeros(2, np.int32), np.zeros(1, np.int32)
    GL.glGetShaderPrecisionFormat(GL.GL_FRAGMENT_SHADER, GL.GL_HIGH_FLOAT, extent, bits)
    return bool(bits[0])


def _text(log: bytes | str) -> str:
    return log if isinstance(log, str) else log.decode(errors="replace")


def _bind(unit: int, texture: int) -> None:
    GL.glActiveTexture(GL.GL_TEXTURE0 + unit)
    GL.glBindTexture(GL.GL_TEXTURE_2D, texture)


def _attach(texture: int) -> None:
    GL.glFramebufferTexture2D(
        GL.GL_FRAMEBUFFER, GL.GL_COLOR_ATTACHMENT0, GL.GL_TEXTURE_2D, texture, 0
    )


def _texels(data: Any, size: tuple[int, int]) -> Array:
    """The memory of `data` itself. GL takes its length on trust."""
    texels = np.frombuffer(data, np.uint8)
    if texels.size != 4 * size[0] * size[1]:
        raise DeviceError(f"{texels.size} bytes are not {size[0]}x{size[1]} texels")
    return texels
