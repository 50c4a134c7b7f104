"""What the loader needs of stages on a device, beyond their values."""

import re

import numpy as np
import pytest

from stoker import transforms as T
from stoker.errors import DeviceError
from stoker.fields import Field
from stoker.transforms.compiler.pipeline import DevicePipeline, split_stages
from stoker.transforms.compiler.stage import DevicePointer, DeviceWork
from tests.transforms.cases import CASES, assert_matches
from tests.transforms.support import keys_for, make, on_device, plan, samples, stages_for

ROWS = [7, 0, 7, 11, 3]


def case(name):
    shape, dtype, steps, _ = CASES[name]
    batch = samples(shape, dtype)
    return stages_for({"x": make(steps)}, {"x": batch})["x"], steps, batch


@pytest.mark.parametrize("name", ["cifar", "crop of a crop, complex"])
def test_rows_are_gathered_from_resident_data(name, compute_device):
    stages, steps, batch = case(name)
    result = on_device(compute_device, stages, batch, ROWS)
    assert_matches(result, steps, batch[ROWS], keys_for(ROWS))


@pytest.mark.parametrize(("shape", "dtype"), [((), "i8"), ((), "S3"), ((3, 100), "f2")])
def test_a_field_without_stages_is_gathered_as_it_is(shape, dtype, compute_device):
    batch = (samples(shape, "f4") * 999).astype(dtype)
    np.testing.assert_array_equal(on_device(compute_device, [], batch, ROWS), batch[ROWS])


def test_a_function_and_all_before_it_stay_on_the_host(compute_device):
    stages, _, _ = case("a function in the middle")
    assert split_stages(stages, compute_device) == (stages[:2], stages[2:])


def test_a_device_without_doubles_leaves_them_to_the_host(compute_device, monkeypatch):
    monkeypatch.setattr(compute_device, "has_double", False)
    scaled, moved = case("uint32 to the unit range")[0], case("symmetric, wider than the image")[0]
    assert split_stages(scaled, compute_device) == (scaled, [])
    assert split_stages(moved, compute_device) == ([], moved)


def test_launching_allocates_nothing_and_checks_its_bounds(compute_device, monkeypatch):
    stages, _, batch = case("crop of a crop, complex")
    pipeline = DevicePipeline(compute_device.current_queue(), stages[0].input, stages, 4)
    roomy, small = (
        DevicePointer(compute_device.allocate((n,), np.uint8)) for n in (batch.nbytes, 31)
    )
    monkeypatch.setattr(compute_device, "allocate", None)
    work = DeviceWork(4, roomy, roomy, roomy._replace(offset=batch.nbytes // 2))
    pipeline.launch(work)
    for change, message in [
        ({"samples": 5}, "made for 4"),
        ({"keys": small}, "keys needs 32 bytes"),
        ({"rows": small}, "rows needs 32 bytes"),
        ({"source": small}, "source needs"),
        ({"target": roomy._replace(offset=batch.nbytes - 8)}, "target needs"),
        ({"target": roomy._replace(offset=4)}, "no multiple of 8"),
    ]:
        with pytest.raises(DeviceError, match=message):
            pipeline.launch(work._replace(**change))
    compute_device.current_queue().record().wait()


@pytest.mark.parametrize("shape", [(3, 30, 30), (3, 30_001, 30_001)])
def test_cuda_code_neither_divides_nor_spills(shape, opencl_device, ptx, monkeypatch):
    monkeypatch.setattr(opencl_device, "is_processor", False)
    transforms = [T.RandomCrop(27, 4), T.RandomHorizontalFlip(), T.ToFloat(), T.Normalize(0, 2)]
    (stage,) = plan({"x": transforms}, {"x": Field(shape, np.uint8)})["x"]
    stage.on_device(opencl_device, 1)
    assert "st.global.f32" in ptx[0]
    assert not re.search(r"\b(div|rem)\.|\.local", ptx[0])
