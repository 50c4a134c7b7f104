import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker import ConfigError
from stoker.textures import avg_pool2d, max_pool2d
from tests.textures import reference
from tests.textures.support import (
    ARRANGEMENTS,
    arranged,
    assert_within_a_level,
    layouts,
    noise,
    rearranged,
    stored,
    tensors,
)

POOLINGS = pytest.mark.parametrize(
    ("pool", "reduce"), [(max_pool2d, np.nanmax), (avg_pool2d, np.nanmean)]
)


@POOLINGS
@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize("how", ARRANGEMENTS)
def test_pooling_on_eight_units(gl, how, padding, pool, reduce):
    view, tensor = arranged(gl, how, 7, 10, 64)
    expected = reference.pool(reduce, tensor, 3, 2, padding)
    assert_within_a_level(pool(view, 3, 2, padding).read(), expected)


@POOLINGS
@given(tensors(largest_side=12, most_quads=12), layouts, st.data())
def test_random_windows_on_random_views(gl, pool, reduce, tensor, options, data):
    view, tensor = rearranged(data.draw, stored(gl, tensor, **options).view(), tensor)
    kernel, stride = data.draw(st.sampled_from([2, 3, 7])), data.draw(st.integers(1, 4))
    padding = data.draw(st.sampled_from(["same", "valid"][: 1 + (kernel <= min(tensor.shape[:2]))]))
    expected = reference.pool(reduce, tensor, kernel, stride, padding)
    assert_within_a_level(pool(view, kernel, stride, padding).read(), expected)


@POOLINGS
def test_explicit_padding_does_not_count(gl, pool, reduce):
    tensor, margins = noise(6, 7, 8), ((2, 0), (1, 2))
    expected = reference.pool(reduce, tensor, 3, 2, margins)
    assert_within_a_level(pool(stored(gl, tensor), 3, 2, margins).read(), expected)
    with pytest.raises(ConfigError, match="padding must be less than the kernel"):
        pool(stored(gl, tensor), 3, 2, 3)


def test_the_stride_defaults_to_the_kernel(gl):
    tensor = noise(4, 6, 4)
    expected = tensor.reshape(2, 2, 3, 2, 4).max(axis=(1, 3))
    np.testing.assert_array_equal(max_pool2d(stored(gl, tensor), 2).read(), expected)


def test_the_largest_window_is_read_to_its_end(gl):
    tensor = np.zeros((250, 250, 4), np.uint8)
    tensor[-1, -1] = 1, 2, 3, 4
    assert max_pool2d(stored(gl, tensor), 250).read().tolist() == [[[1, 2, 3, 4]]]
    with pytest.raises(ConfigError, match="limit is 250"):
        max_pool2d(stored(gl, tensor), 251, padding="same")
