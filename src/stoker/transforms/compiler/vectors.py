"""LLVM vector operations on raw memory. An element is an address, an index and a type code."""

import functools
import itertools
import platform
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, codegen

from stoker.native.memory import WORD
from stoker.native.numbers import llvm_type

SHUFFLED_BYTES = 16
_WIDEST_SHUFFLED_STRIDE = 4
_BYTE, _INT = ir.IntType(8), ir.IntType(32)


def byte_shuffle() -> str | None:
    """The intrinsic that permutes bytes at run time. LLVM has no portable one."""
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


class Vectors:
    """Promises LLVM that what it stores is never loaded, so that loads can leave their loops."""

    def __init__(self, builder: Any, lanes: int) -> None:
        self._builder = builder
        self._lanes = lanes
        describe = builder.module.add_metadata
        self._stored = describe([describe(["stored", describe(["vectors"])])])

    def load(self, address: Any, index: Any, code: str, lanes: int | None = None) -> Any:
        kind = ir.VectorType(llvm_type(code), lanes or self._lanes)
        loaded = self._builder.load(self._pointer(address, index, code, kind), align=1)
        loaded.set_metadata("noalias", self._stored)
        return loaded

    def load_one(self, address: Any, index: Any, code: str) -> Any:
        return self._builder.extract_element(self.load(address, index, code, 1), _INT(0))

    def store(self, vector: Any, address: Any, index: Any, code: str) -> None:
        pointer = self._pointer(address, index, code, vector.type)
        self._builder.store(vector, pointer, align=1).set_metadata("alias.scope", self._stored)

    def gather(self, address: Any, index: Any, code: str, stride: int, lanes: int) -> Any:
        """Elements `stride` apart, reading no byte beyond the outermost."""
        builder, offsets = self._builder, [stride * lane for lane in range(lanes)]
        if abs(stride) > _WIDEST_SHUFFLED_STRIDE:
            indices = [builder.add(index, WORD(offset)) for offset in offsets]
            return self._assemble([self.load_one(address, at, code) for at in indices])
        lowest, highest = min(offsets), max(offsets)
        span = self.load(address, builder.add(index, WORD(lowest)), code, highest - lowest + 1)
        return self._shuffle(span, span, [offset - lowest for offset in offsets])

    def repeat(self, scalar: Any) -> Any:
        single = self._assemble([scalar])
        return self._shuffle(single, single, [0] * self._lanes)

    def permute_bytes(self, vector: Any, code: str, picks: Any) -> Any:
        """Byte `k` of the result is byte `picks[k]` of `vector`. It needs a `byte_shuffle()`."""
        builder, nbytes = self._builder, vector.type.count * int(code[1:])
        own = builder.bitcast(vector, ir.VectorType(_BYTE, nbytes))
        whole = self._shuffle(own, own, [k % nbytes for k in range(SHUFFLED_BYTES)])
        kind = ir.FunctionType(whole.type, [whole.type] * 2)
        function = cgutils.get_or_insert_function(builder.module, kind, byte_shuffle())
        permuted = builder.call(function, [whole, picks])
        return builder.bitcast(self._shuffle(permuted, permuted, list(range(nbytes))), vector.type)

    def join(self, parts: list[Any]) -> Any:
        """Vectors of one length, end to end."""
        lanes = list(range(len(parts) * parts[0].type.count))
        while len(parts) > 1:
            both = list(range(2 * parts[0].type.count))
            pairs = itertools.zip_longest(parts[::2], parts[1::2], fillvalue=parts[0])
            parts = [self._shuffle(first, second, both) for first, second in pairs]
        return self._shuffle(parts[0], parts[0], lanes)

    def interleave(self, parts: list[Any]) -> Any:
        """The first lane of each vector, then the second, and so on."""
        lanes, joined = self._lanes, self.join(parts)
        order = [part * lanes + lane for lane in range(lanes) for part in range(len(parts))]
        return self._shuffle(joined, joined, order)

    def _assemble(self, scalars: list[Any]) -> Any:
        vector = ir.VectorType(scalars[0].type, len(scalars))(ir.Undefined)
        for lane, scalar in enumerate(scalars):
            vector = self._builder.insert_element(vector, scalar, _INT(lane))
        return vector

    def _shuffle(self, first: Any, second: Any, picks: list[int]) -> Any:
        return self._builder.shuffle_vector(first, second, ir.VectorType(_INT, len(picks))(picks))

    def _pointer(self, address: Any, index: Any, code: str, kind: Any) -> Any:
        element = self._builder.add(address, self._builder.mul(index, WORD(int(code[1:]))))
        return self._builder.inttoptr(element, kind.as_pointer())
