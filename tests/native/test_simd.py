import numba
import numpy as np
import pytest
from numba import types

from stoker.native.memory import WORD, intrinsic
from stoker.native.simd import emit, vectors
from stoker.native.simd.processor import SHUFFLED_BYTES, byte_shuffle
from stoker.native.simd.vectors import LANES

GUARD = 0xA5


def unaligned(values):
    """A copy at an odd address, and the bytes around it."""
    memory = np.full(values.nbytes + 2, GUARD, np.uint8)
    copy = memory[1:-1].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy, memory


def assert_emits(build, rows, expected):
    """`build` turns a vector for each of `rows` into vectors that hold `expected`, in a row."""
    code = f"{rows.dtype.kind}{rows.itemsize}"

    @intrinsic
    def step(typing, target, source):
        def generate(context, builder, signature, args):
            places = [builder.add(args[1], WORD(n * rows.strides[0])) for n in range(len(rows))]
            loaded = [emit.load(builder, at, code, rows.shape[1]) for at in places]
            at = args[0]
            for vector in build(builder, loaded):
                emit.store(builder, at, vector)
                at = builder.add(at, WORD(vector.type.count * rows.itemsize))

        return types.void(types.int64, types.int64), generate

    source, _ = unaligned(rows)
    target, memory = unaligned(np.zeros(np.shape(expected), rows.dtype))
    numba.njit(lambda to, origin: step(to, origin))(target.ctypes.data, source.ctypes.data)
    np.testing.assert_array_equal(target, expected)
    assert memory[0] == memory[-1] == GUARD


def numbers(code, *shape):
    return np.random.default_rng(0).permutation(np.prod(shape)).reshape(shape).astype(code)


def folded(values):
    while len(values) > 1:
        values = np.add(*np.split(values, 2))
    return values[0]


@pytest.mark.parametrize(
    ("code", "count", "lanes"), [("u1", 1, 5), ("u1", 3, 32), ("f4", 4, 3), ("i8", 7, 2)]
)
def test_joining_and_interleaving(code, count, lanes):
    rows = numbers(code, count, lanes)
    assert_emits(
        lambda builder, parts: [emit.join(builder, parts), emit.interleave(builder, parts)],
        rows,
        [rows.ravel(), rows.T.ravel()],
    )


@pytest.mark.parametrize(
    ("code", "side", "squares"), [("u2", 1, 3), ("u4", 4, 1), ("u4", 4, 2), ("f8", 8, 1)]
)
def test_squares_side_by_side_are_each_transposed(code, side, squares):
    rows = numbers(code, side, side * squares)
    expected = np.hstack([square.T for square in np.hsplit(rows, squares)])
    assert_emits(emit.transpose, rows, expected)


def test_shuffles_and_splats():
    rows, lanes = numbers("i2", 2, 6), [11, 0, 6, 5, 5]

    def build(builder, parts):
        scalar = emit.first_lane(builder, parts[1])
        return [emit.shuffle(builder, *parts, lanes), emit.splat(builder, scalar, 5)]

    assert_emits(build, rows, [rows.ravel()[lanes], np.full(5, rows[1, 0])])


@pytest.mark.skipif(not byte_shuffle(), reason="the processor cannot permute bytes at run time")
def test_bytes_are_permuted_at_run_time():
    rows = numbers("u1", 2, SHUFFLED_BYTES)
    rows[1] %= SHUFFLED_BYTES
    assert_emits(
        lambda builder, parts: [emit.permute_bytes(builder, parts[0], "u1", parts[1])],
        rows,
        rows[0][rows[1]],
    )


@pytest.mark.parametrize("code", ["u1", "f4", "i8"])
def test_a_kernel_transposes_in_place_and_copies(code):
    @numba.njit
    def run(square, row):
        vectors.transpose(square, square, code)
        vectors.store(row, vectors.load(square, code))

    values = numbers(code, LANES, LANES)
    (square, _), (row, memory) = unaligned(values), unaligned(np.zeros(LANES, code))
    run(square.ctypes.data, row.ctypes.data)
    np.testing.assert_array_equal(square, values.T)
    np.testing.assert_array_equal(row, values[:, 0])
    assert memory[0] == memory[-1] == GUARD


def test_arithmetic_and_reductions_match_numpy_bit_for_bit():
    @numba.njit
    def run(left, right, out):
        a, b = vectors.load(left.ctypes.data, "f8"), vectors.load(right.ctypes.data, "f8")
        results = (
            *(a + b, a - 2, 3.5 * b, 1 / a, vectors.floor(a), vectors.sqrt(b)),
            *(vectors.minimum(a, b), vectors.maximum(a, b), vectors.where_below(a, 0, b, 7.0)),
            *(vectors.splat(3), vectors.lane_numbers()),
        )
        for row, result in enumerate(results):
            vectors.store(out[row].ctypes.data, result)
        return vectors.least(b), vectors.total(b), vectors.any_below(b, 0.01)

    rng, out, found = np.random.default_rng(1), np.empty((11, LANES)), set()
    for _ in range(50):
        a, b = rng.normal(0, 9, LANES), rng.lognormal(0, 3, LANES)
        a[rng.integers(LANES)] = np.nan
        least, total, below = run(a, b, out)
        expected = [
            *(a + b, a - 2, 3.5 * b, 1 / a, np.floor(a), np.sqrt(b)),
            *(np.fmin(a, b), np.fmax(a, b), np.where(a < 0, b, 7.0)),
            *(np.full(LANES, 3), np.arange(LANES)),
        ]
        np.testing.assert_array_equal(out, expected)
        assert (least, total, below) == (b.min(), folded(b), (b < 0.01).any())
        found.add(below)
    assert found == {False, True}
