import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from stoker import ConfigError
from stoker.textures import Size, Storage, image_input
from tests.textures import reference
from tests.textures.support import ARRANGEMENTS, arranged, assert_within_a_level, noise

sides = st.integers(1, 40)


def widened(image):
    image = image.repeat(3, axis=2) if image.shape[2] == 1 else image
    return np.pad(image, [(0, 0), (0, 0), (0, 4 - image.shape[2])])


@settings(max_examples=100)
@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
@given(
    st.tuples(sides, sides, st.integers(1, 4)),
    st.tuples(sides, sides),
    st.booleans(),
    st.integers(-1, 4),
)
def test_any_resize_crop_and_turn(gl, interpolation, shape, size, crop, turns):
    image = noise(*shape)
    result = image_input(gl, image, size, crop=crop, interpolation=interpolation, turns=turns)
    expected = reference.resize(widened(image), size, crop, interpolation, turns)
    assert_within_a_level(result.read(), expected)


def test_enlarging_agrees_with_pillow(gl):
    image = Image.fromarray(noise(9, 12, 3))
    turned = image.transpose(Image.Transpose.ROTATE_270)
    expected = turned.resize((20, 20), Image.Resampling.BILINEAR, box=(0, 1.5, 9, 10.5))
    result = image_input(gl, image, (20, 20), turns=1)
    assert_within_a_level(result.read(), widened(np.asarray(expected)))


@pytest.mark.parametrize("turns", range(4))
def test_without_a_size_every_byte_is_kept(gl, turns):
    image = noise(5, 8, 3)
    result = image_input(gl, image / 255, turns=turns)
    np.testing.assert_array_equal(result.read(), widened(np.rot90(image, -turns)))


@pytest.mark.parametrize("how", ARRANGEMENTS)
def test_a_quad_of_a_storage_is_an_image_too(gl, how):
    (view, tensor), out = arranged(gl, how, 6, 9, 4), Storage(gl, Size(13, 11, 12), units=1)
    image_input(gl, view, (13, 11), out=out.view().channels(4, 8))
    expected = reference.resize(tensor, (13, 11), True, "bilinear", 0)
    assert_within_a_level(out.read()[..., 4:8], expected)


def test_out_gives_the_size(gl):
    image = noise(9, 8, 3)
    result = image_input(gl, image, out=Storage(gl, Size(5, 3, 4)))
    np.testing.assert_array_equal(result.read(), image_input(gl, image, (5, 3)).read())


def test_ragged_rows_are_refused(gl):
    with pytest.raises(ConfigError, match="the image must be an array"):
        image_input(gl, [[0.0, 1.0], [0.0]])


def test_the_callers_texture_is_an_image_too(own_context):
    image = noise(30, 21, 3)
    texture = own_context.texture((21, 30), 3, image)
    texture.build_mipmaps()
    expected = reference.resize(widened(image), (5, 4), True, "bilinear", 0)
    assert_within_a_level(image_input(own_context, texture, (5, 4)).read(), expected)


@pytest.mark.parametrize(("mode", "read_as"), [("L", "RGB"), ("P", "RGB"), ("LA", "RGBA")])
def test_pillow_images_arrive_in_colour(gl, mode, read_as):
    image = Image.fromarray(noise(4, 5, 3)).convert(mode)
    expected = widened(np.asarray(image.convert(read_as)))
    np.testing.assert_array_equal(image_input(gl, image).read(), expected)


@pytest.mark.parametrize("shape", [(4, 5), (4, 5, 1)])
def test_a_grey_array_and_a_grey_pillow_image_are_the_same_input(gl, shape):
    grey = np.full(shape, 200, np.uint8)
    for image in (grey, Image.fromarray(grey.reshape(4, 5))):
        assert image_input(gl, image).read().tolist() == [[[200, 200, 200, 0]] * 5] * 4


def test_a_recycled_storage_keeps_no_channel_of_an_earlier_image(gl):
    image_input(gl, noise(4, 4, 4)).read()
    result = image_input(gl, noise(4, 4))
    np.testing.assert_array_equal(result.read(), widened(noise(4, 4)[..., np.newaxis]))


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (noise(3, 8, 8), {}, r"not \(3, 8, 8\)"),
        (Image.new("I;16", (2, 2)), {}, "I;16"),
        ("photo.png", {}, "must be uint8"),
        (noise(8, 8, 3), {"size": 4}, r"\(width, height\)"),
        (noise(8, 8, 3), {"size": (4, 0)}, "height"),
        (noise(8, 8, 3), {"turns": 0.5}, "turns"),
        (noise(8, 8, 3), {"interpolation": "cubic"}, "'bilinear'"),
    ],
)
def test_mistakes_are_named(gl, image, options, message):
    with pytest.raises(ConfigError, match=message):
        image_input(gl, image, **options)
