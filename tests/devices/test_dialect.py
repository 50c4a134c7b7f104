"""The one C dialect means the same on every back end."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import stoker.devices
from tests.devices.support import SAMPLES, get, launch, put


def test_thread_indices_on_three_axes(compute_device):
    out = compute_device.allocate((4, 6, 8, 6), np.int32)
    launch(compute_device, "locate", (7, 5, 3), out, group=(4, 3, 2))
    z, y, x = np.indices((4, 6, 8))
    assert_array_equal(get(out), np.stack([x // 4, y // 3, z // 2, x % 4, y % 3, z % 2], -1))


def test_local_memory_barriers_and_atomics(compute_device):
    values = np.random.default_rng(0).integers(-(2**45), 2**44, 64 * 500)
    total = put(compute_device, np.zeros(1, np.int64))
    groups = put(compute_device, np.zeros(1, np.int32))
    arguments = total, groups, put(compute_device, values)
    launch(compute_device, "total", len(values), *arguments, group=64)
    assert (get(total)[0], get(groups)[0]) == (values.sum(), 500)


def test_16_bit_stores_round_as_numpy_does(compute_device):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=4096) * 10.0 ** rng.integers(-9, 7, 4096)).astype(np.float32)
    ties = [1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 1 + 3 * 2**-8]
    values[:10] = [*ties, np.nan, np.inf, -np.inf, 65520, 3.4e38, -0.0]
    values.view(np.uint32)[10] = 0x7FFFFFFF  # Rounding this NaN's bits would give -0.
    halves = compute_device.allocate(values.shape, np.float16)
    brains = compute_device.allocate(values.shape, ml_dtypes.bfloat16)
    launch(compute_device, "narrow", len(values), halves, brains, put(compute_device, values))
    for memory in (halves, brains):
        with np.errstate(over="ignore", invalid="ignore"):
            expected = values.astype(memory.dtype)
        assert_array_equal(get(memory).astype(np.float32), expected.astype(np.float32))


def test_every_16_bit_value_loads(compute_device):
    bits = np.arange(2**16, dtype=np.uint16)
    halves, brains = (compute_device.allocate(bits.shape, np.float32) for _ in range(2))
    launch(compute_device, "widen", len(bits), halves, brains, put(compute_device, bits))
    assert_array_equal(get(halves), bits.view(np.float16).astype(np.float32))
    assert_array_equal(get(brains), bits.view(ml_dtypes.bfloat16).astype(np.float32))


def test_integers_have_their_width_and_sign(compute_device):
    extremes = []
    for bits in (8, 16, 32, 64):
        extremes += [np.dtype(f"int{bits}").type(-(2 ** (bits - 1)))]
        extremes += [np.dtype(f"uint{bits}").type(2**bits - 1)]
    out = compute_device.allocate((8,), np.int64)
    launch(compute_device, "integers", 8, out, *extremes, group=8)
    assert get(out).tolist() == [*map(int, extremes[:7]), 2**63 - 1]


def test_maths_functions(compute_device):
    out = compute_device.allocate((5,), np.float32)
    launch(compute_device, "maths", 1, out, np.float32(2.5), group=1)
    assert_allclose(get(out), [np.exp(2.5), np.sqrt(2.5) / 3, 6, -np.inf, np.nan], rtol=1e-6)


def test_double_exists_where_the_device_says_so(compute_device):
    if not compute_device.has_double:
        with pytest.raises(stoker.DeviceError, match="third"):
            compute_device.kernel(SAMPLES, "third")
        return
    out = compute_device.allocate((1,), np.float64)
    launch(compute_device, "third", 1, out, np.float64(1e200), group=1)
    assert get(out)[0] == 1e200 / 3


def test_the_samples_compile_as_cuda(compile_as_cuda):
    ptx = compile_as_cuda(SAMPLES)
    assert ptx.count(".entry") == SAMPLES.read_text().count("KERNEL void")
    for instruction in ("atom.global.add.u64", "cvt.rn.f16.f32", "bar.sync", "div.rn.f64"):
        assert instruction in ptx


@pytest.mark.parametrize("bits", [16, 32, 64])
def test_the_fill_kernel_compiles_as_cuda(compile_as_cuda, bits):
    source = Path(stoker.devices.__file__).with_name("fill.cl")
    assert f"st.global.u{bits}" in compile_as_cuda(source, {"ELEMENT": f"uint{bits}_t"})


def test_opencl_only_code_does_not_pass_as_cuda(compile_as_cuda):
    with pytest.raises(AssertionError, match=r"source\(2\).*get_global_id"):
        compile_as_cuda("\nKERNEL void f(GLOBAL int *out) { *out = get_global_id(0); }")


def test_cuda_is_compiled_down_to_machine_code(compile_as_cuda):
    with pytest.raises(AssertionError, match="unheard_of"):
        compile_as_cuda('KERNEL void f(GLOBAL int *out) { asm("unheard_of %0;" : "=r"(*out)); }')
