"""The device kernel of a fused pass, specialised for its shapes and types."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from stoker.devices.kernel_source import c_type
from stoker.devices.protocol import ComputeDevice
from stoker.transforms.compiler.constants import Constants
from stoker.transforms.compiler.fusion import Fusion
from stoker.transforms.compiler.loops import FusedLoops, build_loops
from stoker.transforms.compiler.sample_kernel import SampleKernel

_SOURCE = Path(__file__).with_name("fused.cl")


def fused_kernel(device: ComputeDevice, fusion: Fusion) -> SampleKernel:
    constants = Constants()
    fused = build_loops(fusion, constants)
    source_size, target_size = math.prod(fusion.input.shape), math.prod(fusion.output.shape)
    defines: dict[str, int | str] = {
        "SOURCE_SIZE": source_size,
        "TARGET_SIZE": target_size,
        "RUN": max(fused.loops[-1].length, 1) if device.is_processor else 1,
        "RANK": len(fused.loops),
        "LOOPS": ", ".join(
            f"{{{max(loop.length, 1)}, {loop.stride}, {loop.places}, "
            f"{loop.scaled:d}, {loop.filled:d}}}"
            for loop in fused.loops
        ),
        "FILLS": fused.fills,
        **(_arithmetic(fusion, fused) if fusion.changes_values else _words(fusion.input.dtype)),
    }
    if fused.moves:
        defines["MOVES"] = " ".join(
            f"{move.kind.name}({move.axis}, {move.amount}, {move.odds}, {move.salt % 2**64:#x}u)"
            for move in fused.moves
        )
    largest = max(source_size, target_size)
    return SampleKernel(
        device, (_SOURCE,), "fused_pass", defines, constants.pack(), target_size, largest
    )


def _arithmetic(fusion: Fusion, fused: FusedLoops) -> dict[str, int | str]:
    defines: dict[str, int | str] = {
        "REAL": c_type(fusion.arithmetic_dtype),
        "SOURCE": c_type(fusion.input.dtype),
        "TARGET": c_type(fusion.output.dtype),
        "LOAD": f"load_{_access(fusion.input.dtype)}",
        "STORE": f"store_{_access(fusion.output.dtype)}",
    }
    if fused.limits:
        defines["LIMITS"] = fused.limits
    if fusion.scaling:
        return defines | {"SHIFTS": fused.shifts, "SCALES": fused.scales}
    return defines | {"DIVISOR": f"{fusion.divisor}u"}


def _access(dtype: np.dtype[Any]) -> str:
    return dtype.name if dtype.name.endswith("float16") else "plain"


def _words(dtype: np.dtype[Any]) -> dict[str, int | str]:
    word = math.gcd(dtype.itemsize, 8)
    return {"WORD": c_type(f"u{word}"), "WORDS": dtype.itemsize // word}
