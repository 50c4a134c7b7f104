"""Reconstruct Middlebury's templeRing at 320x240, and then render that scene in several ways.

Without ../shared/data, the still life of examples/volume_demo.py stands in for the temple. The
suite `volume_quality` has colour, the castle, cut-outs, meshes and change.
"""

import contextlib
import time
from pathlib import Path

import numpy as np

from benchmarks import measure
from examples.volume_demo import write_photographs
from stoker import volume
from stoker.cli.volume import app
from stoker.prefetch.pool import usable_cores
from stoker.volume.building.judging import psnr
from stoker.volume.orbits import Orbit

TEMPLE = Path(__file__).resolve().parents[3] / "shared" / "data" / "views" / "templeRing"
TEMPLE_BOX = np.array([(-0.023121, -0.038009, -0.091940), (0.078626, 0.121636, -0.017395)])
WIDTH, HEIGHT, FRAMES = 640, 480, 5


def run(folder: Path) -> None:
    saved = folder / "scene"
    if TEMPLE.is_dir():
        _compile_kernels()
        _temple(saved)
    else:
        print(f"{TEMPLE} is missing, so these figures are for a generated scene")
        _reconstruct(write_photographs(folder / "photographs"), saved)
    _rendering(saved)


def _compile_kernels():
    """That is paid once per installation, not once per scene."""
    camera = volume.Camera.look_at((3, 0, 0), (0, 0, 0), 8, 8)
    with volume.Tracer(volume.Scene.create((-1, -1, -1), (1, 1, 1), 1, opacity=0.5)) as tracer:
        tracer.update(volume.View("", camera, tracer.render(camera)))
        tracer.refine()


def _reconstruct(views, saved, *options):
    arguments = ["reconstruct", str(views), "-o", str(saved), "--blocks", "3", "3", "3", *options]
    app(arguments, standalone_mode=False)


def _temple(saved):
    start = time.perf_counter()
    _reconstruct(TEMPLE, saved, "--scale", "0.5")
    measure.verdict("temple at 320x240, seconds", time.perf_counter() - start, at_most=60)

    scene = volume.Scene.open(saved)
    with volume.Tracer(scene, background="black") as tracer:
        decibels = psnr(tracer, volume.read_views(TEMPLE, 0.5)[::8])
    measure.verdict("held-out PSNR, dB", decibels, at_least=26)

    # Within 25 mm of the temple's box, and above the cloth that it stands on.
    solid = space = 0.0
    for leaves in map(scene.leaves, scene.blocks):
        beyond = np.maximum(TEMPLE_BOX[0] - leaves.centre, leaves.centre - TEMPLE_BOX[1]).max(
            axis=1
        )
        around = (
            (beyond > 0.005) & (beyond < 0.025) & (leaves.centre[:, 1] > TEMPLE_BOX[0, 1] + 0.01)
        )
        space += np.sum(leaves.side[around] ** 3)
        solid += np.sum(leaves.side[around & (leaves.density * leaves.side > 0.1)] ** 3)
    measure.verdict("solid share of the space around it, %", 100 * solid / space, at_most=1)


def _rendering(saved):
    # Each tracer has a scene of its own, since tracers of one scene take over each other's blocks.
    scene, threads = volume.Scene.open(saved), usable_cores()
    cameras = _cameras(scene)
    with contextlib.ExitStack() as stack:

        def tracer(**options):
            opened = volume.Scene.open(saved)
            return stack.enter_context(volume.Tracer(opened, background="black", **options))

        def frames(draw):
            return lambda: len([draw(camera) for camera in cameras])

        resident = tracer()
        contenders = {
            "resident": resident.render,
            "cache of a quarter": tracer(memory=scene.nbytes // 4).render,
            "one single-thread device": tracer(threads=1).render,
            "two single-thread devices": tracer(devices=["cpu", "cpu"], threads=1).render,
        }
        try:
            from benchmarks.vtk_volume import VtkRenderer
        except ImportError:
            print("VTK is not installed; see benchmarks/requirements.txt")
        else:
            vtk = VtkRenderer(scene, WIDTH, HEIGHT, threads)
            contenders["VTK"] = vtk.draw
            vtk.draw(cameras[0])
            error = np.mean((vtk.picture() - resident.render(cameras[0])) ** 2)
            print(f"VTK's picture is within {-10 * np.log10(error):.1f} dB of the exact one")
        title = f"{WIDTH}x{HEIGHT} frames of {scene!r}, {threads} threads"
        rates = measure.race(title, {name: frames(draw) for name, draw in contenders.items()})

    if "VTK" in rates:
        measure.verdict("against VTK", rates["resident"] / rates["VTK"], at_least=2)
    doubled = rates["two single-thread devices"] / rates["one single-thread device"]
    measure.verdict("two devices against one", doubled, at_least=1.7)
    streamed = rates["cache of a quarter"] / rates["resident"]
    measure.verdict("a quarter against resident", streamed, at_least=0.7)


def _cameras(scene):
    """Around the scene as it was photographed, but with the centred lens that VTK expects."""
    orbit = Orbit.of(scene)
    fov = 2 * np.degrees(np.arctan(orbit.camera.height / 2 / orbit.camera.K[1, 1]))
    return [
        volume.Camera.look_at(camera.centre, orbit.pivot, WIDTH, HEIGHT, up=-camera.R[1], fov=fov)
        for camera in orbit.cameras(FRAMES)
    ]
