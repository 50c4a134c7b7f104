"""The settings that `stoker volume reconstruct` chooses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import stoker
from stoker import volume
from stoker.volume.building import judging, plans
from stoker.volume.orbits import Orbit
from stoker.volume.photos.bounds import estimate_bounds
from tests.volume.support import still_life_scene, still_life_views

NO_POINTS = np.empty((0, 3))
AROUND = np.linspace(0, 2 * np.pi, 12, endpoint=False)
RING = [
    volume.Camera.look_at((7 + 5 * np.cos(a), 5 * np.sin(a), 2), (7, 0, 2), 40, 30) for a in AROUND
]


def test_bounds_hold_what_every_camera_sees_and_little_more():
    lower, upper = estimate_bounds(RING, NO_POINTS)
    radius = 5 * np.sin(np.radians(20))
    for reach in np.subtract((7, 0, 2), lower), upper - (7, 0, 2):
        assert (reach > radius).all()
        assert (reach < 2 * radius).all()


def test_bounds_follow_a_models_points_but_not_its_strays():
    points = np.vstack([np.random.default_rng(0).random((500, 3)), [(90, 0, 0), (0, -70, 0)]])
    assert_allclose(estimate_bounds(RING, points), [[-0.08] * 3, [1.08] * 3], atol=0.03)


@pytest.mark.parametrize("outward", [0, 1])
def test_cameras_that_face_no_one_place_need_bounds(outward):
    eyes = np.column_stack([np.cos(AROUND), np.sin(AROUND), 0 * AROUND])
    cameras = [volume.Camera.look_at(e, 2 * e if outward else np.add(e, 1), 4, 3) for e in eyes]
    with pytest.raises(stoker.ConfigError, match="give the bounds"):
        estimate_bounds(cameras, NO_POINTS)


def test_an_orbit_retraces_a_ring_of_cameras():
    scene = still_life_scene()
    Orbit.through(RING, scene).note_in(scene)
    poses = [np.c_[camera.R, camera.t] for camera in Orbit.of(scene).cameras(12)]
    for camera in RING:
        assert min(abs(pose - np.c_[camera.R, camera.t]).max() for pose in poses) < 1e-9


def test_the_background_is_guessed_from_the_borders():
    views = still_life_views(4)
    for name, tone in [
        ("black", abs),
        ("white", lambda g: 1 - g),
        ("learned", lambda g: g / 2 + 0.3),
    ]:
        toned = [volume.View("", view.camera, tone(view.image)) for view in views]
        assert plans.guess_background(toned) == name


def test_blocks_suit_the_devices_and_the_memory():
    assert plans.choose_blocks([50, 50, 50], 1, 10**9) == [1, 1, 1]
    assert np.prod(plans.choose_blocks([50, 50, 50], 3, 10**9)) >= 12
    assert plans.choose_blocks([2, 1, 1], 8, 1) == [2, 1, 1]
    counts = plans.choose_blocks([400, 400, 40], 1, 10**8)
    assert counts[2] == 1
    assert 400 * 400 * 40 * 72 / np.prod(counts) < 10**8 / 10


@pytest.mark.parametrize(
    ("which", "expected"),
    [("3", "1 0007"), ("7103", "7103"), ("0007", "0007"), ("3.jpg,7103", "3 7103"), ("99", "1")],
)
def test_a_hold_out_is_a_stride_or_names(tmp_path, which, expected):
    (one,) = still_life_views(1, 4, 3)
    views = [volume.View(f"{n}.jpg", one.camera, one.image) for n in (1, 3, 7103, "0007")]
    _, held = judging.hold_out(views, which, tmp_path)
    assert [view.name.removesuffix(".jpg") for view in held] == expected.split()


def test_the_report_renders_each_view_once_and_counts_masked_and_empty_pixels(monkeypatch):
    # More pixels than an exposure is fitted on, so that those renders have other cameras.
    camera = volume.Camera.look_at((0, -4, 0), (0, 0, 0), 120, 100, fov=10)
    rgba = np.full((100, 120, 4), (0.25, 0.25, 0.25, 1), np.float32)
    rgba[:, :30, 3] = 0
    views = [volume.View(x, camera, rgba, transparent=x) for x in ("empty", "unknown")]
    solid = volume.Scene.create((-1, -1, -1), (1, 1, 1), 0.25, opacity=0.99)
    cameras, render = [], volume.Tracer._render
    monkeypatch.setattr(volume.Tracer, "_render", lambda x, y: cameras.append(y) or render(x, y))
    with volume.Tracer(solid, background="white") as tracer:
        report = "\n".join(judging.report(tracer, views, gains=True))
    assert cameras.count(camera) == 2
    # The scene is black. Of eight quarters of a photograph, six are grey, and one shows white.
    grey = 6 * 0.25**2
    assert f"photographs: {-10 * np.log10((grey + 1) / 7):.2f} dB" in report
    assert f"black, it is {-10 * np.log10((grey + 1) / 8):.2f} dB" in report
    assert "75% in common" in report
