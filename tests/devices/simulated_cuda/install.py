"""Puts the simulated calls between CuPy and CUDA.

CuPy reaches CUDA through the Cython modules of NVIDIA's `cuda.bindings`. Each of those lists its C
functions in `__pyx_capi__`, where CuPy looks them up as it is imported. Only those lists change.
"""

import ctypes
import functools
import inspect
import os
import sys
import traceback
from ctypes import c_char_p, c_int, c_void_p, py_object

from cuda.bindings import cydriver, cynvrtc, cyruntime

from tests.devices.simulated_cuda import api, threads
from tests.devices.simulated_cuda.errors import CallFailed, Status


def _python_api(name, result, *parameters):
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_capsule_name = _python_api("PyCapsule_GetName", c_void_p, py_object)
_capsule_pointer = _python_api("PyCapsule_GetPointer", c_void_p, py_object, c_void_p)
_set_capsule_pointer = _python_api("PyCapsule_SetPointer", c_int, py_object, c_void_p)
_keep_for_good = _python_api("Py_IncRef", None, py_object)


def install():
    assert "cupy" not in sys.modules, "the simulator must be installed before CuPy is imported"
    # The simulator needs each program's text, so NVRTC must see every one.
    os.environ["CUPY_CACHE_IN_MEMORY"] = "1"
    _watch_nvrtc()
    for name, capsule in (cyruntime.__pyx_capi__ | cydriver.__pyx_capi__).items():
        signature = ctypes.string_at(_capsule_name(capsule))
        if signature.startswith((b"cudaError_t ", b"CUresult ")):
            call = getattr(api, name, None) or functools.partial(_refuse, name)
            _replace(capsule, _as_c_function(call))


def _as_c_function(call):
    process, is_finalizing = os.getpid(), sys.is_finalizing

    def status_of_call(*arguments):
        if is_finalizing():  # Modules are being emptied, and CuPy only frees things.
            return 0
        if os.getpid() != process:  # CUDA does not survive a fork.
            return Status.NOT_INITIALIZED
        with threads.one_call:
            try:
                call(*arguments)
            except CallFailed as failure:
                return failure.status
            except Exception:
                traceback.print_exc()
                return Status.UNKNOWN
        return Status.SUCCESS

    types = [parameter.annotation for parameter in inspect.signature(call).parameters.values()]
    return ctypes.CFUNCTYPE(c_int, *types)(status_of_call)


def _refuse(name):
    print(f"The simulator lacks {name}; add it to {api.__file__}", file=sys.stderr)
    raise CallFailed(Status.NOT_SUPPORTED)


def _watch_nvrtc():
    capsule = cynvrtc.__pyx_capi__["nvrtcCreateProgram"]
    prototype = ctypes.CFUNCTYPE(c_int, c_void_p, c_char_p, c_char_p, c_int, c_void_p, c_void_p)
    create_program = prototype(_capsule_pointer(capsule, _capsule_name(capsule)))

    def watched(program, source, *others):
        api.note_compiled(source.decode())
        return create_program(program, source, *others)

    _replace(capsule, prototype(watched))


def _replace(capsule, function):
    _keep_for_good(function)  # CuPy calls it until the process ends.
    _set_capsule_pointer(capsule, ctypes.cast(function, c_void_p))
