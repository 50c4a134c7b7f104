"""The loads and stores of a fused pass, which address memory by element."""

from typing import Any

from stoker.native.memory import WORD
from stoker.native.simd import emit

_WIDEST_SHUFFLED_STRIDE = 4


class ElementAccess:
    """An emitter of loads and stores at element `index` of the `code` numbers at `address`.

    It promises LLVM that what it stores is never loaded, so that loads can leave their loops.
    """

    def __init__(self, builder: Any, lanes: int) -> None:
        self._builder = builder
        self._lanes = lanes
        describe = builder.module.add_metadata
        self._stored = describe([describe(["stored", describe(["vectors"])])])

    def load(self, address: Any, index: Any, code: str, lanes: int | None = None) -> Any:
        at = self._address(address, index, code)
        loaded = emit.load(self._builder, at, code, lanes or self._lanes)
        loaded.set_metadata("noalias", self._stored)
        return loaded

    def load_one(self, address: Any, index: Any, code: str) -> Any:
        return emit.first_lane(self._builder, self.load(address, index, code, 1))

    def load_splat(self, address: Any, index: Any, code: str) -> Any:
        """One element, in every lane."""
        return emit.splat(self._builder, self.load_one(address, index, code), self._lanes)

    def gather(self, address: Any, index: Any, code: str, stride: int, lanes: int) -> Any:
        """Elements `stride` apart, reading no byte beyond the outermost."""
        builder, offsets = self._builder, [stride * lane for lane in range(lanes)]
        if abs(stride) > _WIDEST_SHUFFLED_STRIDE:
            indices = [builder.add(index, WORD(offset)) for offset in offsets]
            return emit.from_scalars(builder, [self.load_one(address, at, code) for at in indices])
        lowest, highest = min(offsets), max(offsets)
        loaded = self.load(address, builder.add(index, WORD(lowest)), code, highest - lowest + 1)
        return emit.pick(builder, loaded, [offset - lowest for offset in offsets])

    def store(self, vector: Any, address: Any, index: Any, code: str) -> None:
        stored = emit.store(self._builder, self._address(address, index, code), vector)
        stored.set_metadata("alias.scope", self._stored)

    def _address(self, address: Any, index: Any, code: str) -> Any:
        return self._builder.add(address, self._builder.mul(index, WORD(int(code[1:]))))
