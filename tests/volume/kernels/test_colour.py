"""Colour on every back end against the independent reference, and its files."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose

from stoker import volume
from stoker.volume.orbits import Orbit
from tests.volume import boxm2
from tests.volume.reference import ColourReference, surprise, yuv
from tests.volume.support import close, noise_view, open_blocks

# The first scene in colour, with a learned background. It must stay readable: never write it again.
VERSION_2 = Path(__file__).parents[1] / "scene_version_2"
CAMERA = volume.Camera.look_at((2.9, -1.7, 2.1), (0.5, 0.5, 0.5), 14, 11, fov=25)
VIEW = noise_view(CAMERA, colour=True)


@pytest.mark.parametrize(("layout", "bits"), [("uneven", 8), ("pinwheel", 16)])
def test_images_and_update(any_device, tmp_path, layout, bits):
    blocks = boxm2.random_colour_blocks(layout, bits=bits)
    reference, scene = ColourReference(blocks, CAMERA), open_blocks(tmp_path / "before", blocks)
    with volume.Tracer(scene, any_device) as tracer:
        close(tracer.render(CAMERA), reference.render(0.5))
        judged = (VIEW.image[..., 0] >= 0) & (reference.passes.reshape(11, 14) <= 0.2)
        score = surprise(reference.explain(VIEW.image), VIEW.image, reference.render(0.5))
        close(tracer.change(VIEW, forgive_edges=True), judged * score, within=1e-4)
        close(tracer.pre_vis(VIEW).pre, reference.pre_vis(VIEW.image)[0], within=1e-4)
        tracer.update(VIEW)
    scene.save(tmp_path / "after")
    expected = reference.update(VIEW.image, lambda photo: np.ones(photo.shape[:2]))
    for actual, wanted in zip(boxm2.read(tmp_path / "after"), expected, strict=True):
        assert actual.mixtures.dtype == wanted.mixtures.dtype
        assert_allclose(actual.alpha, wanted.alpha, rtol=1e-4)
        assert_allclose(actual.mixtures.astype(int), wanted.mixtures, atol=1)
        assert_allclose(actual.counts.astype(int), wanted.counts, atol=1)
    assert (
        sum(np.sum(a.mixtures != b.mixtures) for a, b in zip(blocks, expected, strict=True)) > 500
    )


def test_boxm2s_colours_are_read_as_yuv_and_saved_bit_for_bit(tmp_path):
    (block,) = boxm2.random_colour_blocks("single", bits=8)
    block.mixtures[:, :3] = np.rint(255 * yuv([0.9, 0.2, 0.4]))
    scene = open_blocks(tmp_path / "theirs", [block])
    assert scene.colour
    assert abs(scene.leaves(block.id).colour - (0.9, 0.2, 0.4)).max() < 0.01
    scene.save(tmp_path / "ours")
    for path in (tmp_path / "theirs").glob("*.bin"):
        assert (boxm2.data_folder(tmp_path / "ours") / path.name).read_bytes() == path.read_bytes()


@pytest.mark.parametrize("colour", [False, True])
def test_only_colour_needs_the_new_version(tmp_path, colour):
    volume.Scene.create((0, 0, 0), (1, 1, 1), 1, colour=colour).save(tmp_path)
    marks = ElementTree.parse(tmp_path / "scene.xml").findall("stoker_format")
    assert [mark.get("number") for mark in marks] == ["2"] * colour
    assert volume.Scene.open(tmp_path).colour == colour


def test_the_first_scene_in_colour():
    scene = volume.Scene.open(VERSION_2)
    camera = Orbit.of(scene).camera
    with volume.Tracer(scene) as tracer:
        picture = tracer.render(camera)
    assert_allclose(picture.reshape(-1, 3), np.loadtxt(VERSION_2 / "picture.txt"), atol=1e-4)
    with volume.Tracer(scene, background="black") as tracer:
        close(tracer.render(camera), ColourReference(boxm2.read(VERSION_2), camera).render(0))


def test_a_background_function_takes_colours():
    def green_screen(photo):
        return np.exp(-200 * np.square(photo - (0.2, 0.7, 0.3)).sum(axis=-1))

    scene = volume.Scene.create((9, 9, 9), (10, 10, 10), 1, colour=True)
    with volume.Tracer(scene, background=green_screen) as tracer:
        assert abs(tracer.render(CAMERA) - (0.2, 0.7, 0.3)).max() < 0.001
