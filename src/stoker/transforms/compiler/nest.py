"""Works out the loop nest by which the host writes one sample of a fused pass, in vectors."""

import ast
import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.native.numbers import number_code
from stoker.native.simd.processor import SHUFFLED_BYTES, byte_shuffle, converts_float16
from stoker.transforms.compiler.constants import Constants
from stoker.transforms.compiler.fusion import Fusion, MoveKind
from stoker.transforms.compiler.loops import FusedLoops, Loop, padded_places

CACHE_LINE = 64
_LANES = 16
_MOST_INTERLEAVED = 4
# The processor's own prefetcher keeps up inside a sample larger than this.
_LARGEST_PREFETCHED_SAMPLE = 32 * 1024
_LEAD_BYTES = 3072
_MOST_AHEAD_BYTES = 8 * CACHE_LINE  # More would mostly be what a crop leaves out.


class PaddedLoads(NamedTuple):
    """The lookups for reading a padded line: load `lanes` elements of the row, and permute them.

    The last three members are offsets in the `Constants` of arrays with an entry for each position,
    first walking up and then walking down.
    """

    lanes: int
    up: int  # The entry for position 0, walking up.
    down: int  # The same, walking down.
    firsts: int  # An int32: the source index to load from.
    picks: int  # `SHUFFLED_BYTES` int8s: the loaded bytes in the order that they are shown.
    shown: int  # An int8: 0 where the fill is shown instead.


class LoopNest(NamedTuple):
    """All that the host's kernel for a fused pass is specialised for.

    Vectors run along `loops[line]`. A loop after that one is short, and is interleaved. Types are
    codes of `native.numbers`, and offsets are as in `FusedLoops`.
    """

    loops: tuple[Loop, ...]
    line: int
    lanes: int
    line_flips: bool
    padded: PaddedLoads | None
    source: str
    arithmetic: str
    target: str
    divisor: int
    shifts: int
    scales: int
    fills: int
    limits: int
    # Samples lie scattered, so each vector prefetches a few bytes of the one `lead` places on.
    lead: int
    ahead_bytes: int

    def literal(self) -> str:
        """The form in which a kernel hands the nest over at compile time."""
        loops, padded = tuple(map(tuple, self.loops)), self.padded and tuple(self.padded)
        return repr(self._asdict() | {"loops": loops, "padded": padded})

    @classmethod
    def parse(cls, literal: str) -> "LoopNest":
        nest = cls(**ast.literal_eval(literal))
        padded = nest.padded and PaddedLoads(*nest.padded)
        return nest._replace(loops=tuple(Loop(*loop) for loop in nest.loops), padded=padded)


def build_nest(fusion: Fusion, fused: FusedLoops, constants: Constants) -> LoopNest:
    loops = fused.loops
    line = len(loops) - 1
    if line and not loops[line].moved and 0 < loops[line].length <= _MOST_INTERLEAVED:
        line -= 1
    lanes = min(max(loops[line].length, 1), _LANES)
    padded = None
    if loops[line].places:
        padded = _padded_loads(fusion, fused.source_axes[line], lanes, constants)
        lanes -= lanes % padded.lanes
    source = arithmetic = target = f"u{fusion.input.dtype.itemsize}"
    if fusion.changes_values:
        dtypes = (fusion.input.dtype, fusion.arithmetic_dtype, fusion.output.dtype)
        source, arithmetic, target = (str(number_code(dtype)) for dtype in dtypes)
    if "f2" in (source, target) and not converts_float16():
        raise ConfigError("float16 transforms need a processor with F16C; bfloat16 works without")
    vectors = math.prod(loop.length for loop in loops[:line]) * (loops[line].length // lanes)
    return LoopNest(
        loops,
        line,
        lanes,
        any(move.kind == MoveKind.FLIP and move.axis == line for move in fused.moves),
        padded,
        source,
        arithmetic,
        target,
        fusion.divisor,
        fused.shifts,
        fused.scales,
        fused.fills,
        fused.limits,
        *_prefetch_distances(fusion.input.nbytes, vectors),
    )


def _prefetch_distances(sample_bytes: int, vectors: int) -> tuple[int, int]:
    reach = sample_bytes + CACHE_LINE
    ahead_bytes = -(-reach // max(vectors, 1))
    if sample_bytes > _LARGEST_PREFETCHED_SAMPLE or ahead_bytes > _MOST_AHEAD_BYTES:
        return 0, 0
    return -(-_LEAD_BYTES // reach), ahead_bytes


def _padded_loads(fusion: Fusion, axis: int, most_lanes: int, constants: Constants) -> PaddedLoads:
    places, length = padded_places(fusion, axis), fusion.input.shape[axis]
    itemsize, width = fusion.input.dtype.itemsize, (len(places) - length) // 2
    lanes = 1
    if byte_shuffle() and SHUFFLED_BYTES % itemsize == 0:
        lanes = min(SHUFFLED_BYTES // itemsize, most_lanes, length)
    both_ways = np.concatenate([places, places[::-1]])
    # In every padding mode, neighbours show neighbours, so `lanes` of them fit in one load.
    loads: Array = sliding_window_view(both_ways, lanes)
    firsts = np.where(loads < 0, length, loads).min(axis=1).clip(0, length - lanes)
    picks = np.zeros((len(loads), SHUFFLED_BYTES), np.int8)
    for byte in range(lanes * itemsize if lanes > 1 else 0):
        picks[:, byte] = (loads[:, byte // itemsize] - firsts).clip(0) * itemsize + byte % itemsize
    offsets = map(constants.add, (firsts.astype(np.int32), picks, both_ways >= 0))
    return PaddedLoads(lanes, width, len(both_ways) - 1 - width, *offsets)
