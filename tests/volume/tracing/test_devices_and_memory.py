"""Results depend neither on the blocks, nor on the devices, nor on the memory."""

import gc
import sys
import tempfile
import threading
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import stoker
from stoker import volume
from stoker.volume.kernels import launchers
from tests.volume.support import contents, still_life_scene, still_life_views

*VIEWS, HELD_OUT = still_life_views(9)
# It stands on the corners of blocks, and its middle rays run along their faces.
WITHIN = volume.Camera.look_at((-0.4, 0.3, 0.7), (1, 0.3, 0.7), 31, 21, fov=120)


def learn(blocks, devices="cpu", share=None, **options):
    scene = still_life_scene(blocks)
    memory = int(share * scene.nbytes) if share else "1GB"
    with volume.Tracer(scene, devices, memory=memory, background="black", **options) as tracer:
        for view in VIEWS:
            tracer.update(view)
        if not share:
            assert tracer.refine() > 50
            for view in VIEWS[:4]:
                tracer.update(view)
        rays = tracer.pre_vis(HELD_OUT)
        images = [rays.pre, rays.vis, rays.norm, tracer.change(HELD_OUT)]
        for camera in HELD_OUT.camera, WITHIN:
            images += tracer.render(camera), tracer.depth(camera)
        return images, contents(scene), tracer.stats()


def assert_same(actual, expected):
    for one, other in zip(actual[0], expected[0], strict=True):
        assert_allclose(one, other, atol=1e-4, rtol=1e-4)
    assert_allclose(actual[1], expected[1], atol=1e-4, rtol=1e-4)


@pytest.fixture(scope="module")
def plain():
    return learn((1, 1, 1), threads=1)


def test_27_blocks_on_each_back_end(plain, any_device):
    assert_same(learn((3, 3, 3), any_device), plain)


def test_threads_change_no_bit(plain):
    assert np.array_equal(learn((1, 1, 1), threads=5)[1], plain[1])


def test_three_devices_share_the_work(plain, opencl_devices):
    result = learn((3, 3, 3), opencl_devices)
    assert_same(result, plain)
    assert [stats.device for stats in result[2]] == ["opencl:0", "opencl:1", "opencl:2"]
    assert all(stats.compute_seconds > 0 and stats.transfer_seconds > 0 for stats in result[2])


def test_mixed_devices_and_unequal_blocks(plain, opencl_device):
    assert_same(learn((7, 1, 3), ["cpu", opencl_device, "cpu"]), plain)


def test_more_devices_than_blocks(plain):
    assert_same(learn((1, 1, 1), ["cpu"] * 3), plain)


@pytest.mark.parametrize("helpers", [0, 2])
def test_a_tenth_of_the_scene_in_memory(any_device, helpers):
    result = learn((3, 3, 3), [any_device] + ["cpu"] * helpers, share=0.1)
    assert_same(result, learn((1, 1, 1), share=10))
    for stats in result[2]:
        assert stats.peak_bytes <= 0.1 * still_life_scene().nbytes
        assert stats.written_bytes > 0


def test_a_refined_scene_on_disk_need_not_fit_the_host(tmp_path, monkeypatch):
    scene = volume.Scene.create((-1, -1, -1), (1, 1, 1), 0.05, (4, 4, 4), opacity=0.5)
    with volume.Tracer(scene) as tracer:
        tracer.refine()
        scene.save(tmp_path)
        tracer.update(VIEWS[0])
        expected = tracer.render(HELD_OUT.camera)
    # pathlib interns its names, and Python's table of them takes megabytes whenever it is rebuilt.
    monkeypatch.setattr(sys, "intern", str)
    tracemalloc.start()
    try:
        opened = volume.Scene.open(tmp_path)
        with volume.Tracer(opened, memory=scene.nbytes // 10) as tracer:
            tracer.update(VIEWS[0])
            assert np.array_equal(tracer.render(HELD_OUT.camera), expected)
            tracer.merge()
            opened.save(tmp_path)
        assert tracemalloc.get_traced_memory()[1] < scene.nbytes / 5
    finally:
        tracemalloc.stop()


def test_resident_blocks_are_loaded_once_and_unseen_ones_never():
    scene = still_life_scene((4, 4, 1))
    narrow = volume.Camera.look_at((-0.75, -0.75, 9), (-0.75, -0.75, 0), 8, 8, up=(0, 1, 0), fov=1)
    with volume.Tracer(scene) as tracer:
        for _ in range(3):
            tracer.render(narrow)
        (stats,) = tracer.stats()
    assert stats.loaded_bytes == scene.cells // 16 * (16 + 4 + 16)
    assert stats.written_bytes == 0


def test_a_block_larger_than_memory_is_traced_with_a_warning():
    with (
        volume.Tracer(still_life_scene(), memory="1kB") as tracer,
        pytest.warns(stoker.StokerWarning, match="more blocks"),
    ):
        assert tracer.render(HELD_OUT.camera).shape == HELD_OUT.image.shape


def test_tracers_of_one_scene_see_each_others_changes(any_device):
    shared, alone = still_life_scene((2, 1, 1)), still_life_scene()
    with (
        volume.Tracer(shared, any_device) as one,
        volume.Tracer(shared) as other,
        volume.Tracer(alone) as only,
    ):
        for number, view in enumerate(VIEWS):
            (one, other)[number % 2].update(view)
            only.update(view)
        assert_allclose(contents(shared), contents(alone), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("closed", [True, False])
def test_the_end_of_a_tracer_leaves_its_changes_and_nothing_else(closed, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = set(threading.enumerate())
    scene = still_life_scene((2, 2, 2))
    tracer = volume.Tracer(scene, ["cpu", "cpu"], threads=2)
    tracer.update(VIEWS[0])
    if closed:
        tracer.close()
        with pytest.raises(stoker.StokerError, match="closed"):
            tracer.render(HELD_OUT.camera)
    del tracer
    gc.collect()
    assert set(threading.enumerate()) <= before
    assert contents(scene)[:, -1].any()
    del scene
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_a_devices_picture_is_complete_when_it_is_returned(compute_device, monkeypatch):
    picture = launchers._QueueLauncher.picture
    monkeypatch.setattr(launchers._QueueLauncher, "picture", lambda *given: picture(*given).copy())
    with volume.Tracer(still_life_scene((1, 1, 1)), compute_device) as tracer:
        tracer.update(VIEWS[0])
        copied_at_once = tracer.render(HELD_OUT.camera)
        monkeypatch.undo()
        assert_allclose(copied_at_once, tracer.render(HELD_OUT.camera))
