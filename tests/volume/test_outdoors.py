"""A learned background, the ground, and each photograph's exposure."""

import dataclasses

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose
from PIL import Image
from typer.testing import CliRunner

import stoker
from stoker import volume
from stoker.cli import app
from stoker.volume.building import judging, starting
from stoker.volume.building.exposures import Exposure
from stoker.volume.building.ground import find_ground
from tests.volume import boxm2, outdoors
from tests.volume.support import contents, middlebury_line

CAMERAS = outdoors.cameras()
GAINS = np.array([1, 0.8, 1.15, 0.9, 1.1, 1, 0.85, 1.2, 1, 0.8, 1.2])
PICTURE, SKY = outdoors.photograph(CAMERAS[5])


def views(colour=True):
    photos = [gain * outdoors.photograph(c)[0] for gain, c in zip(GAINS, CAMERAS, strict=True)]
    return [volume.View("", c, p, colour=colour) for c, p in zip(CAMERAS, photos, strict=True)]


def build(colour=True, devices="cpu", memory="1GB", **options):
    training = views(colour)
    del training[5]
    scene, plan = starting.start(
        training, CAMERAS, outdoors.points(), background="learned", **options
    )
    with volume.Tracer(scene, devices, memory=memory, background="learned") as tracer:
        list(dataclasses.replace(plan, gains=True).run(tracer))
    return scene


def decibels(scene):
    with volume.Tracer(scene) as tracer:
        return judging.psnr(tracer, [views(scene.colour)[5]])


@pytest.fixture(scope="module")
def scene():
    return build()


def test_the_sky_is_background_and_the_house_is_solid(scene):
    assert decibels(scene) > 25
    with volume.Tracer(scene) as tracer:
        assert np.mean(tracer.pre_vis(views()[5]).vis[SKY] > 0.5) > 0.9
        assert abs(tracer.render(CAMERAS[5]) - PICTURE)[SKY].mean() < 0.02
        assert_allclose(np.median(tracer.depth(CAMERAS[5])[20:28, 24:40]), 9, atol=0.5)


def test_grey_learns_a_background_too():
    assert decibels(build(colour=False)) > 24


def test_a_plan_with_gains_learns_from_evened_photographs(monkeypatch):
    scene, plan = starting.start(
        views(), CAMERAS, outdoors.points(), background="learned", refinements=0, sweeps=2
    )
    learned = {}
    with volume.Tracer(scene, background="learned") as tracer:
        update = tracer._update

        def noting(view, solid):
            learned[view.camera.centre[0]] = np.median(view.image[-8:, :, 1])
            update(view, solid)

        monkeypatch.setattr(tracer, "_update", noting)
        spreads = [
            np.std([*learned.values()]) for _ in dataclasses.replace(plan, gains=True).run(tracer)
        ]
    assert spreads[-1] < 0.6 * spreads[len(CAMERAS) - 1]


def test_exposures_are_found_and_undone(scene):
    with volume.Tracer(scene) as tracer:
        for view, gain in zip(views(), GAINS, strict=True):
            assert_allclose(Exposure.of(view, tracer).applied(0.5).mean(), 0.5 * gain, atol=0.03)
            evened = Exposure.of(view, tracer).undone(view).image
            assert abs(evened - outdoors.photograph(view.camera)[0]).mean() < 0.03


def test_blocks_devices_and_memory_change_nothing(opencl_device):
    options = {"sweeps": 1, "refinements": 1}
    whole = build(**options)
    cut = build(
        devices=["cpu", opencl_device], memory=whole.nbytes // 2, blocks=(3, 3, 2), **options
    )
    assert_allclose(contents(cut), contents(whole), rtol=5e-3, atol=1e-3)
    assert decibels(cut) == pytest.approx(decibels(whole), abs=0.001)


def test_the_background_is_saved_and_its_damage_named(scene, tmp_path):
    scene.save(tmp_path)
    assert decibels(volume.Scene.open(tmp_path)) == decibels(scene)
    path = boxm2.data_folder(tmp_path) / "background_v1.bin"
    for damaged in b"\1" + path.read_bytes()[1:], b"short", None:
        path.write_bytes(damaged) if damaged else path.unlink()
        with pytest.raises(stoker.DataError, match=path.name):
            volume.Scene.open(tmp_path)


def test_a_tracer_takes_the_background_that_the_scene_learned_with(tmp_path):
    away = volume.View("", CAMERAS[0], np.zeros((48, 64)))

    def reopened(background):
        scene = volume.Scene.create((0, -99, 0), (1, -98, 1), 1)
        with volume.Tracer(scene, background=background) as tracer:
            tracer.update(away)
        scene.save(tmp_path)
        with volume.Tracer(volume.Scene.open(tmp_path)) as tracer:
            return tracer.render(away.camera).mean()

    assert [reopened(name) for name in ("black", "white", "uniform")] == [0, 1, 0.5]
    with pytest.warns(stoker.StokerWarning, match="a function as its background"):
        assert reopened(lambda grey: 2 * grey) == 0.5


def test_the_ground_is_found_in_a_turned_model_and_not_invented():
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    turned = [volume.Camera(c.K, c.R @ turn.T, c.t, c.width, c.height) for c in CAMERAS]
    ground = find_ground(turned, outdoors.points() @ turn.T)
    assert_allclose(ground.up, turn[:, 2], atol=1e-9)
    assert abs(ground.level) < 0.1
    assert find_ground(CAMERAS, outdoors.points() + np.array([0, 0, 1])) is None
    assert find_ground(CAMERAS[:1], outdoors.points()) is None
    flying = [
        volume.Camera.look_at(c.centre + np.array([0, 0, n % 3]), (0, 0, 0), 4, 3)
        for n, c in enumerate(CAMERAS)
    ]
    assert find_ground(flying, outdoors.points()) is None


def test_outdoors_the_ends_of_a_walk_are_learned_from(tmp_path):
    lines = [middlebury_line(f"{n}.png", camera) for n, camera in enumerate(CAMERAS)]
    (tmp_path / "walk_par.txt").write_text("\n".join(lines))
    for number in range(len(CAMERAS)):
        Image.fromarray(np.uint8(255 * PICTURE)).save(tmp_path / f"{number}.png")
    command = ["volume", "reconstruct", str(tmp_path), "-o", str(tmp_path), "--cell", "4"]
    command += ["--refinements", "0", "--sweeps", "1"]
    assert "on 4.png alone" in CliRunner().invoke(app, command).output
    assert "on 0.png" in CliRunner().invoke(app, [*command, "--hold-out", "8"]).output


def test_the_castle_from_colmaps_own_output(shared_data, tmp_path, monkeypatch):
    def run(command):
        words = [str(shared_data / "views/castle") if w == "castle" else w for w in command.split()]
        return CliRunner().invoke(app, ["volume", *words], catch_exceptions=False).output

    monkeypatch.chdir(tmp_path)
    output = run("reconstruct castle -o scene --colour --scale 0.125 --hold-out 7103,7107.jpg")
    assert "--background learned --gains" in output
    assert float(output.split("exposure fitted: ")[1].split()[0]) > 20
    for name in "a.png", "a.gif", "a.tif":
        run(f"render scene -o {name} --orbit 2")
    run("render scene -o grey.tif --image grey --orbit 2")
    colours, greys = tifffile.imread("a.tif"), tifffile.imread("grey.tif")
    assert_allclose(colours @ [0.2125, 0.7154, 0.0721], greys, atol=1e-6)
    assert np.array_equal(Image.open("a.png"), np.rint(255 * colours[0]))
    run("change scene -o change.tif --views castle --view 7107.jpg --scale 0.125")
    assert np.mean(tifffile.imread("change.tif") > 0.5) < 0.1
