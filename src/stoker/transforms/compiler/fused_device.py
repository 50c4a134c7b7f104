"""The device kernel of a fused pass, specialised for its shapes and types."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from stoker.devices.kernel_source import c_type
from stoker.devices.protocol import ComputeDevice
from stoker.transforms.compiler.fusion import Fusion
from stoker.transforms.compiler.launch import SampleKernel
from stoker.transforms.compiler.layout import Layout, Tables, lay_out

_SOURCE = Path(__file__).with_name("fused.cl")


def fused_kernel(device: ComputeDevice, fusion: Fusion) -> SampleKernel:
    tables = Tables()
    layout = lay_out(fusion, tables)
    source_size, target_size = math.prod(fusion.input.shape), math.prod(fusion.output.shape)
    defines: dict[str, int | str] = {
        "SOURCE_SIZE": source_size,
        "TARGET_SIZE": target_size,
        "RUN": max(layout.loops[-1].length, 1) if device.is_processor else 1,
        "RANK": len(layout.loops),
        "LOOPS": ", ".join(
            f"{{{max(loop.length, 1)}, {loop.stride}, {loop.places}, "
            f"{loop.scaled:d}, {loop.filled:d}}}"
            for loop in layout.loops
        ),
        "FILLS": layout.fills,
        **(_arithmetic(fusion, layout) if fusion.changes_values else _words(fusion.input.dtype)),
    }
    if layout.moves:
        defines["MOVES"] = " ".join(
            f"{move.kind.name}({move.axis}, {move.amount}, {move.odds}, {move.salt % 2**64:#x}u)"
            for move in layout.moves
        )
    largest = max(source_size, target_size)
    return SampleKernel(
        device, (_SOURCE,), "fused_pass", defines, tables.pack(), target_size, largest
    )


def _arithmetic(fusion: Fusion, layout: Layout) -> dict[str, int | str]:
    defines: dict[str, int | str] = {
        "REAL": c_type(fusion.arithmetic_dtype),
        "SOURCE": c_type(fusion.input.dtype),
        "TARGET": c_type(fusion.output.dtype),
        "LOAD": f"load_{_access(fusion.input.dtype)}",
        "STORE": f"store_{_access(fusion.output.dtype)}",
    }
    if layout.limits:
        defines["LIMITS"] = layout.limits
    if fusion.scaling:
        return defines | {"SHIFTS": layout.shifts, "SCALES": layout.scales}
    return defines | {"DIVISOR": f"{fusion.divisor}u"}


def _access(dtype: np.dtype[Any]) -> str:
    return dtype.name if dtype.name.endswith("float16") else "plain"


def _words(dtype: np.dtype[Any]) -> dict[str, int | str]:
    word = math.gcd(dtype.itemsize, 8)
    return {"WORD": c_type(f"u{word}"), "WORDS": dtype.itemsize // word}
