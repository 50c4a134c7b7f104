"""Photograph a made-up still life, reconstruct it, and draw the result.

    python examples/volume_demo.py FOLDER

FOLDER gets the photographs, the scene, an orbit and volumes.png. That shows a held-out
photograph with a ball that the scene never had, the scene from there, its depth, and the change.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

from stoker import volume
from stoker.cli.volume import app

WIDTH, HEIGHT, PHOTOGRAPHS = 320, 240, 41
LIGHT = np.array([0.4, -0.5, 0.77])
BALLS = [((0.45, -0.35, 0.32), 0.32), ((-0.1, 0.45, 0.88), 0.24)]
BOXES = [
    ((-0.9, -0.9, -0.12), (0.9, 0.9, 0)),
    ((-0.65, 0.25, 0), (-0.4, 0.65, 0.5)),
    ((0.2, 0.25, 0), (0.45, 0.65, 0.5)),
    ((-0.72, 0.2, 0.5), (0.52, 0.7, 0.64)),
    ((-0.65, -0.65, 0), (-0.25, -0.25, 0.3)),
]
NEWCOMER = ((-0.45, -0.45, 0.46), 0.16)


def hit_ball(eye, rays, centre, radius):
    """The distance along each ray, infinite for a miss, and the surface's normal there."""
    offset = np.subtract(centre, eye)
    along = rays @ offset
    gap = radius**2 - offset @ offset + along**2
    distance = along - np.sqrt(gap.clip(min=0))
    return np.where(gap > 0, distance, np.inf), (distance[..., None] * rays - offset) / radius


def hit_box(eye, rays, lower, upper):
    with np.errstate(divide="ignore"):
        planes = (np.array([lower, upper]) - eye)[:, None, None] / rays
    entries, leaving = planes.min(axis=0), planes.max(axis=0).min(axis=-1)
    entry = entries.max(axis=-1)
    return np.where(entry < leaving, entry, np.inf), -np.sign(rays) * (entries == entry[..., None])


def distances(points):
    """From the still life's surface."""
    signed = [np.linalg.norm(points - centre, axis=1) - radius for centre, radius in BALLS]
    for lower, upper in BOXES:
        beyond = np.maximum(lower - points, points - upper)
        signed.append(np.linalg.norm(beyond.clip(min=0), axis=1) + beyond.max(axis=1).clip(max=0))
    return abs(np.min(signed, axis=0))


def photograph(camera, newcomer=False):
    """Marbled stone on black, as uint8. The newcomer is nearly black."""
    rows, columns = np.indices((camera.height, camera.width)) + 0.5
    rays = np.dstack([columns, rows, np.ones_like(rows)]) @ np.linalg.inv(camera.K @ camera.R).T
    rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
    eye = camera.centre
    hits = [hit_ball(eye, rays, *ball) for ball in BALLS]
    hits += [hit_box(eye, rays, *box) for box in BOXES]
    grey, nearest = np.zeros(rows.shape), np.full(rows.shape, np.inf)
    for distance, normal in hits:
        front = distance < nearest
        nearest[front] = distance[front]
        x, y, z = (eye + distance[front, None] * rays[front]).T
        veins = np.sin(17 * x + 3 * np.sin(9 * y + 5 * z)) * np.sin(
            13 * y + 15 * z + np.sin(11 * x)
        )
        grey[front] = (0.68 + 0.32 * veins) * (0.75 + 0.25 * normal[front] @ LIGHT)
    if newcomer:
        distance, normal = hit_ball(eye, rays, *NEWCOMER)
        front = distance < nearest
        grey[front] = 0.15 + 0.06 * normal[front] @ LIGHT
    return np.rint(255 * grey).astype(np.uint8)


def write_photographs(folder):
    """The photographs and their Middlebury parameter file, whose path is returned."""
    folder.mkdir(parents=True, exist_ok=True)
    lines = [str(PHOTOGRAPHS)]
    for number in range(PHOTOGRAPHS):
        around, above = 4.3 + 2 * np.pi * number / PHOTOGRAPHS, (0.45, 0.9, 0.1)[number % 3]
        eye = 5 * np.array([np.cos(around), np.sin(around), np.tan(above)]) * np.cos(above)
        camera = volume.Camera.look_at(eye, (0, 0, 0.25), WIDTH, HEIGHT, fov=24)
        Image.fromarray(photograph(camera)).save(folder / f"{number:02}.png")
        numbers = np.concatenate([camera.K.ravel(), camera.R.ravel(), camera.t])
        lines.append(" ".join([f"{number:02}.png", *map(str, numbers)]))
    (folder / "still_par.txt").write_text("\n".join(lines) + "\n")
    return folder / "still_par.txt"


def main(folder):
    views, scene = str(write_photographs(folder / "photographs")), str(folder / "scene")
    app(["reconstruct", views, "-o", scene], standalone_mode=False)
    app(["render", scene, "--orbit", "36", "-o", str(folder / "orbit.gif")], standalone_mode=False)

    camera = volume.read_views(views)[0].camera
    new = volume.View("new", camera, photograph(camera, newcomer=True))
    with volume.Tracer(volume.Scene.open(scene)) as tracer:
        expected, depth = tracer.render(camera), tracer.depth(camera)
        change = tracer.change(new, forgive_edges=True)
        solid = tracer.pre_vis(new).vis < 0.5
    nearness = solid * np.interp(depth, [depth[solid].min(), depth[solid].max()], [1, 0.15])
    panels = np.hstack([new.image, expected, nearness, change])
    Image.fromarray(np.rint(255 * panels).astype(np.uint8)).save(
        folder / "volumes.png", optimize=True
    )


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "demo/volume"))
