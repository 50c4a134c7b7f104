"""OpenGL through moderngl: memory is a stack of RGBA8 textures, used from one thread."""

import collections
import contextlib
import os
import threading
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from stoker.devices.host import FinishedEvent, aligned_empty
from stoker.devices.protocol import Device, Event, Memory, Queue
from stoker.errors import DeviceError, import_extra
from stoker.fields import Array

NEAREST = (0x2600, 0x2600)  # GL_NEAREST, for minifying and magnifying.
_GL_DITHER = 0x0BD0
_OLDEST_VERSION = 310  # Drivers for small boards often stop short of moderngl's default, 3.3.
_FIRST_WITH_SAMPLERS = 330

_devices: dict[Any, "GLDevice"] = {}


def import_moderngl() -> Any:
    return import_extra("moderngl", "gl", DeviceError)


def is_released(resource: Any) -> bool:
    """Whether `release()` has been called on an object of either binding."""
    if hasattr(resource, "released"):
        return bool(resource.released)
    return type(resource.mglo).__name__ == "InvalidObject"


class GLLimits(NamedTuple):
    """What a driver says of itself."""

    units: int
    texture_size: int
    uniform_vectors: int
    description: str


class GLMemory(Memory):
    """Textures that start as zeros. Once garbage, they are deleted on the context's thread."""

    def __init__(self, device: "GLDevice", count: int, width: int, height: int) -> None:
        self._device = device
        self._textures: list[Any] = []
        self._framebuffers: dict[int, Any] = {}
        self._resources: list[Any] = []
        self._discard = weakref.finalize(self, device.release_later, self._resources)
        zeros = np.zeros((height, width, 4), np.uint8)
        for _ in range(count):
            texture = device.context.texture((width, height), 4, zeros)
            texture.filter = NEAREST
            # OpenGL ES 2.0 samples a texture of any size only if it does not repeat.
            texture.repeat_x = texture.repeat_y = False
            self._textures.append(texture)
            self._resources.append(texture)

    @property
    def native(self) -> list[Any]:
        return self._textures

    def framebuffer(self, index: int) -> Any:
        """The framebuffer that draws into one of the textures."""
        if index not in self._framebuffers:
            self._framebuffers[index] = self._device.context.framebuffer(self._textures[index])
            self._resources.append(self._framebuffers[index])
        return self._framebuffers[index]

    def free(self) -> None:
        self._device.activate()  # On the wrong thread, refuse before anything is lost.
        self._discard()
        self._device.activate()


class GLQueue(Queue):
    """A context's one stream of commands. It is done with host memory when a call returns."""

    def __init__(self, device: "GLDevice") -> None:
        self._device = device

    def upload(self, target: Memory, source: Array) -> None:
        self._device.activate()
        for index, texture in enumerate(target.native):
            texture.write(source[index])

    def download(self, target: Array, source: Memory) -> None:
        self._device.activate()
        for index, texture in enumerate(source.native):
            texture.read_into(target[index])

    def record(self) -> Event:
        return FinishedEvent()

    def wait_for(self, event: Event) -> None:
        event.wait()


class GLDevice(Device):
    """A moderngl context. It belongs to the thread that made this object."""

    kind = "gl"

    def __init__(self, context: Any, name: str) -> None:
        self.context = context
        self.name = name
        self._thread = threading.current_thread()
        self._pid = os.getpid()
        # No lock: the garbage collector adds to it, and a deque's operations are atomic.
        self._garbage: collections.deque[Any] = collections.deque()
        self._queue = GLQueue(self)
        self.activate()
        self._idle: Any = None
        limits = self._limits()
        self.units, self.max_texture_size, self.max_uniform_vectors, self.description = limits

    @property
    def binding(self) -> Any:
        """The module of the context's objects: moderngl, or its twin for OpenGL ES."""
        return import_moderngl()

    def _limits(self) -> GLLimits:
        info = self.context.info
        return GLLimits(
            units=info["GL_MAX_TEXTURE_IMAGE_UNITS"],
            texture_size=info["GL_MAX_TEXTURE_SIZE"],
            uniform_vectors=info["GL_MAX_FRAGMENT_UNIFORM_COMPONENTS"] // 4,
            description=f"{info['GL_RENDERER']}, OpenGL {info['GL_VERSION']}",
        )

    @contextlib.contextmanager
    def plain_state(self) -> Iterator[None]:
        """Set aside the caller's framebuffer, and whatever else of theirs would change a draw."""
        context = self.context
        self._idle = self._idle or context.framebuffer(context.texture((1, 1), 4))
        framebuffer, wireframe = context.fbo, context.wireframe
        # A scope turns off blending, culling and the depth test until it ends.
        scope = context.scope(self._idle, enable_only=0)
        scope.__enter__()
        context.wireframe = False
        if context.version_code >= _FIRST_WITH_SAMPLERS:
            context.clear_samplers()  # They would override the textures' own filters.
        try:
            yield
        finally:
            scope.__exit__()
            scope.release()
            context.fbo, context.wireframe = framebuffer, wireframe

    def activate(self) -> None:
        """Make the context current, and delete what has been given up since the last call."""
        if self._pid != os.getpid():
            raise DeviceError("a GL context does not survive a fork; start processes with spawn")
        if threading.current_thread() is not self._thread:
            raise DeviceError(
                f"{self.name} belongs to the thread that opened it, {self._thread.name}, "
                f"and cannot be used from {threading.current_thread().name}"
            )
        if is_released(self.context):
            raise DeviceError(f"the context of {self.name} has been released")
        self.context.__enter__()
        while self._garbage:
            self._garbage.popleft().release()

    def release_later(self, resources: list[Any]) -> None:
        """Delete moderngl objects at the next `activate`. Safe on any thread."""
        self._garbage.extend(resources)

    def check_texture_size(self, width: int, height: int) -> None:
        if max(width, height) > self.max_texture_size:
            raise DeviceError(
                f"a texture of {width}x{height} is needed, "
                f"but the limit on {self.name} is {self.max_texture_size} texels a side"
            )

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Memory:
        if len(shape) != 4 or shape[3] != 4 or dtype != np.uint8:
            raise DeviceError(
                f"{self.name} holds only RGBA8 textures, uint8 (count, height, width, 4), "
                f"not {dtype} {shape}; see stoker.textures"
            )
        count, height, width, _ = shape
        self.check_texture_size(width, height)
        self.activate()
        memory = GLMemory(self, count, width, height)
        if self.context.error == "GL_OUT_OF_MEMORY":
            memory.free()
            raise DeviceError(f"{self.name} has no room for {count} textures of {width}x{height}")
        return memory

    def allocate_staging(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Zeros, like new textures, so that gutters never need writing on either side."""
        staging = aligned_empty(shape, dtype)
        staging.fill(0)
        return staging

    def new_queue(self) -> Queue:
        return self._queue

    def current_queue(self) -> Queue:
        return self._queue


def device_of(context: Any, name: str = "your GL context") -> GLDevice:
    """The one device for a moderngl context."""
    if context not in _devices:
        for released in [known for known in _devices if is_released(known)]:
            del _devices[released]
        _devices[context] = GLDevice(context, name)
    return _devices[context]


def open_device(index: int) -> Device:
    moderngl = import_moderngl()
    try:
        context = moderngl.create_context(
            require=_OLDEST_VERSION, standalone=True, backend="egl", device_index=index
        )
    except Exception as cause:  # glcontext raises nothing more specific.
        raise DeviceError(
            f"gl:{index} cannot be opened through EGL: {cause}. It needs an OpenGL 3.1 driver "
            "(on Debian: apt install libegl1 libegl-mesa0 libgl1 libgl1-mesa-dri)"
        ) from cause
    context.disable_direct(_GL_DITHER)
    return device_of(context, f"gl:{index}")
