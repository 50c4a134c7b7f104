import numpy as np
import pytest

import stoker
from stoker import transforms as T
from tests.transforms.support import apply, samples

VIDEO = samples((2, 3, 5, 18), "u1")


def moments(shape):
    random = np.random.default_rng(1)
    return random.random(shape), random.random(shape) + 0.5


@pytest.mark.parametrize("shape", [(3, 1, 18), (2, 3, 1, 1), (1, 2, 3, 5, 18)])
def test_several_axes_broadcast_as_in_numpy(shape, any_device):
    mean, std = moments(shape)
    found = apply([T.ToFloat(), T.Normalize(mean, std)], VIDEO, any_device)
    np.testing.assert_allclose(found, (VIDEO / 255 - mean) / std, atol=1e-5)


def test_the_means_stay_with_their_values_through_other_transforms(any_device):
    mean, std = moments((3, 5, 18))
    expected = (VIDEO[..., ::-1] / 255 - mean) / std
    first = [T.RandomHorizontalFlip(1), T.ToFloat(), T.Normalize(mean, std)]
    found = apply([*first, T.ChannelsLast(), T.Normalize([1, 2, 3], 2, -1)], VIDEO, any_device)
    np.testing.assert_allclose(found, (np.moveaxis(expected, -3, -1) - [1, 2, 3]) / 2, atol=1e-5)
    found = apply([*first, T.ChannelsLast()], VIDEO, any_device)
    np.testing.assert_allclose(found, np.moveaxis(expected, -3, -1), atol=1e-5)
    found = apply([*first, T.RandomVerticalFlip(1), T.PadTo((5, 20), 7)], VIDEO, any_device)
    np.testing.assert_allclose(found[..., :18], expected[..., ::-1, :], atol=1e-5)
    assert (found[..., 18:] == 7).all()


def test_one_long_axis_follows_axis_unless_the_other_argument_has_several():
    mean, std = moments((2, 3, 1, 1))
    floats, by_channel = VIDEO / 255, std[0]

    def normalised(*arguments):
        return apply([T.ToFloat(), T.Normalize(*arguments)], VIDEO)

    expected = (floats - by_channel) / by_channel
    np.testing.assert_allclose(normalised(by_channel.T, by_channel.T), expected, atol=1e-5)
    expected = (floats - mean) / by_channel
    np.testing.assert_allclose(normalised(mean, by_channel.ravel()), expected, atol=1e-5)
    expected = (floats - mean) / std[:, :1]
    np.testing.assert_allclose(normalised(mean, std[:, :1]), expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(3, 5), (2, 2, 3, 5, 18)])
def test_a_mean_that_does_not_broadcast_is_refused(shape):
    with pytest.raises(stoker.ConfigError, match=r"field 'x'.*mean of shape.*broadcast"):
        apply([T.ToFloat(), T.Normalize(np.ones(shape), 1)], VIDEO)


def test_moments_of_stored_values_are_doubted_after_scaling():
    steps = [T.ToFloat(), T.Normalize(*stoker.Arrays({"x": VIDEO}).moments("x", keep_axis=1))]
    with pytest.warns(stoker.StokerWarning, match="divide mean and std by 255 too"):
        apply(steps, VIDEO)
    assert abs(apply(steps, VIDEO.astype("i2")).mean()) < 1e-5  # These are not scaled.


@pytest.mark.parametrize("between", [T.Resize((4, 9)), T.ColorJitter(0.1)], ids=repr)
def test_moments_of_stored_values_are_doubted_after_another_pass(between):
    with pytest.warns(stoker.StokerWarning, match="divide mean and std by 255 too"):
        apply([T.ToFloat(), between, T.Normalize(120, 60)], VIDEO)


class TimesWhite(T.KernelTransform):
    @staticmethod
    def kernel(sample, parameters, key, scratch):
        for index in np.ndindex(sample.shape):
            sample[index] *= 255


@pytest.mark.parametrize("back", [T.Map(lambda x: x * 255), TimesWhite(), T.Normalize(0, 1 / 255)])
def test_values_that_are_scaled_back_are_not_doubted(back):
    found = apply([T.ToFloat(), back, T.Normalize(120, 60)], VIDEO)
    np.testing.assert_allclose(found, (VIDEO - 120.0) / 60, atol=1e-5)
