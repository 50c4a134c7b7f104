"""Plans the loop nest by which the host writes one sample of a fused pass, a vector at a time."""

import ast
import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stoker.fields import Array
from stoker.native.numbers import number_code
from stoker.transforms.fusion import Fusion, MoveKind
from stoker.transforms.layout import Layout, Loop, Tables, padded_places

CACHE_LINE = 64
_LANES = 16
_MOST_INTERLEAVED = 4
# The processor's own prefetcher keeps up inside a sample larger than this.
_LARGEST_PREFETCHED_SAMPLE = 32 * 1024


class Windows(NamedTuple):
    """How a padded line is read: load a vector from inside the row, and permute it.

    There is an entry for each position at which a vector can start, walking up and then down.
    """

    firsts: int  # The offset of an int32 for each entry: the source index to load from.
    picks: int  # The offset of an int8 for each entry and lane: a loaded lane, or -1 for the fill.
    up: int  # The entry for position 0, walking up.
    down: int  # The same, walking down.


class Nest(NamedTuple):
    """Vectors run along `loops[line]`. A loop after that one is short, and is interleaved.

    Types are codes of `native.numbers`; the offsets of tables are as in `Layout`.
    """

    loops: tuple[Loop, ...]
    line: int
    lanes: int
    line_flips: bool
    windows: Windows | None
    source: str
    arithmetic: str
    target: str
    divisor: int
    shifts: int
    scales: int
    fills: int
    limits: int
    ahead_bytes: int  # Of the next sample, fetched with each line to hide its cache misses.

    def literal(self) -> str:
        """The form in which a kernel hands the nest over at compile time."""
        loops, windows = tuple(map(tuple, self.loops)), self.windows and tuple(self.windows)
        return repr(self._asdict() | {"loops": loops, "windows": windows})

    @classmethod
    def parse(cls, literal: str) -> "Nest":
        nest = cls(**ast.literal_eval(literal))
        windows = nest.windows and Windows(*nest.windows)
        return nest._replace(loops=tuple(Loop(*loop) for loop in nest.loops), windows=windows)


def plan_nest(fusion: Fusion, layout: Layout, tables: Tables) -> Nest:
    loops = layout.loops
    line = len(loops) - 1
    if line and not loops[line].moved and 0 < loops[line].length <= _MOST_INTERLEAVED:
        line -= 1
    lanes = min(max(loops[line].length, 1), _LANES)
    windows = None
    if loops[line].places:
        axis = layout.source_axes[line]
        lanes = min(lanes, fusion.input.shape[axis])
        windows = _plan_windows(fusion, axis, lanes, tables)
    source = arithmetic = target = f"u{fusion.input.dtype.itemsize}"
    if fusion.changes_values:
        dtypes = (fusion.input.dtype, fusion.arithmetic_dtype, fusion.output.dtype)
        source, arithmetic, target = (str(number_code(dtype)) for dtype in dtypes)
    ahead_bytes = 0
    if fusion.input.nbytes <= _LARGEST_PREFETCHED_SAMPLE:
        lines = max(math.prod(loop.length for loop in loops[:line]), 1)
        ahead_bytes = -(-(fusion.input.nbytes + CACHE_LINE) // lines)
    return Nest(
        loops,
        line,
        lanes,
        any(move.kind == MoveKind.FLIP and move.axis == line for move in layout.moves),
        windows,
        source,
        arithmetic,
        target,
        fusion.divisor,
        layout.shifts,
        layout.scales,
        layout.fills,
        layout.limits,
        ahead_bytes,
    )


def _plan_windows(fusion: Fusion, axis: int, lanes: int, tables: Tables) -> Windows:
    # In every padding mode, neighbours show neighbours, so `lanes` of them fit in one load.
    places, length = padded_places(fusion, axis), fusion.input.shape[axis]
    shown: Array = sliding_window_view(np.concatenate([places, places[::-1]]), lanes)
    firsts = np.where(shown < 0, length, shown).min(axis=1).clip(0, length - lanes)
    picks = np.where(shown < 0, -1, shown - firsts[:, None])
    width = (len(places) - length) // 2
    return Windows(
        tables.add(firsts.astype(np.int32)),
        tables.add(picks.astype(np.int8)),
        width,
        2 * len(places) - 1 - width,
    )
