"""How good volumes are: the castle, the temple in colour and cut out, change, and a mesh."""

import contextlib
import io
import shutil
import time
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage, stats

from benchmarks import measure
from benchmarks.suites.volume import TEMPLE
from examples import volume_demo
from stoker import volume
from stoker.cli.volume import app
from stoker.volume.building.judging import psnr

CASTLE = TEMPLE.with_name("castle")


def run(folder: Path) -> None:
    _compile_kernels()
    _still_life(folder)
    if TEMPLE.is_dir():
        _castle(folder)
        _temple(folder)
    else:
        print(f"{TEMPLE.parent} is missing, so the castle and the temple are left out")


def _compile_kernels():
    camera = volume.Camera.look_at((3, 0, 0), (0, 0, 0), 8, 8)
    for colour in False, True:
        scene = volume.Scene.create((-1, -1, -1), (1, 1, 1), 1, opacity=0.5, colour=colour)
        with volume.Tracer(scene, background="learned") as tracer:
            tracer.update(volume.View("", camera, tracer.render(camera), colour=colour))
            tracer.refine()


def _reconstruct(views, saved, options):
    """The scene, and the seconds that the command took."""
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        app(["reconstruct", str(views), "-o", str(saved), *options.split()], standalone_mode=False)
    return volume.Scene.open(saved), time.perf_counter() - start


def _castle(folder):
    options = "--colour --scale 0.25 --hold-out 7103,7107"
    scene, seconds = _reconstruct(CASTLE, folder / "castle", options)
    held_out = volume.read_views(CASTLE, 0.25, colour=True)[3::4]
    with volume.Tracer(scene) as tracer:
        measure.verdict("castle at 177x133, seconds", seconds, at_most=120)
        measure.verdict("castle as rendered, dB", psnr(tracer, held_out), at_least=21)
        fitted = psnr(tracer, held_out, exposed=True)
        measure.verdict("castle with exposures fitted, dB", fitted, at_least=21)


def _temple(folder):
    grey, grey_seconds = _reconstruct(TEMPLE, folder / "grey", "--scale 0.5")
    colour, seconds = _reconstruct(TEMPLE, folder / "colour", "--scale 0.5 --colour")
    measure.verdict("temple in colour, times grey's time", seconds / grey_seconds, at_most=1.6)
    for name, scene in ("grey", grey), ("colour", colour):
        held_out = volume.read_views(TEMPLE, 0.5, colour=scene.colour)[::8]
        with volume.Tracer(scene) as tracer:
            measure.verdict(f"temple in {name}, dB", psnr(tracer, held_out), at_least=26)
            measure.verdict(f"change in {name}, area", _area(tracer, held_out), at_least=0.97)

    decibels = []
    for views in _cut_out(folder):
        scene, _ = _reconstruct(views, views / "scene", "--scale 0.25 --colour")
        held_out = volume.read_views(folder / "RGB", 0.25, colour=True)[::8]
        with volume.Tracer(scene) as tracer:
            decibels.append(psnr(tracer, held_out))
    print(f"  cut out {decibels[0]:.2f} dB, on black {decibels[1]:.2f} dB")
    measure.verdict("cut out against on black, dB", decibels[0] - decibels[1], at_least=-1)


def _cut_out(folder):
    """The temple's photographs with transparency, and the same on black."""
    folders = [folder / "RGBA", folder / "RGB"]
    for copy in folders:
        copy.mkdir(exist_ok=True)
        shutil.copyfile(TEMPLE / "templeR_par.txt", copy / "templeR_par.txt")
    for path in TEMPLE.glob("*.png"):
        rgb = np.asarray(Image.open(path).convert("RGB"))
        # The bright parts, with their shadows closed up.
        shape = ndimage.binary_dilation(rgb.max(axis=-1) > 0.19 * 255, iterations=10)
        shape = ndimage.binary_erosion(shape, iterations=7, border_value=1)
        images = np.dstack([rgb, np.uint8(255) * shape]), rgb * shape[..., None]
        for copy, image in zip(folders, images, strict=True):
            Image.fromarray(image).save(copy / path.name, compress_level=1)
    return folders


def _area(tracer, views):
    """Under the ROC curve, for a dark, a bright and a noisy patch pasted over each photograph."""
    random, areas = np.random.default_rng(0), []
    for view in views:
        for shades in (0.2, 0.2), (0.95, 0.95), (0, 1):
            patch, image = np.zeros((240, 320), bool), view.image.copy()
            patch[90:150, 120:220] = True
            image[patch] = random.uniform(*shades, image[patch].shape)
            pasted = volume.View("", view.camera, image, colour=view.colour)
            score = tracer.change(pasted, forgive_edges=True)
            wins = stats.mannwhitneyu(score[patch], score[~patch]).statistic
            areas.append(wins / patch.sum() / (~patch).sum())
    return np.mean(areas)


def _still_life(folder):
    views = volume_demo.write_photographs(folder / "still")
    for options in "", "--refinements 1":
        scene, _ = _reconstruct(views, folder / "life", options)
        mesh, leaf = volume.mesh(scene), scene.leaves(scene.blocks[0]).side.min()
        errors = volume_demo.distances(mesh.triangles_center) / leaf
        one, two = (100 * np.average(errors <= n, weights=mesh.area_faces) for n in (1, 2))
        measure.verdict(f"mesh within a leaf, % {options}".strip(), one, at_least=90)
        print(f"  {two:.1f}% of its area of {mesh.area:.1f} is within two")
