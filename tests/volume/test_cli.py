"""The commands, from photographs to pictures and points."""

import re

import numpy as np
import pytest
import trimesh
from PIL import Image, ImageSequence
from typer.testing import CliRunner

import stoker
from examples import volume_demo
from stoker import volume
from stoker.cli import app
from tests.volume.support import contents, middlebury_line, still_life_views

VIEWS = still_life_views(17, 80, 60)


def run(*arguments):
    result = CliRunner().invoke(app, ["volume", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("[red]still life")
    for view in VIEWS:
        Image.fromarray(volume_demo.photograph(view.camera)).save(folder / view.name)
    lines = [middlebury_line(view.name, view.camera) for view in VIEWS]
    (folder / "still_par.txt").write_text("\n".join([str(len(lines)), *lines]))
    return folder, run("reconstruct", folder, "-o", folder / "scene", *["--device", "cpu"] * 2)


@pytest.fixture
def folder(made, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return made[0]


@pytest.fixture
def tracer(folder):
    with volume.Tracer(volume.Scene.open(folder / "scene")) as tracer:
        yield tracer


def pixels(name):
    with Image.open(name) as picture:
        return np.array(picture)


def test_reconstruct_needs_only_the_photographs(made, tracer):
    folder, output = made
    error = np.mean([(tracer.render(view.camera) - view.image) ** 2 for view in VIEWS[::8]])
    reported = float(re.search(r"3 held-out photographs: ([\d.]+) dB", output)[1])
    assert reported == pytest.approx(-10 * np.log10(error), abs=0.01)
    assert reported > 17
    assert "Learning from 14 photographs of 80x60" in output
    assert str(folder / "scene") in output
    assert output.count("cpu: computed for") == 2


def test_reconstruct_with_everything_given(folder):
    options = "--bounds -1 -1 -0.2 1 1 1.3 --cell 0.25 --blocks 2 1 3 --refinements 0 --sweeps 1"
    more = "--hold-out 0 --background uniform --scale 0.5"
    output = run("reconstruct", folder, "-o", "new/scene", *options.split(), *more.split())
    scene = volume.Scene.open("new/scene")
    assert (len(scene.blocks), scene.cells, scene.lower.tolist()) == (6, 8 * 8 * 6, [-1, -1, -0.2])
    assert "17 photographs of 40x30" in output
    assert "PSNR" not in output


def test_render_shows_the_first_view_unless_told_otherwise(folder, tracer):
    run("render", folder / "scene", "-o", "first.png")
    assert np.array_equal(pixels("first.png"), np.rint(255 * tracer.render(VIEWS[0].camera)))
    run("render", folder / "scene", "-o", "large.PNG", "--scale", 2, "--image", "depth")
    assert pixels("large.PNG").shape == (120, 160)
    assert np.ptp(pixels("large.PNG")) == 255


@pytest.mark.parametrize("kind", ["grey", "depth", "pre", "vis", "norm"])
def test_a_tiff_has_the_exact_values(folder, tracer, kind):
    run(
        "render",
        folder / "scene",
        "-o",
        "a.tif",
        "--image",
        kind,
        "--views",
        folder,
        "--view",
        "3.png",
    )
    images = vars(tracer.pre_vis(VIEWS[3]))
    images |= {"grey": tracer.render(VIEWS[3].camera), "depth": tracer.depth(VIEWS[3].camera)}
    np.testing.assert_allclose(pixels("a.tif"), images[kind], atol=1e-5)
    assert pixels("a.tif").dtype == np.float32


@pytest.mark.parametrize("name", ["a.gif", "a.webp", "a.png", "a.tiff"])
def test_an_orbit_keeps_the_scene_in_view(folder, name):
    run("render", folder / "scene", "-o", name, "--orbit", 5)
    with Image.open(name) as film:
        frames = [np.array(frame.convert("F")) for frame in ImageSequence.Iterator(film)]
    assert len({frame.tobytes() for frame in frames}) == 5
    assert all(0.15 < np.mean(frame > frame.max() / 5) < 0.7 for frame in frames)


def test_a_scene_from_elsewhere_is_shown_whole(folder):
    volume.Scene.create((5, 5, 5), (6, 7, 6), 1, opacity=0.99).save("box")
    run("render", "box", "-o", "box.png", "--background", "white", "--scale", 0.1)
    picture = pixels("box.png")
    assert picture[24, 32] < 10
    assert (picture[[0, -1]] == 255).all()


def test_change_finds_a_newcomer_in_a_larger_photograph(folder):
    camera = VIEWS[8].camera
    Image.fromarray(volume_demo.photograph(camera.resized(160, 120), newcomer=True)).save("new.png")
    options = "--view 8.png --photo new.png --scale 0.5 -o change.tif"
    run("change", folder / "scene", "--views", folder, *options.split())
    changed = volume_demo.photograph(camera, newcomer=True) != volume_demo.photograph(camera)
    assert pixels("change.tif")[changed].mean() > 0.7 > 0.25 > pixels("change.tif")[~changed].mean()


def test_exported_points_lie_in_the_objects(folder, tmp_path):
    output = run("export", folder / "scene", "-o", "points.ply")
    header, body = (tmp_path / "points.ply").read_bytes().split(b"end_header\n", 1)
    kinds = {"double": "<f8", "float": "<f4", "uchar": "u1"}
    fields = re.findall(r"property (\w+) (\w+)", header.decode())
    points = np.frombuffer(body, [(name, kinds[kind]) for kind, name in fields])
    assert header.startswith(
        b"ply\nformat binary_little_endian 1.0\nelement vertex %d\n" % len(points)
    )
    assert f"{len(points):,} points" in output
    assert points["opacity"].min() > 0.3

    xyz = np.column_stack([points[axis] for axis in "xyz"])
    gaps = [np.linalg.norm(xyz - centre, axis=1) - radius for centre, radius in volume_demo.BALLS]
    gaps += [np.maximum(low - xyz, xyz - high).max(axis=1) for low, high in volume_demo.BOXES]
    assert np.mean(np.min(gaps, axis=0)[xyz[:, 2] > 0] < 0.1) > 0.85
    assert all(np.sum(gap < 0.05) > 20 for gap in gaps)


@pytest.mark.parametrize("name", ["a.obj", "a.GLB", "a.ply"])
def test_a_mesh_has_the_format_of_its_extension(folder, tmp_path, name):
    output = run("export", folder / "scene", "-o", name, *["--mesh"] * name.endswith("ply"))
    expected = volume.mesh(volume.Scene.open(folder / "scene"))
    assert f"{len(expected.faces):,} triangles" in output
    start, normals = {"obj": (b"#", b"vn "), "GLB": (b"glTF", b"NORMAL"), "ply": (b"ply", b"nx")}[
        name[2:]
    ]
    data = (tmp_path / name).read_bytes()
    assert data.startswith(start)
    assert normals in data
    found = trimesh.load_mesh(name, process=False)
    np.testing.assert_allclose(found.triangles, expected.triangles, atol=1e-6)
    np.testing.assert_allclose(found.visual.vertex_colors, expected.visual.vertex_colors, atol=1)


def decibels(output):
    return float(re.search(r"held-out photographs: ([\d.]+) dB", output)[1])


def test_resuming_adds_photographs_and_replacing_is_announced(folder, tmp_path):
    for name, views in ("front", VIEWS[:5]), ("back", VIEWS[8:14]):
        (tmp_path / name).write_text("\n".join(middlebury_line(v.name, v.camera) for v in views))
    common = "-o", "scene", "--images", folder, "--scale", 0.5
    fresh = "--bounds -1 -1 -0.2 1 1 1.3 --hold-out 0".split()  # noqa: SIM905

    def errors():
        with volume.Tracer(volume.Scene.open("scene")) as tracer:
            return [np.mean((tracer.render(v.camera) - v.image) ** 2) for v in VIEWS[2:12:9]]

    assert "Replacing" not in run("reconstruct", "back", *common, *fresh)
    front_unseen, _ = errors()
    assert "Replacing the scene in scene" in run("reconstruct", "front", *common, *fresh)
    _, back_unseen = errors()
    finest = contents(volume.Scene.open("scene"))[:, 3].min()
    said = run("reconstruct", "back", *common, "--resume")
    so_far, blank = re.search(r"Adding to .* at ([\d.]+) dB, .* at ([\d.]+) dB", said).groups()
    assert float(so_far) > float(blank)
    assert (np.divide(errors(), (front_unseen, back_unseen)) < 0.7).all()
    assert contents(volume.Scene.open("scene"))[:, 3].min() == finest


def test_photographs_that_miss_a_scene_are_not_added_to_it(folder, tmp_path):
    volume.Scene.create((0, 0, 90), (1, 1, 91), 1).save("above")
    before = (tmp_path / "above" / "scene.xml").read_bytes()
    with pytest.raises(stoker.ConfigError, match="no photograph shows the scene"):
        run("reconstruct", folder, "-o", "above", "--resume")
    assert (tmp_path / "above" / "scene.xml").read_bytes() == before


def test_cut_outs_carve_and_a_blob_is_shown_up(folder, tmp_path):
    (tmp_path / "masks").mkdir()
    for view in VIEWS:
        Image.fromarray(view.image > 0).save(tmp_path / "masks" / f"{view.name}.png")
    command = "reconstruct", folder, "-o", "scene", "--scale", 0.5
    plain, cut = run(*command), run(*command, "--masks", "masks")
    assert "as cut-outs" in cut
    assert decibels(cut) > decibels(plain) - 1
    assert int(re.search(r"have (\d+)% in common", cut)[1]) > 75
    blob = run(*command, "--masks", "masks", "--transparent", "unknown")
    assert float(re.search(r"should be black, it is ([\d.]+) dB", blob)[1]) < decibels(cut) - 5


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("render SCENE -o a.jpg", "must end in"),
        ("render SCENE -o nowhere/a.png", "cannot write"),
        ("render SCENE -o a.tif --image pre", "needs a photograph"),
        ("render SCENE -o a.png --view 1.png", "needs --views"),
        ("render SCENE -o a.png --scale 1e9", "at most 268435456 pixels"),
        ("render VIEWS -o a.png", r"scene\.xml"),
        ("change SCENE -o a.png --views VIEWS --view 99.png", "has no view 99.png"),
        ("export SCENE -o nowhere/a.ply", "cannot write"),
        ("export SCENE -o nowhere/a.glb", "cannot write"),
        ("export SCENE -o a.stl", "must end in"),
        ("export SCENE -o a.obj --threshold 0.9999999", "no surface"),
        ("reconstruct VIEWS -o a --resume", "cannot read the scene"),
        ("reconstruct VIEWS -o SCENE --resume --colour", "keeps the scene's own"),
        ("reconstruct VIEWS -o a --hold-out 1.png,99.png", "has no view 99.png"),
        ("reconstruct VIEWS -o a --masks nowhere", "0.png has no mask"),
        ("reconstruct VIEWS -o a --transparent clear", "'empty', 'auto', not 'clear'"),
        ("reconstruct nothing -o a", "does not exist"),
        ("reconstruct VIEWS -o a --hold-out 1", "no view to learn from"),
        ("reconstruct VIEWS -o a --bounds 1 1 1 0 0 0", "must exceed"),
        ("reconstruct VIEWS -o a --refinements 4", "at most 3"),
        ("reconstruct VIEWS -o a --cell 1e-9", "at most"),
        ("reconstruct VIEWS -o a --device tpu", "unknown device"),
        ("reconstruct VIEWS -o /dev/null/a", "cannot save"),
    ],
)
def test_mistakes_are_named_and_leave_nothing_behind(folder, tmp_path, command, cause):
    paths = {"SCENE": folder / "scene", "VIEWS": folder}
    with pytest.raises(stoker.StokerError, match=cause):
        run(*(paths.get(word, word) for word in command.split()))
    assert not list(tmp_path.iterdir())
