"""The calls of CUDA's runtime (cuda...) and driver (cu...) that CuPy makes for Stoker.

Each has the name and the parameters of its original, and its annotations are their C types.
It succeeds by returning, and fails by raising `CallFailed`.
"""

import ctypes
import functools
import itertools
import threading
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_uint
from dataclasses import dataclass

from tests.devices.simulated_cuda import threads
from tests.devices.simulated_cuda.errors import Status, require
from tests.devices.simulated_cuda.kernels import Module
from tests.devices.simulated_cuda.memory import GPU_BYTES, Memory
from tests.devices.simulated_cuda.streams import Clock, Gpu, Mark, Stream

Address = Handle = c_size_t
IntOut, HandleOut = POINTER(c_int), POINTER(Handle)

_VERSION = 12090
_ATTRIBUTES = {75: 8, 76: 0}  # The compute capability is 8.0.
_LEGACY_STREAM, _PER_THREAD_STREAM = 1, 2
_STREAM_NON_BLOCKING, _EVENT_DISABLE_TIMING = 1, 2
_UNREGISTERED_MEMORY, _HOST_MEMORY, _DEVICE_MEMORY = 0, 1, 2
_STATUS_NAMES = {status: f"CUDA_ERROR_{status.name}".encode() for status in Status}


class _Thread(threading.local):
    """What CUDA keeps for each host thread. A new one is on GPU 0, with no context."""

    def __init__(self):
        self.index = 0
        self.has_context = False
        self.own_streams = {}
        self.last_compiled = None


_gpus = [Gpu(0), Gpu(1)]
_memory = Memory()
_thread = _Thread()
_objects = {}  # Streams, events, modules and kernels, by handle.
_handles = itertools.count(0x1000)


def _current_gpu():
    """As most of the runtime's calls do, this makes a context if there is none."""
    gpu = _gpus[_thread.index]
    gpu.has_context = _thread.has_context = True
    return gpu


def _register(thing):
    handle = next(_handles)
    _objects[handle] = thing
    return handle


def _find(handle):
    require(handle in _objects, Status.INVALID_HANDLE)
    return _objects[handle]


def _forget(handle):
    _find(handle)
    del _objects[handle]


def _stream(handle):
    gpu = _current_gpu()
    if handle in (0, _LEGACY_STREAM):
        return gpu.default_stream
    if handle == _PER_THREAD_STREAM:
        return _thread.own_streams.setdefault(gpu, Stream(gpu, blocking=True))
    return _find(handle)


def _wait(mark):
    threads.wait_for(mark)
    require(not mark.stream.gpu.has_failed, Status.LAUNCH_FAILED)


def _poll(mark):
    require(not mark.stream.gpu.has_failed, Status.LAUNCH_FAILED)
    require(threads.is_done(mark), Status.NOT_READY)


def finish_all_work():
    with threads.one_call:
        for gpu in _gpus:
            for mark in gpu.marks():
                threads.wait_for(mark)


# Devices and contexts


class _Properties(ctypes.Structure):
    """The start of cudaDeviceProp."""

    _fields_ = (
        ("name", ctypes.c_char * 256),
        ("identifiers", ctypes.c_char * 28),
        ("total_global_memory", c_size_t),
    )


def cudaDriverGetVersion(version: IntOut):
    version[0] = _VERSION


def cudaRuntimeGetVersion(version: IntOut):
    version[0] = _VERSION


def cudaGetDeviceCount(count: IntOut):
    count[0] = len(_gpus)


def cudaGetDeviceProperties(properties: POINTER(_Properties), index: c_int):
    require(0 <= index < len(_gpus), Status.INVALID_DEVICE)
    properties[0] = _Properties(b"Simulated GPU", b"", GPU_BYTES)


def cudaDeviceGetAttribute(value: IntOut, attribute: c_int, index: c_int):
    value[0] = _ATTRIBUTES[attribute]


def cudaGetDevice(index: IntOut):
    index[0] = _thread.index


def cudaSetDevice(index: c_int):
    require(0 <= index < len(_gpus), Status.INVALID_DEVICE)
    _thread.index = index
    _current_gpu()  # Since CUDA 12, choosing a device makes its context.


def cudaDeviceSynchronize():
    for mark in _current_gpu().marks():
        _wait(mark)


def cudaGetLastError():
    """CuPy calls this only to clear an error that it has seen."""


def cuCtxGetCurrent(context: HandleOut):
    context[0] = _thread.index + 1 if _thread.has_context else 0


def cuDevicePrimaryCtxGetState(index: c_int, flags: IntOut, active: IntOut):
    flags[0], active[0] = 0, _gpus[index].has_context


def cuGetErrorName(status: c_int, name: POINTER(c_char_p)):
    name[0] = _STATUS_NAMES[status]


cuGetErrorString = cuGetErrorName


# Memory


class _PointerAttributes(ctypes.Structure):
    _fields_ = (("type", c_int), ("device", c_int), ("on_device", Address), ("on_host", Address))


def cudaMalloc(address: HandleOut, nbytes: c_size_t):
    address[0] = _memory.allocate(nbytes, _current_gpu(), is_pinned=False)


def cudaHostAlloc(address: HandleOut, nbytes: c_size_t, flags: c_uint):
    address[0] = _memory.allocate(nbytes, _current_gpu(), is_pinned=True)


def cudaFree(address: Address):
    _current_gpu()
    if address:
        _memory.free(address)


cudaFreeHost = cudaFree


def cudaMemGetInfo(free: POINTER(c_size_t), total: POINTER(c_size_t)):
    free[0], total[0] = _memory.free_bytes(_current_gpu()), GPU_BYTES


def cudaPointerGetAttributes(attributes: POINTER(_PointerAttributes), address: Address):
    found = _memory.find(address)
    if found is None:
        attributes[0] = _PointerAttributes(_UNREGISTERED_MEMORY, -2, 0, address)
    elif found.is_pinned:
        attributes[0] = _PointerAttributes(_HOST_MEMORY, found.gpu.index, address, address)
    else:
        attributes[0] = _PointerAttributes(_DEVICE_MEMORY, found.gpu.index, address, 0)


def cudaMemcpyAsync(
    target: Address, source: Address, nbytes: c_size_t, kind: c_int, stream: Handle
):
    """Late for ordinary host memory too. CUDA says only that such a copy might be synchronous."""
    found = [_memory.find(address, nbytes) for address in (target, source)]
    require(any(found), Status.INVALID_VALUE)
    _stream(stream).enqueue(functools.partial(ctypes.memmove, target, source, nbytes))


def cudaMemcpy(target: Address, source: Address, nbytes: c_size_t, kind: c_int):
    cudaMemcpyAsync(target, source, nbytes, kind, _LEGACY_STREAM)
    cudaStreamSynchronize(_LEGACY_STREAM)


def cudaMemsetAsync(target: Address, byte: c_int, nbytes: c_size_t, stream: Handle):
    require(_memory.find(target, nbytes), Status.INVALID_VALUE)
    _stream(stream).enqueue(functools.partial(ctypes.memset, target, byte, nbytes))


# Streams and events


@dataclass
class _Event:
    gpu: Gpu
    is_timed: bool
    mark: Mark  # Where it was last recorded.
    clock: Clock | None = None


def cudaStreamCreateWithFlags(stream: HandleOut, flags: c_uint):
    stream[0] = _register(Stream(_current_gpu(), blocking=not flags & _STREAM_NON_BLOCKING))


def cudaStreamCreateWithPriority(stream: HandleOut, flags: c_uint, priority: c_int):
    cudaStreamCreateWithFlags(stream, flags)


def cudaStreamDestroy(stream: Handle):
    _forget(stream)  # Its queued work stays.


def cudaStreamGetFlags(stream: Handle, flags: IntOut):
    flags[0] = 0 if _stream(stream).blocking else _STREAM_NON_BLOCKING


def cudaStreamIsCapturing(stream: Handle, is_capturing: IntOut):
    is_capturing[0] = False


def cudaStreamSynchronize(stream: Handle):
    _stream(stream).enqueue(Clock())  # So that it also waits for what it follows implicitly.
    _wait(_stream(stream).mark())


def cudaStreamQuery(stream: Handle):
    _poll(_stream(stream).mark())


def cudaStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint):
    _stream(stream).enqueue(_find(event).mark)


def cudaEventCreateWithFlags(event: HandleOut, flags: c_uint):
    gpu, is_timed = _current_gpu(), not flags & _EVENT_DISABLE_TIMING
    event[0] = _register(_Event(gpu, is_timed, Mark(gpu.default_stream, 0)))


def cudaEventDestroy(event: Handle):
    _forget(event)


def cudaEventRecord(event: Handle, stream: Handle):
    event, stream = _find(event), _stream(stream)
    require(event.gpu is stream.gpu, Status.INVALID_HANDLE)
    event.clock = Clock()
    stream.enqueue(event.clock)
    event.mark = stream.mark()


def cudaEventSynchronize(event: Handle):
    _wait(_find(event).mark)


def cudaEventQuery(event: Handle):
    _poll(_find(event).mark)


def cudaEventElapsedTime(milliseconds: POINTER(c_float), start: Handle, end: Handle):
    start, end = _find(start), _find(end)
    require(start.is_timed and end.is_timed and start.gpu is end.gpu, Status.INVALID_HANDLE)
    _poll(start.mark)
    _poll(end.mark)
    milliseconds[0] = 1e3 * (end.clock.seconds - start.clock.seconds)


# Kernels


def note_compiled(source):
    """CuPy loads each program right after NVRTC has compiled it, on the same thread."""
    _thread.last_compiled = source


def cuModuleLoadData(module: HandleOut, machine_code: Address):
    require(_thread.has_context, Status.INVALID_CONTEXT)
    module[0] = _register(Module(_thread.last_compiled, _current_gpu()))


def cuModuleUnload(module: Handle):
    _forget(module)


def cuModuleGetFunction(kernel: HandleOut, module: Handle, name: c_char_p):
    kernel[0] = _register(_find(module).kernel(name.decode()))


def cuLaunchKernel(
    kernel: Handle,
    grid_x: c_uint,
    grid_y: c_uint,
    grid_z: c_uint,
    block_x: c_uint,
    block_y: c_uint,
    block_z: c_uint,
    shared_bytes: c_uint,
    stream: Handle,
    arguments: POINTER(Address),
    extra: Address,
):
    require(_thread.has_context, Status.INVALID_CONTEXT)
    kernel, stream = _find(kernel), _stream(stream)
    require(kernel.gpu is stream.gpu is _current_gpu(), Status.INVALID_HANDLE)
    grid, block = (grid_x, grid_y, grid_z), (block_x, block_y, block_z)
    stream.enqueue(kernel.prepare(grid, block, arguments))
