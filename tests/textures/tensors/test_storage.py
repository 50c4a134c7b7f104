"""Freshness of the two sides, and the ways to free them."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker import DeviceError
from stoker.devices.gl import is_released
from stoker.textures import Binder, Scanner, Size, Storage
from tests.textures import reference
from tests.textures.support import COPY, noise, on_gpu, stored


def flags(storage):
    return storage.host_is_current, storage.device_is_current


def on_another_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def test_sides_are_transferred_only_when_stale(gl, calls):
    uploads, downloads = calls("Texture", "write"), calls("Texture", "read_into")
    storage = stored(gl, noise(3, 3, 4))
    storage.read()
    assert flags(storage) == (True, False)
    storage.push()
    storage.push()
    assert flags(storage) == (True, True)
    storage.view().texture(for_writing=True)
    assert flags(storage) == (False, True)
    storage.pull()
    storage.read()
    assert flags(storage) == (True, True)
    assert (len(uploads), len(downloads)) == (1, 1)


@pytest.mark.parametrize(
    "read",
    [
        Storage.read,
        Storage.push,
        Storage.pull,
        lambda storage: storage.view().texture(),
        lambda storage: Scanner(storage).read(),
    ],
)
@pytest.mark.parametrize("empty", [Storage.free, Storage.free_later])
def test_an_empty_storage_cannot_be_read_even_when_allocated(gl, empty, read):
    storage = stored(gl, noise(3, 3, 4))
    storage.push()
    empty(storage)
    storage.allocate()
    assert flags(storage) == (False, False)
    with pytest.raises(DeviceError, match="nothing has been written"):
        read(storage)


@pytest.mark.parametrize("empty", [Storage.free, Storage.free_later])
@pytest.mark.parametrize("fill", [Storage.allocate, lambda x: x.push(noise(3, 3, 4))])
def test_a_storage_is_allocated_while_either_side_holds_memory(gl, fill, empty):
    storage = Storage(gl, Size(3, 3, 4))
    states = [storage.is_allocated]
    for action in (fill, empty, lambda x: x.write(noise(3, 3, 4))):
        action(storage)
        states.append(storage.is_allocated)
    assert states == [False, True, False, True]


def test_allocating_the_second_side_leaves_it_stale(gl, calls):
    storage, made = stored(gl, noise(3, 3, 8)), calls("Context", "texture")
    storage.allocate()
    assert (len(made), flags(storage)) == (2, (True, False))


@pytest.mark.parametrize("depth", [4, 12])
def test_values_can_be_pushed_in_one_step(gl, depth):
    storage, tensor = stored(gl, noise(5, 3, depth), pad=2), noise(5, 3, depth, seed=1)[::-1]
    storage.push(tensor)
    assert storage.device_is_current
    np.testing.assert_array_equal(on_gpu(storage), reference.texture_stack(tensor, 2, 0, 8))
    np.testing.assert_array_equal(storage.read(), tensor)


ACTIONS = ["write", "draw", "read", "push", "pull", "allocate", "free", "free_later"]


@given(st.lists(st.sampled_from(ACTIONS), max_size=12))
def test_no_sequence_of_actions_gives_old_data(gl, actions):
    storage, expected = Storage(gl, Size(3, 2, 12), units=2), None
    for step, action in enumerate([*actions, "read"]):
        fresh = noise(2, 3, 12, seed=step)
        if action == "write":
            storage.write(expected := fresh)
        elif action == "draw":
            Binder(gl).run(COPY, storage.view().channels(4, 8), {"x": stored(gl, fresh[..., :4])})
            expected = np.zeros_like(fresh) if expected is None else expected
            expected[..., 4:8] = fresh[..., :4]
        elif expected is None and action in ("read", "push", "pull"):
            with pytest.raises(DeviceError):
                getattr(storage, action)()
        elif action == "read":
            np.testing.assert_array_equal(storage.read(), expected)
        else:
            getattr(storage, action)()
            expected = None if action.startswith("free") else expected


def test_free_deletes_textures_and_framebuffers_at_once(gl, calls):
    storage, used = Storage(gl, Size(3, 3, 4)), calls("Framebuffer", "use")
    Binder(gl).run(COPY, storage, {"x": stored(gl, noise(3, 3, 4))})
    resources = [storage.view().texture(), *used]
    storage.free()
    assert [is_released(resource) for resource in resources] == [True, True]


@pytest.mark.parametrize("how", ["free_later", "garbage"])
def test_another_thread_leaves_deletion_to_the_contexts(gl, how):
    storage = stored(gl, noise(3, 3, 4))
    texture = storage.view().texture()
    if how == "garbage":
        storage.cycle, storage = storage, None
    on_another_thread(gc.collect if storage is None else storage.free_later)
    assert not is_released(texture)
    stored(gl, noise(1, 1, 4)).push()
    assert is_released(texture)


def test_a_view_keeps_its_storage_alive(gl):
    view = stored(gl, noise(3, 3, 4), pad=0).view()
    texture = view.texture()
    gl.activate()
    assert texture.read() == noise(3, 3, 4).tobytes()


def test_another_thread_may_use_the_host_side_only(gl):
    storage = on_another_thread(lambda: stored(gl, noise(3, 3, 4)))
    with pytest.raises(DeviceError, match="belongs to the thread"):
        on_another_thread(storage.push)
    storage.push()
    with pytest.raises(DeviceError, match="belongs to the thread"):
        on_another_thread(storage.free)
    assert flags(storage) == (True, True)
    np.testing.assert_array_equal(on_gpu(storage)[0, 1:-1, 1:-1], noise(3, 3, 4))
