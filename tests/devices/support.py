import os
import subprocess
import sys
from pathlib import Path

import numpy as np

SAMPLES = Path(__file__).with_name("samples.cl")


def put(device, array):
    memory = device.allocate(array.shape, array.dtype)
    queue = device.current_queue()
    queue.upload(memory, array)
    queue.record().wait()
    return memory


def get(memory, queue=None):
    array = np.empty(memory.shape, memory.dtype)
    queue = queue or memory.device.current_queue()
    queue.download(array, memory)
    queue.record().wait()
    return array


def launch(device, name, threads, *arguments, group=None):
    device.current_queue().launch(device.kernel(SAMPLES, name), threads, *arguments, group=group)


def slow_copy(queue, target, source):
    """Queue a copy of one uint32 that happens only after some tens of milliseconds."""
    kernel = queue.device.kernel(SAMPLES, "slow_copy")
    queue.launch(kernel, 1, target, source, np.int32(20_000_000), group=1)


def queued_copy(array):
    """Like `array.copy()`, for a contiguous one. CuPy's own kernels cannot be simulated."""
    if not hasattr(array, "__cuda_array_interface__"):
        return array.copy()
    cupy = sys.modules["cupy"]
    copy = cupy.empty_like(array)
    copy.data.copy_from_device_async(array.data, array.nbytes, cupy.cuda.get_current_stream())
    return copy


def run_python(code, **variables):
    """What `code` prints in a process that has loaded no driver yet."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | variables
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, env=environment, text=True, timeout=120)


def hold_back(queue):
    """Stop an OpenCL queue until the returned function is called."""
    import pyopencl as cl

    gate = cl.UserEvent(queue.native.context)
    cl.enqueue_barrier(queue.native, wait_for=[gate])
    return lambda: gate.set_status(cl.command_execution_status.COMPLETE)
