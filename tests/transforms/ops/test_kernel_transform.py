"""A user's own transform."""

import numba
import numpy as np
import pytest

import stoker
from stoker import transforms as T
from stoker.errors import ConfigError, DeviceError, StokerError
from stoker.transforms.compiler.pipeline import split_stages
from tests.devices.support import run_python
from tests.transforms import reference
from tests.transforms.support import apply, keys_for, samples, stages_for

BATCH = samples((2, 19), "i2")


class AddToReversed(T.KernelTransform):
    """Uses all that a transform can have."""

    p = 0.6
    device_passes = 2
    device_source = """
    FUNCTION void apply(GLOBAL REAL *sample, GLOBAL const REAL *parameters, uint64_t key,
                        GLOBAL REAL *scratch, int pass) {
        const REAL added = floor(parameters[0] * random_uniform(key, 3));
        FOR_EACH(i, SIZE) {
            if (pass == 0) scratch[i] = sample[SIZE - 1 - i];
            else sample[i] = scratch[i] + added;
        }
    }
    """

    def parameters(self, field):
        return [2 ** (8 * field.dtype.itemsize - 2)]

    def scratch_size(self, field):
        return np.prod(field.shape)

    @staticmethod
    def kernel(sample, parameters, key, scratch):
        values = sample.ravel()
        for i in range(sample.size):
            scratch[i] = values[-1 - i]
        for i in range(sample.size):
            values[i] = scratch[i] + np.floor(parameters[0] * T.random_uniform(key, 3))


class Negate(T.KernelTransform):
    @staticmethod
    @numba.njit
    def kernel(sample, parameters, key, scratch):
        sample *= -1


def test_it_runs_everywhere_and_integers_saturate(device):
    expected, salt = BATCH.astype(int), reference.salt_of("x", 0)
    for sample, key in zip(expected, keys_for(BATCH), strict=True):
        if reference.fraction(key, reference.salt_of(salt, "p")) < 0.6:
            added = int(2**14 * reference.uniform(reference.splitmix(key, salt), 3))
            sample[...] = sample[::-1, ::-1] + added
    assert expected.max() > 2**15
    result = apply(AddToReversed(), BATCH, device)
    np.testing.assert_array_equal(result, expected.clip(max=2**15 - 1))


def test_without_device_source_it_stays_on_the_host(compute_device):
    stages = stages_for({"x": Negate()}, {"x": BATCH})["x"]
    assert split_stages(stages, compute_device) == (stages, [])
    np.testing.assert_array_equal(apply(Negate(), BATCH, compute_device), -BATCH)


def test_the_ends_of_64_bit_integers_do_not_wrap():
    (result,) = apply(Negate(), np.int64([[-(2**63), 2**63 - 1]]))
    assert result.tolist() == [2**63 - 1024, -(2**63)]


def test_an_exception_in_a_kernel_reaches_the_caller():
    class Picky(T.KernelTransform):
        @staticmethod
        def kernel(sample, parameters, key, scratch):
            if np.abs(sample).max() > 1:
                raise ValueError

    np.testing.assert_array_equal(apply(Picky(), BATCH * 0), 0)
    with pytest.raises(StokerError, match=r"the kernel of Picky\(\) on field 'x' raised"):
        apply(Picky(), BATCH)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (
            {"kernel": lambda sample, *others: sample.tolist()},
            r"cannot compile the kernel of Own\(\) on field 'x'",
        ),
        ({"kernel": lambda self, sample, parameters, key, scratch: None}, r"must take \(sample"),
        ({"parameters": lambda self, field: ["a"]}, r"Own\(\) does not fit.*list of numbers"),
        ({"p": 50}, r"Own\(\) does not fit.*between 0 and 1"),
    ],
)
def test_a_mistake_is_explained(members, message):
    with pytest.raises(ConfigError, match=message):
        apply(type("Own", (Negate,), members)(), BATCH)


def test_a_mistake_in_device_source_shows_the_compilers_log(compute_device):
    transform = AddToReversed()
    transform.device_source = transform.device_source.replace("SIZE - 1", "mistyped")
    with pytest.raises(DeviceError, match="mistyped"):
        apply(transform, BATCH, compute_device)


def test_an_edited_kernel_with_no_file_is_not_served_from_the_cache():
    code = """
import numpy as np
from stoker import transforms as T
from tests.transforms.support import apply
for number in (1, 2):
    exec(f"def kernel(sample, parameters, key, scratch): sample[0, 0, 0, 0] = {number}")
    print(apply(type("Own", (T.KernelTransform,), {"kernel": kernel})(), np.zeros(1, "f4")))
"""
    assert run_python(code).split() == ["[1.]", "[2.]"]


GAIN = 2.0


def test_each_loader_sees_the_present_globals(monkeypatch):
    class Gain(T.KernelTransform):
        @staticmethod
        def kernel(sample, parameters, key, scratch):
            sample[0, 0, 0, 0] *= GAIN

    source, gain = stoker.Arrays({"x": np.ones((1, 1), "f4")}), Gain()
    assert next(iter(stoker.Loader(source, 1, transform={"x": gain})))["x"].item() == 2
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    assert next(iter(stoker.Loader(source, 1, transform={"x": gain})))["x"].item() == 3
