"""LLVM vector operations on raw memory. An element is an address, an index and a type code."""

from typing import Any

from llvmlite import ir

from stoker.native.memory import WORD
from stoker.native.numbers import llvm_type

_WIDEST_SHUFFLED_STRIDE = 4
_INT = ir.IntType(32)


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

    def gather(self, address: Any, index: Any, code: str, stride: int) -> Any:
        """Elements `stride` apart, reading no byte beyond the outermost."""
        builder, offsets = self._builder, [stride * lane for lane in range(self._lanes)]
        if abs(stride) > _WIDEST_SHUFFLED_STRIDE:
            indices = [builder.add(index, WORD(offset)) for offset in offsets]
            return self._assemble([self.load_one(address, at, code) for at in indices])
        lowest, highest = min(offsets), max(offsets)
        span = self.load(address, builder.add(index, WORD(lowest)), code, highest - lowest + 1)
        return self._shuffle(span, span, [offset - lowest for offset in offsets])

    def repeat(self, scalar: Any) -> Any:
        single = self._assemble([scalar])
        return self._shuffle(single, single, [0] * self._lanes)

    def permute(self, vector: Any, picks: Any) -> Any:
        """Lanes chosen at run time; one that is out of range is undefined.

        LLVM has no such instruction, but its back ends recognise this pattern.
        """
        extract = self._builder.extract_element
        lanes = [extract(vector, extract(picks, _INT(lane))) for lane in range(self._lanes)]
        return self._assemble(lanes)

    def interleave(self, parts: list[Any]) -> Any:
        """The first lane of each of up to four vectors, then the second, and so on."""
        lanes, (a, b, c, d) = self._lanes, (parts * 4)[:4]
        both = list(range(2 * lanes))
        order = [part * lanes + lane for lane in range(lanes) for part in range(len(parts))]
        return self._shuffle(self._shuffle(a, b, both), self._shuffle(c, d, both), order)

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
