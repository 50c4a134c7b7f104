"""The stage of a fused pass, and its host kernel, specialised for its shapes and types."""

import functools
import math

from stoker.devices.protocol import ComputeDevice
from stoker.fields import Field
from stoker.native.compile import Kernel
from stoker.native.memory import Address, Int64s, UInt64s, stack_words
from stoker.transforms.compiler.constants import Constants, as_records
from stoker.transforms.compiler.fused_device import fused_kernel
from stoker.transforms.compiler.fusion import Fusion
from stoker.transforms.compiler.loops import build_loops
from stoker.transforms.compiler.moves import MOVE, draw_moves
from stoker.transforms.compiler.nest import LoopNest, build_nest
from stoker.transforms.compiler.nest_code import write_sample
from stoker.transforms.compiler.stage import DeviceStage, NativeStage


class FusedStage(NativeStage):
    """The stage that runs a `Fusion`, reading and writing each sample once."""

    def __init__(self, fusion: Fusion) -> None:
        self.fusion = fusion
        self.input, self.output = fusion.input, fusion.output
        constants = Constants()
        fused = build_loops(fusion, constants)
        nest = build_nest(fusion, fused, constants)
        moves = constants.add(as_records(MOVE, fused.moves).array)
        self.kernel = _specialise(nest, moves, len(fused.moves))
        self.constants = constants.pack()

    def runs_on(self, device: ComputeDevice) -> bool:
        fusion = self.fusion
        return device.has_double or not fusion.changes_values or fusion.arithmetic_dtype == "f4"

    def on_device(self, device: ComputeDevice, capacity: int) -> DeviceStage:
        return fused_kernel(device, self.fusion)


def copying_stage(field: Field) -> FusedStage:
    """A plain gather, in the widest words that divide a sample."""
    word = math.gcd(field.nbytes, 8)
    stage = FusedStage(Fusion.identity(Field((field.nbytes // word,), f"u{word}")))
    stage.input = stage.output = field
    return stage


@functools.cache
def _specialise(nest: LoopNest, moves: int, move_count: int) -> Kernel:
    literal, rank = nest.literal(), len(nest.loops)
    lead = nest.lead

    def fused_pass(
        count: int,
        keys: UInt64s,
        source_base: int,
        source_offsets: Int64s,
        target_base: int,
        target_offsets: Int64s,
        constants: Address,
    ) -> int:
        starts, steps = stack_words(rank), stack_words(rank)
        for i in range(count):
            if move_count:
                draw_moves(starts, steps, rank, keys[i], constants + moves, move_count)
            source = source_base + source_offsets[i]
            ahead = source_base + source_offsets[i + lead if i + lead < count else i]
            target = target_base + target_offsets[i]
            write_sample(literal, target, source, ahead, starts, steps, constants)
        return 0

    return Kernel(fused_pass)
