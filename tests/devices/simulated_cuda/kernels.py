"""Runs CUDA C on the processor: g++ builds the text that NVRTC was given."""

import ctypes
import functools
import hashlib
import itertools
import os
import re
import subprocess
from pathlib import Path

from tests.devices.simulated_cuda.errors import Status, require

_HEADER = Path(__file__).with_name("device.h")
_CACHE = Path(__file__).resolve().parents[3] / "build" / "simulated-cuda"
_COMPILER = ["g++", "-std=c++17", "-O1", "-w", "-fPIC", "-fvisibility=hidden", "-pipe"]

_ENTRY_POINT = re.compile(r"__global__\s+void\s+(\w+)")
# One PTX instruction with one output and one input: asm("cvt.f32.f16 %0, %1;" : "=f"(a) : "h"(b));
_INLINE_PTX = re.compile(r'asm\("([\w.]+) %0, %1;" : "=\w"\((\w+)\) : "\w"\((.*)\)\);')

_LARGEST_GRID = (2**31 - 1, 65535, 65535)
_LARGEST_BLOCK = (1024, 1024, 64)
_MOST_THREADS = 1024
_Triple = ctypes.c_uint * 3


class Module:
    """A program, loaded on one GPU."""

    def __init__(self, source, gpu):
        self.gpu = gpu
        self._library = ctypes.CDLL(_build(source))

    def kernel(self, name):
        require(hasattr(self._library, f"launch_{name}"), Status.NOT_FOUND)
        return Kernel(self._library, name, self.gpu)


class Kernel:
    """An entry point of a module."""

    def __init__(self, library, name, gpu):
        self.gpu = gpu
        self._launch, get_sizes = library[f"launch_{name}"], library[f"sizes_of_{name}"]
        self._launch.restype, get_sizes.restype = ctypes.c_bool, ctypes.POINTER(ctypes.c_int)
        self._sizes = list(itertools.takewhile(bool, get_sizes()))

    def prepare(self, grid, block, pointers):
        """A function that runs the kernel later, on the values that `pointers` point to now."""
        for count, limit in zip(grid + block, _LARGEST_GRID + _LARGEST_BLOCK, strict=True):
            require(1 <= count <= limit, Status.INVALID_VALUE)
        require(block[0] * block[1] * block[2] <= _MOST_THREADS, Status.INVALID_VALUE)
        values = [ctypes.string_at(pointers[place], size) for place, size in enumerate(self._sizes)]

        def run():
            arguments = (ctypes.c_char_p * len(values))(*values)
            if not self._launch(_Triple(*grid), _Triple(*block), arguments):
                self.gpu.has_failed = True

        return run


def _build(source):
    """The path of a library with all the kernels in `source`."""
    header = _precompiled_header()
    library = header.with_name(f"{_digest(source)}.so")
    if not library.exists():
        _compile(library, "-shared", "-include", header, "-x", "c++", "-", text=_as_cpp(source))
    return library


def _as_cpp(source):
    text = _run_compiler("-E", "-P", "-x", "c++", "-", text=source)
    text = _INLINE_PTX.sub(lambda x: f"{x[2]} = {x[1].replace('.', '_')}({x[3]});", text)
    has_barriers = int("__syncthreads" in text)
    exports = [f"EXPORT_KERNEL({name}, {has_barriers})" for name in _ENTRY_POINT.findall(text)]
    # In a namespace, the program may define int64_t and its like in its own way.
    return "\n".join(["namespace program {", text, "}", *exports])


@functools.cache
def _precompiled_header():
    """The name to include. Its folder changes with all that a built library depends on."""
    inputs = _HEADER.read_text() + Path(__file__).read_text() + _run_compiler("--version")
    header = _CACHE / _digest(inputs) / _HEADER.name
    header.parent.mkdir(parents=True, exist_ok=True)
    if not header.with_suffix(".h.gch").exists():
        _compile(header.with_suffix(".h.gch"), "-x", "c++-header", _HEADER)
    return header


def _compile(target, *options, text=""):
    # Several processes may build the same file at once.
    unfinished = target.with_suffix(f".{os.getpid()}")
    _run_compiler("-o", unfinished, *options, text=text)
    unfinished.replace(target)


def _run_compiler(*options, text=""):
    done = subprocess.run([*_COMPILER, *options], input=text, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"the simulator cannot build this kernel:\n{done.stderr[:2000]}")
    return done.stdout


def _digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:24]
