"""OpenGL ES 2.0 without a display or an extension, behind the same device as desktop GL."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

from stoker.devices.gl import GLDevice, GLLimits
from stoker.devices.protocol import Device
from stoker.errors import DeviceError, import_extra

_NEEDS = (
    "It needs an OpenGL ES 2.0 driver "
    "(on Debian: apt install libegl1 libegl-mesa0 libgles2 libgl1-mesa-dri)"
)


class GLESDevice(GLDevice):
    """An OpenGL ES context of Stoker's own. It belongs to the thread that opened it."""

    kind = "gles"

    @property
    def binding(self) -> Any:
        return importlib.import_module("stoker.devices.gles.binding")

    @contextlib.contextmanager
    def plain_state(self) -> Iterator[None]:
        yield  # Nobody else draws in this context.

    def _limits(self) -> GLLimits:
        limits: GLLimits = self.context.limits()
        return limits


def open_device(index: int) -> Device:
    import_extra("OpenGL", "gles", DeviceError)
    try:
        from stoker.devices.gles import binding, egl

        context = binding.GLESContext(egl.headless_context(index))
    except Exception as cause:  # A missing library shows as any of several errors.
        raise DeviceError(
            f"gles:{index} cannot be opened through EGL: {cause}. {_NEEDS}"
        ) from cause
    return GLESDevice(context, f"gles:{index}")
