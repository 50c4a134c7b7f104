"""Generated photographs of a painted house on a chequered lawn, under a graded sky."""

import numpy as np

from examples.volume_demo import hit_box
from stoker import volume

HOUSE = np.array([(-2, 0, 0), (2, 2, 2.5)])


def cameras(count=11, width=64, height=48):
    eyes = [(9 * np.sin(a), -9 * np.cos(a), 0.8) for a in np.linspace(-0.6, 0.6, count)]
    return [volume.Camera.look_at(eye, (0, 0, 1.5), width, height) for eye in eyes]


def photograph(camera):
    """The RGB, and where it is sky."""
    rows, columns = np.indices((camera.height, camera.width)) + 0.5
    rays = np.dstack([columns, rows, np.ones_like(rows)]) @ np.linalg.inv(camera.K @ camera.R).T
    rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
    picture = (0.6, 0.7, 0.8) + rays @ np.array([(0.1, 0.1, 0), (0, 0, 0), (-0.8, -0.4, 0)])
    lawn, (distance, _) = rays[..., 2] < 0, hit_box(camera.centre, rays, *HOUSE)
    x, y, _ = (camera.centre - rays[lawn] * camera.centre[2] / rays[lawn][:, 2:]).T
    chequers = np.sin(2 * x) * np.sin(1.5 * y) * (np.hypot(x, y) < 9)
    picture[lawn] = (0.25, 0.45, 0.15) + 0.14 * chequers[:, None]
    house = np.isfinite(distance)
    points = camera.centre + distance[house, None] * rays[house]
    picture[house] = (0.55, 0.35, 0.3) + 0.22 * np.sin(points @ [(4, 1, -3), (2, 4, 3), (1, 4, 3)])
    return picture, ~house & ~lawn


def points():
    """As a sparse model would have them: on the front wall alone."""
    return np.random.default_rng(0).uniform(HOUSE[0], HOUSE[1] * (1, 0, 1), (300, 3))
