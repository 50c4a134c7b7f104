import numpy as np
import pytest

from stoker import transforms as T
from stoker.errors import StokerError
from tests.transforms.reference import salt_of, splitmix
from tests.transforms.support import apply, keys_for, samples

BATCH = samples((4,), "f4")


def test_a_function_may_change_shape_and_type():
    np.testing.assert_array_equal(apply(T.Map(lambda x: x.argmax(1)), BATCH), BATCH.argmax(1))


def test_a_second_argument_gets_each_samples_own_seed():
    expected = [splitmix(key, salt_of("x", 0)) for key in keys_for(BATCH)]
    assert apply(T.Map(lambda x, seeds: seeds), BATCH).tolist() == expected


@pytest.mark.parametrize("fn", [np.sqrt, np.round, lambda x, power=2: x**power])
def test_optional_arguments_are_left_alone(fn):
    np.testing.assert_array_equal(apply(T.Map(fn), BATCH), fn(BATCH))


def test_narrowing_waits_until_after_the_function():
    result = apply([T.ToFloat("float16"), T.Map(lambda x: (x + 1000) - 1000)], BATCH)
    assert result.dtype == np.float16
    np.testing.assert_allclose(result, BATCH, atol=1e-3)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: None, "returned None"),
        (lambda x: x[:1], r"returned shape \(1, 4\) for 2 samples"),
        (lambda x: x[:, : len(x)], r"returned samples of float32 \(4,\), after float32 \(2,\)"),
        (lambda x: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_misbehaving_function_is_named(fn, message):
    with pytest.raises(StokerError, match=rf"Map\(<lambda>\) on field 'x' {message}"):
        apply(T.Map(fn), BATCH)
