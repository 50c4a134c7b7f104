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


def crc32c_step() -> tuple[str, int] | None:
    """LLVM's name for the instruction that adds 8 bytes to a CRC-32C, and the bits of that CRC."""
    features = _features().split(",")
    if "+crc32" in features:
        return "llvm.x86.sse42.crc32.64.64", 64
    return ("llvm.aarch64.crc32cx", 32) if "+crc" in features else None


@functools.cache
def _features() -> str:
    chosen = numba.config.CPU_FEATURES
    return str(codegen.get_host_cpu_features() if chosen is None else chosen)
