"""Launches one OpenCL kernel from any thread, with its arguments checked."""

import threading
from typing import Any

import numpy as np

from stoker.errors import DeviceError, import_extra

cl = import_extra("pyopencl", "opencl", DeviceError)

_SCALAR_BYTES = {"char": 1, "short": 2, "int": 4, "long": 8, "float": 4, "double": 8}
_SCALAR_BYTES |= {"uchar": 1, "ushort": 2, "uint": 4, "ulong": 8}


class OpenCLLauncher:
    """An OpenCL kernel behind a lock, since it holds its arguments between setting and launch."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._checked: set[tuple[type, ...]] = set()
        self._lock = threading.Lock()

    def launch(
        self, queue: Any, groups: tuple[int, ...], group: tuple[int, ...], arguments: list[Any]
    ) -> None:
        types = tuple(map(type, arguments))
        with self._lock:
            if types not in self._checked:
                self._check(arguments)
                self._declare(arguments)
                self._checked.add(types)
            self._function(queue, groups, group, *arguments, g_times_l=True)

    def _declare(self, arguments: list[Any]) -> None:
        """Mark scalars as raw bytes. Guessing takes pyopencl several times as long as a launch."""
        dtypes = [
            np.dtype(f"V{argument.itemsize}") if isinstance(argument, np.generic) else None
            for argument in arguments
        ]
        self._function.set_scalar_arg_dtypes(dtypes)

    def _check(self, arguments: list[Any]) -> None:
        """A driver compares sizes at most, and crashes on a number in place of memory."""
        name, count = self._function.function_name, self._function.num_args
        if len(arguments) != count:
            raise DeviceError(f"kernel {name} takes {count} arguments, not {len(arguments)}")
        for index, argument in enumerate(arguments):
            try:
                declared = self._function.get_arg_info(index, cl.kernel_arg_info.TYPE_NAME)
            except cl.Error:  # A module from the disk cache may have lost this.
                return
            if not _suits(argument, declared):
                given = argument.dtype if isinstance(argument, np.generic) else "memory"
                raise DeviceError(f"argument {index} of kernel {name} is {declared}, not {given}")


def _suits(argument: Any, declared: str) -> bool:
    if not isinstance(argument, np.generic):
        return declared.endswith("*")
    if declared not in _SCALAR_BYTES:  # A pointer, or the source's own typedef.
        return not declared.endswith("*")
    floats_agree = (argument.dtype.kind == "f") == (declared in ("float", "double"))
    return floats_agree and argument.itemsize == _SCALAR_BYTES[declared]
