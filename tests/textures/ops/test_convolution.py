import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker import ConfigError
from stoker.textures import Size, Storage, conv2d, image_input
from tests.textures import reference
from tests.textures.support import (
    ARRANGEMENTS,
    arranged,
    assert_within_a_level,
    layouts,
    noise,
    on_gpu,
    stored,
)


def parameters(*shape, seed=0):
    """Weights and a bias that keep most sums inside [0, 1], where errors show."""
    random = np.random.default_rng([seed, *shape])
    weights = random.normal(0, 0.6 / np.sqrt(np.prod(shape[:3])), shape)
    return weights, random.uniform(0.3, 0.7, shape[3]) - weights.sum(axis=(0, 1, 2)) / 2


def check(view, tensor, shape, stride=1, padding="same", groups=1):
    arguments = (*parameters(*shape), stride, padding, groups)
    expected = reference.conv2d(tensor, *arguments)
    assert_within_a_level(conv2d(view, *arguments).read(), expected)


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize(("groups", "outputs"), [(1, 8), (2, 16), (16, 16)])
@pytest.mark.parametrize("how", ARRANGEMENTS)
def test_dense_grouped_and_depthwise(gl, how, groups, outputs, stride, padding):
    view, tensor = arranged(gl, how, 7, 10, 16)
    check(view, tensor, (3, 3, 16 // groups, outputs), stride, padding, groups)


@settings(max_examples=25)
@given(layouts, st.integers(1, 9), st.integers(1, 9), st.integers(1, 5), st.data())
def test_random_windows_on_random_layouts(gl, options, height, width, stride, data):
    kernel = data.draw(st.sampled_from([(1, 1), (2, 2), (5, 5), (1, 4)]))
    fits = kernel[0] <= height and kernel[1] <= width
    padding = data.draw(st.sampled_from(["same", "valid"][: 1 + fits]))
    tensor = noise(height, width, 24)
    view = stored(gl, tensor, **options).view().shuffle(3)
    check(view, reference.shuffle(tensor, 3), (*kernel, 4, 24), stride, padding, groups=6)


def test_depthwise_over_a_shuffled_packed_input(gl):
    tensor = noise(6, 6, 64)
    view = stored(gl, tensor, units=8).view().shuffle(2)
    check(view, reference.shuffle(tensor, 2), (3, 3, 1, 64), groups=64)


def test_depthwise_weights_may_have_tensorflows_shape(gl):
    x, (weights, bias) = stored(gl, noise(5, 5, 8)), parameters(3, 3, 1, 8)
    expected = conv2d(x, weights, bias, groups=8).read()
    np.testing.assert_array_equal(
        conv2d(x, weights.swapaxes(2, 3), bias, groups=8).read(), expected
    )


def test_a_deep_layer_on_eight_units(gl):
    tensor = noise(5, 4, 72)
    check(stored(gl, tensor, units=8), tensor, (3, 3, 72, 8))


def test_a_flat_storage_is_an_input_like_any_other(gl):
    storage = Storage.flat(gl, Size(1, 1, 16))
    storage.write(noise(1, 1, 16))
    check(storage, noise(1, 1, 16), (1, 1, 16, 8))


def test_one_storage_serves_kernels_wider_than_its_gutter(gl):
    tensor = noise(6, 7, 16)
    storage = stored(gl, tensor, pad=1, units=1)
    for side in (3, 5):
        check(storage, tensor, (side, side, 1, 16), groups=16)


@pytest.mark.parametrize("activation", reference.ACTIVATIONS)
def test_activations_over_their_whole_range(gl, activation):
    ramp = np.arange(256, dtype=np.uint8).repeat(4).reshape(16, 16, 4)
    arguments = (np.array([[[[1.0, 6, 12, 30]]]]), np.array([0, -3, -6, -15]), 1, "same", 4)
    result = conv2d(stored(gl, ramp), *arguments, activation=activation.upper())
    assert_within_a_level(result.read(), reference.conv2d(ramp, *arguments, activation))


@pytest.mark.parametrize("how", ARRANGEMENTS)
def test_a_residual_is_added_before_the_activation(gl, how):
    (residual, added), tensor = arranged(gl, how, 3, 4, 16), noise(6, 8, 8)
    arguments = (*parameters(3, 3, 8, 16), 2, "same")
    result = conv2d(stored(gl, tensor), *arguments, activation="sigmoid", residual=residual)
    expected = reference.conv2d(tensor, *arguments, activation="sigmoid", residual=added)
    assert_within_a_level(result.read(), expected)


@pytest.mark.parametrize("units", [1, 2, 8])
def test_a_residual_finds_a_unit_when_the_input_takes_them_all(desktop, units, compiled):
    tensor, (weights, bias) = noise(4, 4, 4 * units), parameters(1, 1, 4 * units, 4 * units)
    x = stored(desktop, tensor, units=units)
    expected = reference.conv2d(tensor, weights, bias - 0.5, 1, "same", residual=tensor)
    assert_within_a_level(conv2d(x, weights, bias - 0.5, residual=x).read(), expected)
    assert f"x_textures[{max(units // 2, 1)}];" in compiled[-1]


def test_results_can_be_joined_in_one_storage(gl):
    tensor, out = noise(5, 5, 8), Storage(gl, Size(5, 5, 24), pad=2, units=2)
    expected = np.zeros((5, 5, 24), np.uint8)
    for start in (0, 16):
        arguments = (*parameters(3, 3, 8, 8, seed=start), 1, "same")
        part = out.view().channels(start, start + 8)
        assert conv2d(stored(gl, tensor), *arguments, out=part) is out
        expected[..., start : start + 8] = reference.conv2d(tensor, *arguments)
    assert_within_a_level(on_gpu(out), reference.texture_stack(expected, 2, 0, 2))


def test_a_network_builds_nothing_after_its_first_frames(gl, calls):
    layers = [
        (*parameters(3, 3, 3, 16), 2, "valid"),
        (*parameters(3, 3, 16, 16), 1, "same"),
        (*parameters(3, 3, 16, 32), 2, "same"),
    ]

    def frame(seed):
        expected = noise(32, 32, 3, seed=seed)
        tensor = image_input(gl, expected)
        for layer in layers:
            tensor = conv2d(tensor, *layer)
            assert_within_a_level(tensor.read(), reference.conv2d(expected, *layer))
            expected = tensor.read()

    frame(0)
    built = [calls("Context", kind) for kind in ("program", "texture", "framebuffer")]
    frame(1)
    frame(2)
    assert built == [[], [], []]


def test_a_result_never_changes_while_a_view_of_it_is_held(gl):
    x, (weights, bias) = stored(gl, noise(4, 4, 8)), parameters(3, 3, 8, 8)
    held, expected = [], []
    for _ in range(20):
        weights *= 0.9  # In place, so that weights remembered by identity would be wrong.
        held.append(conv2d(x, weights, bias).view())
        expected.append(reference.conv2d(noise(4, 4, 8), weights, bias, 1, "same"))
    assert_within_a_level(np.array([view.read() for view in held]), np.array(expected))


def test_a_texture_that_the_caller_drew_on_is_not_recycled(gl):
    x, arguments = stored(gl, noise(4, 4, 8)), parameters(3, 3, 8, 4)
    scribbled = conv2d(x, *arguments)
    scribbled.view().texture(for_writing=True).write(noise(6, 6, 4))
    del scribbled
    result = conv2d(x, *arguments)
    np.testing.assert_array_equal(on_gpu(result), reference.texture_stack(result.read(), 1, 0, 8))


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((8, 16, 3, 3), {}, "take 3 channels, but the input has 16"),
        ((3, 3, 16), {}, "height, width, inputs, outputs"),
        ((3, 3, 16, 10), {}, "outputs must be a multiple of 4"),
        ((3, 3, 2, 32), {"groups": 8}, "multiples of 4"),
        ((3, 3, 8, 12), {"groups": 2}, "multiples of 4"),
        ((3, 3, 1, 32), {"groups": 16}, "depthwise"),
        ((5, 5, 16, 4), {"padding": "valid"}, "does not fit"),
        ((3, 3, 16, 4), {"padding": -1}, "padding must be a whole number"),
        ((3, 3, 16, 4), {"padding": (1, 1, 1, 1)}, r"\(\(top, bottom\), \(left, right\)\)"),
        ((3, 3, 16, 4), {"bias": np.zeros(8)}, r"\(4,\), not \(8,\)"),
        ((3, 3, 16, 4), {"bias": np.full(4, np.nan)}, "finite"),
        ((3, 3, 16, 4), {"stride": 1.0}, "stride"),
        ((3, 3, 16, 4), {"activation": "tanh"}, "'relu6'"),
        ((3, 3, 16, 4), {"residual": "x"}, "result is 4x4x4, but the residual is 4x4x16"),
        ((3, 3, 16, 4), {"out": "x"}, "result is 4x4x4, but out is 4x4x16"),
        ((3, 3, 16, 16), {"out": "x"}, "shares a texture"),
    ],
)
def test_mistakes_are_named(gl, shape, options, message):
    x = stored(gl, noise(4, 4, 16))
    options = {name: x if name in ("out", "residual") else v for name, v in options.items()}
    with pytest.raises(ConfigError, match=message):
        conv2d(x, np.zeros(shape), **options)
    np.testing.assert_array_equal(x.read(), noise(4, 4, 16))


def test_more_weights_than_any_uniforms_hold_go_into_a_texture(gl):
    tensor = noise(2, 2, 1024)
    check(stored(gl, tensor), tensor, (9, 9, 1024, 4))


def test_a_tensor_too_long_for_weight_textures_keeps_to_uniforms(desktop, monkeypatch):
    monkeypatch.setattr(desktop, "max_texture_size", 64)
    tensor, arguments = noise(1, 40, 68), parameters(1, 1, 68, 4)
    expected = reference.conv2d(tensor, *arguments, 1, "same", activation="relu6")
    result = conv2d(stored(desktop, tensor), *arguments, activation="relu6")
    assert_within_a_level(result.read(), expected)


def test_wide_layers_share_a_shader_and_are_built_once(gl, calls):
    def layers(*depths):
        for depth in depths:
            check(stored(gl, noise(3, 4, depth)), noise(3, 4, depth), (3, 3, depth, 8), 2)

    layers(68)
    programs = calls("Context", "program")
    layers(72, 200)
    x, arguments = stored(gl, noise(3, 4, 200)), (*parameters(3, 3, 200, 8), 2)
    x.push()
    made = calls("Context", "texture")
    conv2d(x, *arguments)
    assert programs == made == []


def test_large_weights_that_cancel_stay_within_a_level(gl):
    half, (weights, bias) = noise(3, 3, 64), parameters(1, 1, 128, 4)
    tensor, large = np.dstack([half, half]), 2000 * parameters(1, 1, 64, 4)[0]
    weights += np.concatenate([large, -large], axis=2)
    expected = reference.conv2d(tensor, weights, bias, 1, "same")
    assert_within_a_level(conv2d(stored(gl, tensor), weights, bias).read(), expected)


@pytest.mark.parametrize(
    ("padding", "margins"),
    [(1, [(1, 1), (1, 1)]), ((0, 4), [(0, 0), (4, 4)]), ([(2, 0), (0, 1)], [(2, 0), (0, 1)])],
)
def test_padding_may_be_explicit(gl, padding, margins):
    tensor, arguments = noise(6, 8, 8), (*parameters(3, 3, 8, 8), 2)
    expected = reference.conv2d(tensor, *arguments, margins)
    assert_within_a_level(conv2d(stored(gl, tensor), *arguments, padding).read(), expected)
