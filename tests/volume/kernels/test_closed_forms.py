"""A uniform slab, whose images have closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from stoker import volume
from tests.volume import boxm2
from tests.volume.support import open_blocks

GREY, THICKNESS, DISTANCE = 0.6, 1.0, 3.0
# Its middle ray runs along the edges of cells, and its middle row and column along their faces.
CAMERA = volume.Camera([[40, 0, 4.5], [0, 40, 3.5], [0, 0, 1]], np.eye(3), (-1, -1, DISTANCE), 9, 7)
SECANT = np.hypot(1, np.hypot(*np.mgrid[-3:4, -4:5]) / 40)


def slab(folder, alpha):
    splits = [[set(), {0}, {0, 1, 8, 9, 72}][tree % 3] for tree in range(16)]
    halves = [
        boxm2.uniform_block((4, 4, 1), 0.5, alpha, GREY, (0, 0, k / 2), splits, (0, 0, k))
        for k in range(2)
    ]
    return open_blocks(folder, halves)


@pytest.mark.parametrize("alpha", [0, 2**-20, 2**-6, 1, 2**6, 2**26])
def test_images_of_a_slab(any_device, tmp_path, alpha):
    view = volume.View("flat", CAMERA, np.full(SECANT.shape, 0.5))
    length = THICKNESS * SECANT
    vis, opacity = np.exp(-alpha * length), -np.expm1(-alpha * length)
    density = np.exp(-0.5 * ((0.5 - GREY) / 0.2) ** 2) / (0.2 * np.sqrt(2 * np.pi))
    with volume.Tracer(slab(tmp_path, alpha), any_device) as tracer:
        rays = tracer.pre_vis(view)
        assert_allclose(rays.vis, vis, rtol=1e-6, atol=1e-37)
        assert_allclose(rays.pre, opacity * density, rtol=1e-6)
        assert_allclose(rays.norm, opacity * density + vis, rtol=1e-6)
        assert_allclose(rays.prefix((0, 0, 1))[1], np.sqrt(vis), rtol=1e-6, atol=1e-37)
        assert_allclose(tracer.render(CAMERA), opacity * GREY + vis / 2, rtol=1e-6)
        inside = opacity / alpha if alpha else length
        assert_allclose(tracer.depth(CAMERA), DISTANCE * SECANT + inside, rtol=1e-6)
        score = np.where(vis > 0.2, 0, 1 / (1 + opacity * density))
        assert_allclose(tracer.change(view), score, rtol=1e-6)


def test_depth_in_a_thick_slab_varies_as_an_exponential_does(any_device, tmp_path):
    with volume.Tracer(slab(tmp_path, 32), any_device) as tracer:
        assert_allclose(tracer.depth_variance(CAMERA), 32.0**-2, rtol=1e-5)


@pytest.mark.parametrize(
    ("background", "grey"), [("uniform", 0.5), ("black", 0), ("white", 1), (lambda g: 2 * g, 2 / 3)]
)
def test_a_camera_that_looks_away_sees_the_background(tmp_path, background, grey):
    away = volume.Camera.look_at((1, 1, -1), (1, 2, -9), 5, 4)
    with volume.Tracer(slab(tmp_path, 1), background=background) as tracer:
        assert_allclose(tracer.render(away), grey, atol=1e-3)
        assert not tracer.depth(away).any()
        tracer.update(volume.View("sky", away, np.zeros((4, 5))))
        assert tracer.stats()[0].loaded_bytes == 0


def test_a_cell_that_many_rays_cross_does_not_overflow_its_sums(any_device):
    # boxm2's int32 sums end at 214,748 crossings, and it would halve or double at most.
    scene = volume.Scene.create((0, 0, 0), (1, 1, 1), 1, opacity=1e-3)
    camera = volume.Camera.look_at((0.5, -1e4, 0.5), (0.5, 0, 0.5), 600, 400, fov=1e-3)
    before = scene.leaves((0, 0, 0)).density
    with volume.Tracer(scene, any_device, background="black") as tracer:
        tracer.update(volume.View("bright", camera, np.full((400, 600), 0.75)))
    after = scene.leaves((0, 0, 0))
    assert_allclose(after.density / before, 1 / (1e-3 + 0.999 * 0.001), rtol=1e-5)
    assert_allclose(after.intensity, 0.75, atol=1e-5)
