"""What the host's kernels share: how a cell dims a packet of rays, and the cells' sums."""

from typing import Annotated, Any, TypeAlias

from numba import types

from stoker.native.compile import inline_helper
from stoker.native.memory import intrinsic
from stoker.native.simd import vectors
from stoker.native.simd.vectors import Vector, any_below, where_below
from stoker.volume.kernels.parameters import LEAST_ALPHA, SIDE

UInt16s: TypeAlias = Annotated[Any, types.CPointer(types.uint16)]

MAX_OPTICAL_DEPTH = 1e9  # Across a root cell. It keeps densities finite.
THIN = 1 / 64  # Below this optical depth, 1 - exp(-depth) loses digits, so a series is used.
HIDDEN = 1e-7  # Below this visibility, nothing shows in a float32 picture.
UNSEEN = -1.0  # The fit of a cell that none of the photograph's pixels sees.

_DEEPEST = 700.0  # At this optical depth, exp(-depth) is still a normal float64.
_SQUARINGS = 8


@intrinsic
def atomic_add(typing: Any, words: Any, index: Any, value: Any) -> Any:
    """Add to `words[index]` atomically, and return its earlier value."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", builder.gep(args[0], [args[1]]), args[2], "monotonic")

    return types.int64(words, types.int64, types.int64), generate


@inline_helper
def rounded(values: Vector) -> Vector:
    return vectors.floor(values + 0.5)


@inline_helper
def accumulate(sums: Any, at: int, terms: Vector) -> None:
    atomic_add(sums, at, int(vectors.total(rounded(terms))))


@inline_helper
def _thin_opacity(depth: Vector) -> Vector:
    tail = 1 / 6 - depth * (1 / 24 - depth * (1 / 120 - depth * (1 / 720)))
    return depth * (1 - depth * (1 / 2 - depth * tail))


@inline_helper
def _squared_up(through: Vector) -> Vector:
    for _ in range(_SQUARINGS):
        through = through * through
    return through


@inline_helper
def decay(depth: Vector) -> Vector:
    """exp(-depth), to 11 digits."""
    if any_below(THIN * 2**_SQUARINGS, depth):
        shallow = vectors.minimum(depth, _DEEPEST) * 0.25**_SQUARINGS
        return _squared_up(_squared_up(1 - _thin_opacity(shallow)))
    return _squared_up(1 - _thin_opacity(depth * 0.5**_SQUARINGS))


@inline_helper
def attenuation(depth: Vector) -> tuple[Vector, Vector]:
    """The chances of stopping and of passing, each accurate even where it is tiny."""
    thin = _thin_opacity(depth)
    if not any_below(THIN, depth):
        return thin, 1 - thin
    through = decay(depth)
    return where_below(THIN, depth, 1 - through, thin), where_below(THIN, depth, through, 1 - thin)


@inline_helper
def revised_alpha(params: Any, alpha: float, ratio: float) -> float:
    return float(min(max(alpha * ratio, params[LEAST_ALPHA]), MAX_OPTICAL_DEPTH / params[SIDE]))
