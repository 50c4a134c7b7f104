import sys

import numpy as np
import pytest

from stoker import transforms as T
from stoker.errors import ConfigError, StokerError, StokerWarning
from tests.transforms.reference import salt_of, splitmix
from tests.transforms.support import apply, keys_for, load, samples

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


class RandomInvert:
    """Like a torchvision v2 transform, it hands back NumPy arrays untouched."""

    __module__ = "torchvision.transforms.v2._color"

    def __call__(self, batch):
        return batch


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: T.RandomApply([x])])
def test_a_torchvision_transform_that_does_nothing_is_refused(wrap):
    with pytest.raises(ConfigError, match="skip NumPy arrays"):
        apply(wrap(T.Map(RandomInvert())), BATCH)


def test_the_error_for_a_torchvision_transform_does_not_advise_map():
    with pytest.raises(ConfigError, match="not a Stoker transform") as caught:
        apply([RandomInvert()], BATCH)
    assert "Map" not in str(caught.value)


def test_a_function_that_does_nothing_is_doubted_only_beside_torchvision(monkeypatch):
    wrapped = T.Map(lambda x: RandomInvert()(x))
    monkeypatch.delitem(sys.modules, "torchvision.transforms.v2", raising=False)
    np.testing.assert_array_equal(apply(wrapped, BATCH), BATCH)
    monkeypatch.setitem(sys.modules, "torchvision.transforms.v2", sys)
    with pytest.warns(StokerWarning, match="unchanged"):
        apply(wrapped, BATCH)
    np.testing.assert_array_equal(apply(T.Map(lambda x: np.negative(x, out=x)), BATCH), -BATCH)


@pytest.mark.parametrize(
    ("key", "fn"), [(("x", "y"), lambda a, b: a + 1), ("x", lambda x, y: x + 1)]
)
def test_a_second_parameter_that_looks_like_a_field_is_warned_about(key, fn):
    with pytest.warns(StokerWarning, match="one field at a time"):
        batch = load({key: T.Map(fn)}, {"x": BATCH, "y": BATCH})
    np.testing.assert_array_equal(batch["x"], BATCH + 1)


def test_fields_share_their_seeds_without_a_warning():
    batch = load({("x", "y"): T.Map(lambda x, seeds: seeds)}, {"x": BATCH, "y": BATCH})
    np.testing.assert_array_equal(batch["x"], batch["y"])
