"""Stand-ins for the CUDA builds of PyTorch and JAX, made of CuPy's streams and arrays.

They have only what Stoker calls, and show only that Stoker orders its work with such a library's
stream. The tests marked `real_gpu` use the libraries themselves.
"""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from tests.devices.support import queued_copy


class Torch:
    """As in PyTorch, the current stream is not CuPy's, and does not wait for the default one."""

    def __init__(self, cupy):
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self.device_index = 0
        self.is_initialized = False
        self.version = SimpleNamespace(cuda="12.9")
        self.cuda = SimpleNamespace(
            init=lambda: setattr(self, "is_initialized", True),
            is_initialized=lambda: self.is_initialized,
            current_device=lambda: self.device_index,
            current_stream=lambda index: SimpleNamespace(cuda_stream=self.stream.ptr),
        )

    def from_dlpack(self, capsule):
        return _array_in(capsule)

    def clone(self, array):
        with self.stream:
            return queued_copy(array)


class Jax:
    """As in JAX, all work runs on one stream that is not shown."""

    Device = type("Device", (), {})

    def __init__(self, cupy):
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self.dlpack = SimpleNamespace(from_dlpack=self._from_dlpack)
        self.distributed = SimpleNamespace(is_initialized=lambda: False)
        self.dtypes = SimpleNamespace(canonicalize_dtype=np.dtype)

    def device_put(self, value, device):
        return _JaxScalar(self.stream)

    def _from_dlpack(self, array):
        return _array_in(array.__dlpack__(stream=self.stream.ptr))

    def clone(self, array):
        with self.stream:
            return queued_copy(array)


class _JaxScalar:
    """It has no value, only the time at which it is ready."""

    def __init__(self, stream):
        self._stream, self._ready = stream, stream.record()

    def __add__(self, other):
        return _JaxScalar(self._stream)

    def is_ready(self):
        return self._ready.done

    def block_until_ready(self):
        self._ready.synchronize()


def _array_in(capsule):
    """The CuPy array in a DLPack capsule of GPU 0. Taking it out orders no streams."""
    exporter = SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: (2, 0))
    return sys.modules["cupy"].from_dlpack(exporter)


def stand_in(name, monkeypatch):
    """Put a stand-in in the place of the module "torch" or "jax", for one test."""
    library = {"torch": Torch, "jax": Jax}[name](pytest.importorskip("cupy"))
    monkeypatch.setitem(sys.modules, name, library)
    return library
