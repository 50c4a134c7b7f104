"""Oclgrind, as it is set up here, reports each kind of fault when one is put into a kernel."""

import numpy as np
import pytest

from stoker import streams
from stoker import transforms as T
from stoker.streams.stages import device as device_stages
from tests.devices.support import get, put
from tests.streams.support import all_windows, pushed, walk
from tests.transforms.support import apply, samples

FAULTS = {
    "Write-write data race": "values[0] = global_id(0);",
    "Read-write data race": "values[global_id(0)] = values[3 - global_id(0)] + 1;",
    "Invalid read": "values[global_id(0)] = global_id(0) == 3 ? values[4] : 0;",
    "Invalid write": "values[global_id(0) + 1] = 0;",
    "divergence": "if (local_id(0) == 0) local_barrier();",
}


@pytest.mark.parametrize("report", FAULTS)
def test_a_faulty_kernel_is_reported(device, log, report):
    kernel = device.kernel(f"KERNEL void f(GLOBAL int32_t *values) {{ {FAULTS[report]} }}", "f")
    values = put(device, np.arange(4, dtype=np.int32))
    device.current_queue().launch(kernel, 4, values, group=2)
    get(values)
    assert report in log.take()


def test_the_rescaling_kernel_is_reported_without_its_barrier(device, log, monkeypatch):
    source = device_stages.BUILTIN_SOURCE.read_text()
    monkeypatch.setattr(device_stages, "BUILTIN_SOURCE", source.replace("local_barrier();", ""))
    all_windows(pushed(*walk(3, 1)), 3, [streams.ZScore()], device=device)
    assert "data race at local memory" in log.take()


class Shift(T.KernelTransform):
    """Right on one thread for each sample, as on a processor. On a GPU it is a race."""

    device_source = """
    FUNCTION void apply(GLOBAL REAL *sample, GLOBAL const REAL *parameters, uint64_t key,
                        GLOBAL REAL *scratch, int pass) {
        FOR_EACH(i, SIZE - 1) sample[i] = sample[i + 1];
    }
    """

    @staticmethod
    def kernel(sample, parameters, key, scratch):
        for i in range(sample.size - 1):
            sample[i] = sample[i + 1]


def test_transforms_are_launched_as_on_a_gpu(device, log):
    apply([Shift()], samples((5,), "f4", 1), device)
    assert "Read-write data race" in log.take()
