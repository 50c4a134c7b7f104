"""Meshes, against the shapes that their scenes were made from."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from examples import volume_demo
from stoker import volume
from stoker.volume.building import starting
from stoker.volume.exports.meshes import write_mesh
from tests.volume import boxm2
from tests.volume.support import open_blocks, still_life_views

TINT = np.array([1, 0.6, 0.3])


def ball(folder, origin=(0, 0, 0)):
    """Of radius 5, across the seams of the mesher's tiles. Nothing is known of who saw it."""
    block = boxm2.uniform_block((72, 12, 12), 1, 0, 0.6, origin)
    distances = np.linalg.norm(np.indices(block.shape).reshape(3, -1).T + 0.5 - (64, 6, 6), axis=1)
    block.alpha[distances < 5] = 9
    return open_blocks(folder, [block])


def test_a_ball_is_closed_round_and_faces_outwards(tmp_path):
    mesh = volume.mesh(ball(tmp_path), threshold=0.5)
    spokes = mesh.vertices - (64, 6, 6)
    assert mesh.is_watertight
    assert mesh.volume == pytest.approx(4 / 3 * np.pi * 5**3, rel=0.2)
    assert_allclose(np.linalg.norm(spokes, axis=1), 4.8, atol=0.3)
    assert np.sum(mesh.vertex_normals * spokes, axis=1).min() > 4.3
    assert (mesh.visual.vertex_colors == (153, 153, 153, 255)).all()


def test_a_wall_of_one_leaf_is_kept(tmp_path):
    block = boxm2.uniform_block((12, 12, 5), 1, 0, 0.6)
    block.alpha.reshape(block.shape)[:, :, 2] = 9
    mesh = volume.mesh(open_blocks(tmp_path, [block]))
    assert mesh.is_watertight
    assert (mesh.extents[:2] > 8).all()
    assert_allclose(mesh.vertices[:, 2], 2.5, atol=0.5)


def test_a_scene_that_noted_no_viewpoints_keeps_its_far_side_after_an_update(tmp_path):
    scene = ball(tmp_path)
    scene.metadata["viewpoints"] = "a note of the user's own"
    camera = volume.Camera.look_at((99, 6, 6), (64, 6, 6), 4, 3)
    with volume.Tracer(scene) as tracer:
        tracer.update(volume.View("", camera, -np.ones((3, 4))))
    assert volume.mesh(scene).is_watertight


def test_an_empty_scene_has_an_empty_mesh():
    assert not len(volume.mesh(volume.Scene.create((0, 0, 0), (1, 1, 1), 0.5)).faces)


def test_a_format_that_would_round_a_distant_scene_says_so(tmp_path):
    with pytest.warns(UserWarning, match=r"use \.obj"):
        write_mesh(ball(tmp_path, (1e7, 0, 0)), tmp_path / "a.glb", 0.3)


def test_a_reconstruction_lies_within_two_leaves_of_the_truth():
    views = [
        volume.View("", view.camera, view.image[..., None] * TINT, colour=True)
        for view in still_life_views(24, 96, 72)
    ]
    cameras = [view.camera for view in views]
    scene, plan = starting.start(
        views, cameras, np.empty((0, 3)), background="black", blocks=(2, 1, 2)
    )
    with volume.Tracer(scene, background="black") as tracer:
        list(plan.run(tracer))
    mesh = volume.mesh(scene)
    near = volume_demo.distances(mesh.triangles_center) < 2 * plan.cell / 2**plan.refinements
    assert np.average(near, weights=mesh.area_faces) > 0.8
    assert mesh.area > 5
    mean = mesh.visual.vertex_colors[:, :3].mean(axis=0)
    assert_allclose(mean / mean[0], TINT, atol=0.03)
