import numpy as np
import pytest
import scipy.special

from stoker import ConfigError
from stoker.textures import Size, Storage, dense, softmax
from tests.textures.support import ARRANGEMENTS, arranged, noise, stored


def check(view, tensor, outputs):
    random = np.random.default_rng(outputs)
    weights, bias = random.normal(0, 3, (tensor.size, outputs)), random.normal(0, 50, outputs)
    logits = dense(view, weights, bias)
    assert (logits.dtype, logits.shape) == (np.float32, (outputs,))
    steps = abs(weights).sum(axis=0) / 65535
    assert (abs(logits - (tensor.ravel() / 255 @ weights + bias)) <= steps).all()


@pytest.mark.parametrize("how", ARRANGEMENTS)
def test_logits_have_sixteen_bits_and_are_not_clamped(gl, how):
    check(*arranged(gl, how, 2, 3, 12), outputs=7)


def test_a_classifier_of_many_classes_over_a_flat_storage(gl):
    storage = Storage.flat(gl, Size(1, 1, 160))
    storage.write(noise(1, 1, 160))
    check(storage, noise(1, 1, 160), outputs=8300)


def test_the_extremes_that_the_weights_allow_are_reached(gl):
    x = stored(gl, np.array([[[255, 0, 255, 0]]], np.uint8))
    weights = [[2, -2, 0], [-5, 5, 0], [1, -1, 0], [-3, 3, 0]]
    np.testing.assert_allclose(dense(x, weights), [3, -3, 0], atol=2e-4)


@pytest.mark.parametrize(
    ("weights", "bias", "message"),
    [
        (np.zeros((5, 8)), None, r"\(8, any\), not \(5, 8\)"),
        (np.zeros((8, 5)), np.zeros(8), r"\(5,\), not \(8,\)"),
        (np.full((8, 5), np.inf), None, "finite"),
    ],
)
def test_mistakes_are_named(gl, weights, bias, message):
    with pytest.raises(ConfigError, match=message):
        dense(stored(gl, noise(1, 1, 8)), weights, bias)


def test_softmax_survives_large_logits():
    logits = np.array([[100, 101, -1000], [3e38, 0, -3e38], [0, 0, 0]], np.float32)
    expected = scipy.special.softmax(logits.astype(float), axis=1)
    np.testing.assert_allclose(softmax(logits), expected, rtol=1e-6)
    with pytest.raises(ConfigError, match="a vector"):
        softmax([])


def test_softmax_of_a_storage_runs_over_its_channels(gl):
    expected = scipy.special.softmax(noise(2, 3, 8) / 255, axis=2)
    np.testing.assert_allclose(softmax(stored(gl, noise(2, 3, 8))), expected, rtol=1e-6)
