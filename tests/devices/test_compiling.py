"""Sources, definitions, the kernel cache, and failed builds."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from stoker import DeviceError
from stoker.devices.kernel_source import assemble, c_type, define_lines
from tests.devices.support import get

CONSTANTS = """KERNEL void constants(GLOBAL float *out) {
    float values[6] = {1-WHOLE, TENTH, TINY, LOWEST, FLAG, CODE};
    for (int index = 0; index < 6; index++) out[index] = values[index];
}"""
DEFINES = {
    "WHOLE": np.int64(-3),
    "TENTH": np.float32(0.1),
    "TINY": -1e-20,
    "LOWEST": -np.inf,
    "FLAG": True,
    "CODE": "(2 + 3) * 4",
}


def run(device, kernel, count):
    out = device.allocate((count,), np.float32)
    device.current_queue().launch(kernel, 1, out, group=1)
    return get(out)


def test_definitions_reach_a_users_source(compute_device):
    kernel = compute_device.kernel(CONSTANTS, "constants", DEFINES)
    expected = np.float32([4, 0.1, -1e-20, -np.inf, 1, 20])
    assert_array_equal(run(compute_device, kernel, 6), expected)


def test_definitions_compile_as_cuda(compile_as_cuda):
    assert ".entry constants" in compile_as_cuda(CONSTANTS, DEFINES)


def test_a_kernel_is_compiled_once_for_each_set_of_definitions(compute_device):
    source = "KERNEL void f(GLOBAL float *out) { *out = A - B; }"
    orders = [{"A": 5, "B": 2}, {"B": 2, "A": 5}] * 2
    with ThreadPoolExecutor(4) as pool:
        (kernel,) = set(pool.map(lambda each: compute_device.kernel(source, "f", each), orders))
    other = compute_device.kernel(source, "f", {"A": 2, "B": 5})
    assert (run(compute_device, kernel, 1)[0], run(compute_device, other, 1)[0]) == (3, -3)


def test_files_and_text_are_joined_in_order(compute_device, tmp_path):
    helper = tmp_path / 'a "helper".cl'
    helper.write_bytes("// é\r\nFUNCTION float seven(void) { return 7.0f; }".encode("utf-8-sig"))
    source = (helper, "KERNEL void f(GLOBAL float *out) { *out = seven(); }")
    assert run(compute_device, compute_device.kernel(source, "f"), 1)[0] == 7


def test_a_failed_build_shows_its_log_with_the_line(compute_device, tmp_path):
    path = tmp_path / "broken.cl"
    path.write_text("KERNEL void f(GLOBAL float *out) {\n\n    *out = unheard_of;\n}")
    with pytest.raises(DeviceError, match=r"(?s)could not compile.*broken\.cl[:(]3.*unheard_of"):
        compute_device.kernel(path, "f", {"ANY": 1})


def test_a_missing_kernel_is_named(compute_device):
    with pytest.raises(DeviceError, match="'absent'"):
        compute_device.kernel(CONSTANTS, "absent", DEFINES)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(DeviceError, match=r"absent\.cl cannot be read"):
        assemble(tmp_path / "absent.cl")


@pytest.mark.parametrize("defines", [{"A B": 1}, {"A": "1\n#error"}, {"A": "1 \\"}, {"A": None}])
def test_a_definition_stays_one_definition(defines):
    with pytest.raises(DeviceError, match="defined"):
        define_lines(defines)


def test_c_types():
    dtypes = [bool, "i1", "u8", "f2", ml_dtypes.bfloat16, "f4", "f8"]
    names = "uint8_t int8_t uint64_t uint16_t uint16_t float double"
    assert " ".join(map(c_type, dtypes)) == names
    for dtype in (np.dtype("i4").newbyteorder(), "c8", "U3"):
        with pytest.raises(DeviceError, match="no type"):
            c_type(dtype)
