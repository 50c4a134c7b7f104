"""Which vector instructions the processor has, where LLVM offers no portable form."""

import functools
import platform

import numba
from numba.core import codegen

# The size of the vectors that `byte_shuffle` permutes.
SHUFFLED_BYTES = 16


def byte_shuffle() -> str | None:
    """The LLVM intrinsic that permutes bytes at run time, if the processor has one."""
    if platform.machine() in ("aarch64", "arm64"):
        return "llvm.aarch64.neon.tbl1.v16i8"
    return "llvm.x86.ssse3.pshuf.b.128" if "+ssse3" in _features() else None


def converts_float16() -> bool:
    """Without the instruction, LLVM calls a function that Numba lacks, and ends the process."""
    return platform.machine() != "x86_64" or "+f16c" in _features()


@functools.cache
def _features() -> str:
    chosen = numba.config.CPU_FEATURES
    return str(codegen.get_host_cpu_features() if chosen is None else chosen)
