"""Views, and the two ways to look at them on the host: the scanner and pictures."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from stoker import ConfigError
from stoker.textures import Binder, Scanner, Size
from tests.textures.support import COPY, layouts, noise, rearranged, stored, tensors


def numbered(gl, quads):
    return stored(gl, np.arange(quads, dtype=np.uint8).repeat(4).reshape(1, 1, -1)).view()


def quads_of(view):
    return view.read()[0, 0, ::4].tolist()


def test_worked_shuffles_and_slices(gl):
    view = numbered(gl, 6)
    assert quads_of(view.shuffle(2)) == [0, 2, 4, 1, 3, 5]
    assert quads_of(view.shuffle(3)) == [0, 3, 1, 4, 2, 5]
    assert quads_of(view.channels(8, 24).channels(4, 12)) == [3, 4]
    assert view.channels(8, 16).size == Size(1, 1, 8)


@given(tensors(), layouts, st.data())
def test_slices_and_shuffles_compose_on_both_sides(gl, tensor, options, data):
    view, expected = rearranged(data.draw, stored(gl, tensor, **options).view(), tensor)
    np.testing.assert_array_equal(view.read(), expected)
    for channel in range(0, view.size.depth, 4):
        texture, (x, y) = view.texture(channel), view.origin(channel)
        texels = np.frombuffer(texture.read(), np.uint8).reshape(texture.height, -1, 4)
        tile = texels[y : y + view.size.height, x : x + view.size.width]
        np.testing.assert_array_equal(tile, expected[..., channel : channel + 4])


def test_a_view_copies_nothing(gl):
    storage = stored(gl, noise(2, 2, 16))
    view = storage.view().shuffle(2).channels(4, 8)
    storage.write(noise(2, 2, 16, seed=1))
    np.testing.assert_array_equal(view.read(), noise(2, 2, 16, seed=1)[..., 8:12])
    assert view.texture() is storage.view().texture(8)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda view: view.channels(2, 8),
        lambda view: view.channels(8, 8),
        lambda view: view.channels(0, 28),
        lambda view: view.channels(0, 8).channels(4, 12),
        lambda view: view.channels(0, 8).texture(8),
        lambda view: view.shuffle(4),
        lambda view: view.shuffle(0),
        lambda view: Scanner(view).seek(1, 0),
        lambda view: Scanner(view).seek(0, -1),
        lambda view: Scanner(view).read(np.zeros(4, np.uint8)),
    ],
)
def test_addresses_outside_a_view_are_refused(gl, mistake):
    with pytest.raises(ConfigError):
        mistake(numbered(gl, 6))


@given(tensors(largest_side=6), layouts, st.data())
def test_a_scanner_crosses_row_ends_and_gutters(gl, tensor, options, data):
    view, expected = rearranged(data.draw, stored(gl, tensor, **options).view(), tensor)
    np.testing.assert_allclose(list(Scanner(view)), expected.reshape(-1, view.size.depth) / 255)


def test_a_scanner_stops_at_the_last_position(gl):
    scanner = Scanner(stored(gl, noise(2, 3, 4)))
    scanner.seek(2, 0)
    moves = [(scanner.advance(), scanner.position) for _ in range(4)]
    assert moves == [(True, (0, 1)), (True, (1, 1)), (True, (2, 1)), (False, (2, 1))]


@pytest.mark.parametrize(("room", "filled"), [(3, 3), (8, 8), (11, 8)])
def test_a_scanner_fills_until_channels_or_room_run_out(gl, room, filled):
    out = np.full(room, -1.0)
    assert len(Scanner(stored(gl, noise(1, 1, 8))).read(out)) == filled
    np.testing.assert_allclose(out[:filled], noise(1, 1, 8)[0, 0, :filled] / 255)
    assert (out[filled:] == -1).all()


def test_a_scanner_sees_what_the_gpu_wrote_since_it_began(gl):
    storage = stored(gl, noise(2, 2, 4))
    scanner = Scanner(storage)
    scanner.read()
    Binder(gl).run(COPY, storage, {"x": stored(gl, noise(2, 2, 4, seed=1))})
    np.testing.assert_allclose(scanner.read(), noise(2, 2, 4, seed=1)[0, 0] / 255)


def test_a_scanner_that_is_bound_again_starts_at_the_new_views_corner(gl):
    scanner = Scanner(stored(gl, noise(5, 5, 4)))
    scanner.seek(4, 4)
    scanner.bind(stored(gl, noise(2, 1, 8)))
    np.testing.assert_allclose(list(scanner), noise(2, 1, 8)[:, 0] / 255)


def test_a_channel_is_an_image_in_memory(gl):
    image = stored(gl, noise(3, 5, 12)).view().channels(4, 12).channel_image(6)
    assert image.mode == "L"
    np.testing.assert_array_equal(image, noise(3, 5, 12)[..., 10])


def test_channels_are_saved_alone_and_as_a_sheet(gl, tmp_path):
    tensor = noise(3, 5, 12)
    view = stored(gl, tensor, units=2).view().channels(4, 12)
    view.save_sheet(tmp_path / "sheet.png")
    sheet = np.asarray(Image.open(tmp_path / "sheet.png"))
    assert sheet.shape == (3 * 3 + 2, 3 * 5 + 2)
    for channel in range(8):
        view.save_channel(tmp_path / "one.png", channel)
        np.testing.assert_array_equal(Image.open(tmp_path / "one.png"), tensor[..., 4 + channel])
        top, left = channel // 3 * 4, channel % 3 * 6
        np.testing.assert_array_equal(sheet[top:, left:][:3, :5], tensor[..., 4 + channel])


@pytest.mark.parametrize(("name", "channel"), [("a.png", 4), ("a.what", 0), ("no/a.png", 0)])
def test_a_picture_that_cannot_be_saved_leaves_no_file(gl, tmp_path, name, channel):
    with pytest.raises(ConfigError):
        stored(gl, noise(2, 2, 4)).view().save_channel(tmp_path / name, channel)
    assert not list(tmp_path.iterdir())
