"""Where the bytes lie, on the host and on the GPU."""

import numpy as np
import pytest
from hypothesis import given

from stoker import ConfigError, DataError, DeviceError, StokerError
from stoker.textures import Size, Storage
from tests.textures import reference
from tests.textures.support import layouts, noise, on_gpu, stored, tensors


@pytest.mark.parametrize(
    ("size", "options", "pack", "count", "texture_size", "nbytes", "last"),
    [
        ((8, 8, 4), (0, 0, 8), (1, 1), 1, (8, 8), 256, (0, (0, 0))),
        ((8, 8, 32), (1, 0, 8), (1, 1), 8, (10, 10), 3200, (7, (1, 1))),
        ((8, 8, 32), (1, 4, 8), (1, 2), 4, (10, 19), 3040, (3, (1, 10))),
        ((8, 8, 36), (1, 0, 8), (1, 2), 5, (10, 19), 3800, (4, (1, 1))),
        ((5, 3, 96), (2, 0, 8), (1, 3), 8, (9, 17), 4896, (7, (2, 12))),
        ((7, 7, 128), (1, 0, 8), (2, 2), 8, (17, 17), 9248, (7, (9, 9))),
        ((10, 6, 192), (1, 0, 8), (2, 3), 8, (23, 22), 16192, (7, (12, 15))),
        ((4, 4, 224), (1, 0, 8), (1, 7), 8, (6, 36), 6912, (7, (1, 31))),
        ((1, 1, 64), "flat", (1, 16), 1, (1, 16), 64, (0, (0, 15))),
    ],
)
def test_worked_layouts(gl, size, options, pack, count, texture_size, nbytes, last):
    size = Size(*size)
    storage = Storage.flat(gl, size) if options == "flat" else Storage(gl, size, *options)
    layout, channel = storage.layout, size.depth - 4
    assert (layout.pack, layout.texture_count, layout.texture_size) == (pack, count, texture_size)
    assert (layout.texture_index(channel), layout.origin(channel)) == last
    tensor = noise(*size.shape)
    storage.write(tensor)
    textures, (index, (x, y)) = on_gpu(storage), last
    assert storage.nbytes == textures.nbytes == nbytes
    np.testing.assert_array_equal(textures[index, y, x], tensor[0, 0, channel:])


def test_more_units_give_each_quad_a_texture_of_its_own(desktop):
    layout = Storage(desktop, Size(7, 7, 128), units=32).layout
    assert (layout.pack, layout.texture_count, layout.nbytes) == ((1, 1), 32, 10368)


@given(tensors(), layouts)
def test_random_layouts_put_every_byte_in_its_place(gl, tensor, options):
    storage = stored(gl, tensor / 255, **options)
    np.testing.assert_array_equal(on_gpu(storage), reference.texture_stack(tensor, **options))
    storage.view().texture(for_writing=True)
    np.testing.assert_array_equal(storage.read(), tensor)


@pytest.mark.parametrize("quads", [1, 2, 3, 4, 5, 8, 9, 16, 37])
def test_each_packing_kernel_at_each_width(gl, quads):
    for width in [*range(1, 18), 67]:
        tensor = noise(3, width, 4 * quads)
        storage = stored(gl, tensor, units=2)
        np.testing.assert_array_equal(on_gpu(storage), reference.texture_stack(tensor, 1, 0, 2))
        np.testing.assert_array_equal(storage.read(), tensor)


def test_strided_and_read_only_arrays_are_written_as_they_look(gl):
    transposed, frozen = noise(8, 9, 5).transpose(2, 1, 0)[::-1], noise(5, 9, 8)
    frozen.flags.writeable = False
    for tensor in (transposed, frozen):
        np.testing.assert_array_equal(stored(gl, tensor).read(), tensor)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floats_are_rounded(gl, dtype):
    values = np.array([[[-0.001, 0.5, 0.999, 1.001]]], dtype)
    assert stored(gl, values).read().ravel().tolist() == [0, 128, 255, 255]


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        (np.full((2, 3, 4), 1.7), DataError, r"\[0, 1\].*1\.7"),
        (np.full((2, 3, 4), -0.1), DataError, r"-0\.1"),
        (np.full((2, 3, 4), np.nan), DataError, "nan"),
        (np.full((2, 3, 4), 300), ConfigError, "int64"),
        (np.zeros((3, 2, 4), np.uint8), ConfigError, r"\(2, 3, 4\), not \(3, 2, 4\)"),
    ],
)
@pytest.mark.parametrize("method", [Storage.write, Storage.push])
def test_a_refused_write_changes_nothing(gl, method, values, error, message):
    storage = stored(gl, noise(2, 3, 4))
    with pytest.raises(error, match=message):
        method(storage, values)
    np.testing.assert_array_equal(storage.read(), noise(2, 3, 4))


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [
        (Size(8, 8, 6), {"reserved": 2}, "depth must be a multiple of 4"),
        (Size(8, 8, 8), {"reserved": 2}, "reserved must be a multiple of 4"),
        (Size(8, 0, 8), {}, "empty"),
        (Size(8, 8, 8), {"pad": -1}, "pad"),
        (Size(8, 8, 8), {"units": 0}, "units"),
        (Size(8, 8, 8), {"units": 10_000}, "limit"),
        (Size(1, 1, 4 * 10**30), {}, "limit"),
        ((8, 8, 8), {}, "Size"),
    ],
)
def test_impossible_layouts_are_refused(gl, size, options, message):
    with pytest.raises(StokerError, match=message):
        Storage(gl, size, **options)


def test_the_largest_texture_is_accepted_and_one_texel_more_is_not(gl):
    limit = gl.max_texture_size
    assert on_gpu(stored(gl, noise(1, limit - 2, 4))).shape == (1, 3, limit, 4)
    with pytest.raises(DeviceError, match=f"limit .* is {limit}"):
        Storage(gl, Size(limit - 1, 1, 4))
    with pytest.raises(DeviceError, match=f"limit .* is {limit}"):
        Storage.flat(gl, Size(1, limit, 8))


@pytest.mark.parametrize("channel", [2, 8, -4])
def test_a_quad_is_addressed_by_its_first_channel(gl, channel):
    with pytest.raises(ConfigError, match="channel"):
        Storage(gl, Size(2, 2, 8)).layout.origin(channel)
