"""An OpenGL ES 2.0 context without a window."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from OpenGL import EGL
from OpenGL.EGL.EXT import device_enumeration, platform_base, platform_device

from stoker.errors import DeviceError

_MOST_DEVICES = 64


def headless_context(index: int) -> Callable[[], object]:
    """Make a context on EGL's device `index`. The result makes that context current."""
    display = _display(index)
    EGL.eglInitialize(display, None, None)
    config, found = EGL.EGLConfig(), EGL.EGLint()
    wanted = _attributes(
        EGL.EGL_SURFACE_TYPE, EGL.EGL_PBUFFER_BIT, EGL.EGL_RENDERABLE_TYPE, EGL.EGL_OPENGL_ES2_BIT
    )
    EGL.eglChooseConfig(display, wanted, ctypes.pointer(config), 1, ctypes.pointer(found))
    if not found.value:
        raise DeviceError("the driver has no OpenGL ES 2.0 without a window")
    # Nothing is drawn on it, but to do without a surface is an extension.
    size = _attributes(EGL.EGL_WIDTH, 1, EGL.EGL_HEIGHT, 1)
    surface = EGL.eglCreatePbufferSurface(display, config, size)
    EGL.eglBindAPI(EGL.EGL_OPENGL_ES_API)
    version = _attributes(EGL.EGL_CONTEXT_CLIENT_VERSION, 2)
    context = EGL.eglCreateContext(display, config, EGL.EGL_NO_CONTEXT, version)
    return functools.partial(EGL.eglMakeCurrent, display, surface, surface, context)


def _display(index: int) -> Any:
    """Drivers that cannot list their devices have just one, the default display."""
    if _lists_devices():
        devices, found = (EGL.EGLDeviceEXT * _MOST_DEVICES)(), EGL.EGLint()
        device_enumeration.eglQueryDevicesEXT(_MOST_DEVICES, devices, ctypes.pointer(found))
        if index < found.value:
            platform = platform_device.EGL_PLATFORM_DEVICE_EXT
            return platform_base.eglGetPlatformDisplayEXT(platform, devices[index], None)
    if index:
        raise DeviceError("there is no such device")
    return EGL.eglGetDisplay(EGL.EGL_DEFAULT_DISPLAY)


def _lists_devices() -> bool:
    try:
        extensions = EGL.eglQueryString(EGL.EGL_NO_DISPLAY, EGL.EGL_EXTENSIONS).split()
    except EGL.EGLError:  # To be asked without a display is itself an extension.
        return False
    return {b"EGL_EXT_device_enumeration", b"EGL_EXT_platform_device"} <= set(extensions)


def _attributes(*pairs: int) -> Any:
    return (EGL.EGLint * (len(pairs) + 1))(*pairs, EGL.EGL_NONE)
