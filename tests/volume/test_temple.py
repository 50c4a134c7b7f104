"""Middlebury's templeRing at 160x120, with every eighth photograph held out."""

import numpy as np
import pytest

from stoker import volume
from tests.volume.support import contents

LOWER, CELL = np.array([-0.0325, -0.0475, -0.1]), 0.0025
# As the data set gives it.
TEMPLE = np.array([(-0.023121, -0.038009, -0.091940), (0.078626, 0.121636, -0.017395)])


@pytest.fixture(scope="module")
def temple(shared_data):
    views = volume.read_views(shared_data / "views/templeRing/templeR_par.txt", scale=0.25)
    training = [view for number, view in enumerate(views) if number % 8]
    scene = volume.Scene.create(LOWER, LOWER + CELL * np.array([48, 72, 36]), CELL, (2, 2, 2))
    random = np.random.default_rng(0)
    with volume.Tracer(scene, background="black") as tracer:
        for _ in range(3):
            for number in random.permutation(len(training)):
                tracer.update(training[number])
        yield scene, tracer, views[::8]


def test_held_out_photographs_are_predicted(temple):
    _, tracer, held_out = temple
    error = np.mean([(tracer.render(view.camera) - view.image) ** 2 for view in held_out])
    assert -10 * np.log10(error) >= 23.5


def test_the_space_around_the_temple_is_empty(temple):
    cells = contents(temple[0])
    solid = cells[:, 3] * cells[:, 4] > 0.1
    beyond = np.maximum(TEMPLE[0] - cells[:, :3], cells[:, :3] - TEMPLE[1]).max(axis=1)
    above_the_cloth = cells[:, 1] > TEMPLE[0, 1] + 0.01
    assert solid[(beyond > CELL) & above_the_cloth].mean() < 0.002
    assert 0.1 < solid[beyond < 0].mean() < 0.5


@pytest.mark.parametrize(
    "greys", [(0.2, 0.2), (0.95, 0.95), (0, 1)], ids=["dark", "bright", "noise"]
)
def test_a_pasted_patch_is_found(temple, greys):
    _, tracer, held_out = temple
    patch = np.zeros((120, 160), bool)
    patch[45:75, 60:110] = True
    pasted = np.random.default_rng(0).uniform(*greys, patch.shape)
    for view in held_out:
        new = volume.View("new", view.camera, np.where(patch, pasted, view.image))
        score = tracer.change(new, forgive_edges=True)
        others = np.sort(score[~patch])
        ranks = [np.searchsorted(others, score[patch], side) for side in ("left", "right")]
        assert np.mean(ranks) / len(others) >= 0.9  # The area under the ROC curve.


def test_the_outlines_in_an_unchanged_photograph_stay_dark(temple):
    _, tracer, held_out = temple
    for view in held_out:
        outline = np.hypot(*np.gradient(view.image)) > 0.1
        assert outline.sum() > 300
        assert np.mean(tracer.change(view, forgive_edges=True)[outline] > 0.5) < 0.05
