import numpy as np

from examples.volume_demo import photograph
from stoker import volume
from tests.volume import boxm2

STILL_LOWER, STILL_UPPER = (-1, -1, -0.2), (1, 1, 1.2)


def open_blocks(folder, blocks, **options):
    return volume.Scene.open(boxm2.write(folder, blocks, **options))


def noise_view(camera, seed=0, colour=False):
    """Random greys or colours, of which some are masked."""
    random = np.random.default_rng(seed)
    pixels = random.random((camera.height, camera.width, 3)[: 2 + colour])
    pixels[random.random(pixels.shape[:2]) < 0.1] = -1
    return volume.View("noise", camera, pixels, colour=colour)


def close(actual, expected, within=1e-6):
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, expected.astype(float), rtol=2 * within, atol=within)


def still_life_views(count, width=48, height=36):
    views = []
    for number in range(count):
        angle = 2 * np.pi * number / count + 0.3
        eye = 4 * np.cos(angle), 4 * np.sin(angle), (1.0, 3.0)[number % 2]
        camera = volume.Camera.look_at(eye, (0, 0, 0.3), width, height, fov=28)
        views.append(volume.View(f"{number}.png", camera, photograph(camera)))
    return views


def still_life_scene(blocks=(1, 1, 1), cell=0.1):
    return volume.Scene.create(STILL_LOWER, STILL_UPPER, cell, blocks)


def middlebury_line(name, camera):
    return " ".join([name, *map(str, np.concatenate([camera.K.flat, camera.R.flat, camera.t]))])


def contents(scene):
    """Every leaf as a row, in an order that does not depend on the blocks."""
    rows = np.vstack(
        [
            np.column_stack([leaves.centre, leaves.side, leaves.density, leaves.intensity])
            for leaves in map(scene.leaves, scene.blocks)
        ]
    )
    return rows[np.lexsort(rows[:, :3].round(9).T)]
