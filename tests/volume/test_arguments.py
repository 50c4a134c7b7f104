"""Arguments that cannot work, and sizes past the limits, are refused before any work."""

import os
import tracemalloc

import numpy as np
import pytest

import stoker
from stoker import volume
from stoker.volume import Camera, Scene, Tracer, View

BOX = (0, 0, 0), (1, 1, 1)
CAMERA = Camera.look_at((3, 0, 0), (0, 0, 0), 4, 3)


def tracer(**options):
    return Tracer(Scene.create(*BOX, 1), **options)


REFUSALS = {
    "a block holds at most 2147483647 cells": lambda: Scene.create(*BOX, 1e-4),
    "a block holds at most": lambda: Scene.create(*BOX, 1e-320, (40, 40, 40)),
    "at most 100000 blocks": lambda: Scene.create(*BOX, 1e-3, (100, 100, 100)),
    "from zero": lambda: Scene.create((1e11, 0, 0), (1e11 + 1, 1, 1), 1),
    "the limits are": lambda: Scene.create((0, 0, 0), (1e-30,) * 3, 1e-30),
    "at most 268435456 pixels": lambda: CAMERA.resized(20000, 20000),
    "levels must be at most 4": lambda: Scene.create(*BOX, 1, levels=5),
    "must exceed lower": lambda: Scene.create((0, 0, 0), (1, 0, 1), 1),
    "lower must be 3 finite numbers": lambda: Scene.create((0, np.nan, 0), (1, 1, 1), 1),
    "cell must be a positive number": lambda: Scene.create(*BOX, 0),
    "cannot be cut": lambda: Scene.create(*BOX, 0.5, (3, 1, 1)),
    "three counts": lambda: Scene.create(*BOX, 0.5, 2),
    "has no block": lambda: Scene.create(*BOX, 1).leaves(7),
    "upper triangular": lambda: Camera(CAMERA.K.T, CAMERA.R, CAMERA.t, 4, 3),
    "must be a rotation": lambda: Camera(CAMERA.K, 2 * CAMERA.R, CAMERA.t, 4, 3),
    "other than up": lambda: Camera.look_at((0, 0, 1), (0, 0, 0), 4, 3),
    "3 rows and 4 columns": lambda: View("v", CAMERA, np.zeros((4, 3))),
    "but has 255": lambda: View("v", CAMERA, np.full((3, 4), 255.0)),
    "but has nan": lambda: View("v", CAMERA, np.full((3, 4), np.nan)),
    "uint8, uint16 or float": lambda: View("v", CAMERA, np.zeros((3, 4), int)),
    "at least one device": lambda: tracer(devices=[]),
    "memory must be": lambda: tracer(memory="plenty"),
    "'black', 'white' or a function": lambda: tracer(background="green"),
    "finite density": lambda: tracer(background=lambda grey: grey - 1),
    "a Camera is needed": lambda: tracer().render(View("v", CAMERA, np.zeros((3, 4)))),
    "is in colour, but the scene is grey": lambda: tracer().update(
        View("v", CAMERA, np.zeros((3, 4)), colour=True)
    ),
    "one of 'unknown', 'empty'": lambda: View("v", CAMERA, np.zeros((3, 4)), transparent=True),
    "grey, RGB or RGBA": lambda: View("v", CAMERA, np.zeros((3, 4, 2)), colour=True),
    "two independent rows": lambda: volume.AffineCamera(np.ones((2, 4)), 4, 3),
    "the last row of P": lambda: volume.AffineCamera(np.eye(3, 4), 4, 3),
    "rpc lacks LONG_OFF": lambda: volume.RationalCamera({}, 4, 3, (0, 0, 0)),
    "a Scene is needed": lambda: volume.mesh(tracer()),
    "a View is needed": lambda: tracer().update(CAMERA),
    "between 0 and 1": lambda: tracer().refine(1),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refused_before_anything_is_allocated(message):
    tracer().close()  # The first one loads the workers' kernels.
    tracemalloc.start()
    try:
        with pytest.raises(stoker.ConfigError, match=message):
            REFUSALS[message]()
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()


def test_a_block_must_fit_the_host(monkeypatch, tmp_path):
    Scene.create(*BOX, 0.02).save(tmp_path)
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 1000, "SC_PAGE_SIZE": 4000}.get)
    with pytest.raises(stoker.ConfigError, match="125,000 cells, but with 4 MB"):
        Scene.create(*BOX, 0.02)
    with pytest.raises(stoker.DataError, match=r"scene\.xml: .*125,000 cells"):
        Scene.open(tmp_path)
    scene = Scene.create(*BOX, 0.02, (2, 2, 2), opacity=0.5)
    with Tracer(scene) as tracer, pytest.raises(stoker.ConfigError, match="140,625 cells"):
        tracer.refine()
    assert scene.cells == 125_000


def test_the_public_names():
    names = "AffineCamera Block Camera DeviceStats Leaves RationalCamera Rays Scene Tracer View"
    assert volume.__all__ == [*names.split(), "mesh", "read_views"]
