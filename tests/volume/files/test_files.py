"""The formats: boxm2's two versions, and the scenes that Stoker has saved."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose

import stoker
from stoker import volume
from stoker.volume.orbits import Orbit
from tests.volume import boxm2
from tests.volume.reference import Reference
from tests.volume.support import contents, open_blocks

# Saved by the first release. It must stay readable, so never write it again.
VERSION_1 = Path(__file__).parents[1] / "scene_version_1"
CAMERA = volume.Camera.look_at((3.1, -2.3, 1.9), (0.1, 0.2, 0.3), 12, 9)


def test_a_scene_saved_by_the_first_release():
    scene = volume.Scene.open(VERSION_1)
    assert scene.metadata["background"] == "black"
    with volume.Tracer(scene, background="black") as tracer:
        picture = tracer.render(Orbit.of(scene).camera)
    assert_allclose(picture, np.loadtxt(VERSION_1 / "picture.txt"), atol=1e-5)
    assert_allclose(picture, Reference(boxm2.read(VERSION_1), CAMERA).render(0), atol=1e-6)


def test_the_cells_of_a_known_tree(tmp_path):
    block = boxm2.uniform_block((1, 1, 1), 1, 0, 0, splits=[{*range(10), 72}])
    block.alpha[:] = np.arange(89)
    scene = open_blocks(tmp_path, [block])
    tree = [1, 255, 1, 0, 0, 0, 0, 0, 0, 128, 0, 0, 0, 0, 0, 0]
    assert list((tmp_path / block.suffix).read_bytes()) == tree
    leaves = scene.leaves(scene.blocks[0])
    for point, index in [((0.01, 0.01, 0.01), 73), ((0.26, 0.26, 0.01), 12), ((0.99,) * 3, 88)]:
        holds = (abs(leaves.centre - point) < leaves.side[:, None] / 2).all(axis=1)
        assert leaves.density[holds].tolist() == [index]


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize(
    "options", [{"version": 2}, {"version": 1}, {"version": 1, "header": "<4i4d4i"}], ids=str
)
def test_boxm2s_files_are_saved_as_version_2_bit_for_bit(tmp_path, options, bits):
    blocks = boxm2.random_blocks("uneven", bits=bits)
    open_blocks(tmp_path / "theirs", blocks, **options).save(tmp_path / "ours")
    expected = list(boxm2.write(tmp_path / "version2", blocks).glob("*.bin"))
    assert len(expected) == 4 * len(blocks)
    for path in expected:
        assert (boxm2.data_folder(tmp_path / "ours") / path.name).read_bytes() == path.read_bytes()
    root = ElementTree.parse(tmp_path / "ours" / "scene.xml").getroot()
    tags = ["lvcs", "local_origin", "scene_paths", "version", "appearance", "appearance"]
    assert [element.tag for element in root] == tags + ["block"] * len(blocks)


def test_bases_need_not_be_in_order(tmp_path):
    block = boxm2.uniform_block((3, 1, 1), 1, 0, 0.5)
    block.alpha[:] = 1, 2, 3
    path = boxm2.write(tmp_path, [block]) / block.suffix
    path.write_bytes(np.fromfile(path, np.uint8).reshape(3, 16)[::-1].tobytes())
    scene = volume.Scene.open(tmp_path)
    assert contents(scene)[:, 4].tolist() == [3, 2, 1]
    with volume.Tracer(scene) as tracer:
        assert tracer.refine(1 - np.exp(-2.5)) == 1
    assert contents(scene)[contents(scene)[:, 3] == 1, 4].tolist() == [2, 1]


@pytest.mark.parametrize(("name", "count", "opacity"), [("one", 1, 0.01), ("four", 4, 0.5)])
def test_vxls_own_scenes(shared_data, tmp_path, name, count, opacity):
    original = shared_data / "views" / "boxm2_xml" / f"{name}_block_scene.xml"
    scene = volume.Scene.open(original)
    assert (len(scene.blocks), scene.cells) == (count, 8 * count)
    cells = contents(scene)
    assert_allclose(1 - np.exp(-cells[:, 3] * cells[:, 4]), opacity, rtol=1e-6)
    scene.save(tmp_path)
    for tag in "lvcs", "local_origin":
        kept = ElementTree.parse(tmp_path / "scene.xml").find(tag)
        assert kept.attrib == ElementTree.parse(original).find(tag).attrib


def test_a_data_path_is_relative_to_the_working_folder_unless_it_is_local(tmp_path, monkeypatch):
    expected = contents(open_blocks(tmp_path / "data", boxm2.random_blocks("single")))
    xml = tmp_path / "data" / "scene.xml"
    xml.write_text(xml.read_text().replace('"./" is_model_local="true"', '"data/"'))
    with pytest.raises(stoker.DataError, match="scene_paths"):
        volume.Scene.open(xml)
    monkeypatch.chdir(tmp_path)
    assert np.array_equal(contents(volume.Scene.open(xml)), expected)


def test_a_missing_file_means_initial_values_and_says_so(tmp_path):
    boxm2.write(tmp_path, [boxm2.uniform_block((2, 2, 2), 0.5, 7, 0.5)])
    (tmp_path / "alpha_id_0_0_0.bin").unlink()
    with pytest.warns(stoker.StokerWarning, match="alpha_id_0_0_0.bin"):
        scene = volume.Scene.open(tmp_path)
    assert_allclose(contents(scene)[:, 4], -np.log(0.999) / 0.5, rtol=1e-6)


def test_a_saved_scene_that_has_lost_all_its_files_says_so(tmp_path):
    volume.Scene.create((0, 0, 0), (1, 1, 1), 0.5).save(tmp_path)
    for path in tmp_path.glob("*/*"):
        path.unlink()
    with pytest.warns(stoker.StokerWarning, match="4 of the scene's files are missing"):
        volume.Scene.open(tmp_path)


def test_geometry_and_notes_survive_exactly_and_a_scene_can_be_moved(tmp_path):
    scene = volume.Scene.create((4e6 + 1 / 3, -0.1, 0), (4e6 + 1, 0.3, 0.2), 1 / 17, (3, 2, 1))
    scene.metadata["<a> & 'b'"] = 'ü\n"</scene>'
    scene.save(tmp_path / "a b")
    moved = volume.Scene.open(shutil.move(tmp_path / "a b", tmp_path / "c"))
    assert (moved.blocks, moved.metadata) == (scene.blocks, scene.metadata)


def test_the_grid_depends_only_on_the_bounds_and_the_cell():
    whole, cut = (
        volume.Scene.create((0, 0, 0), (0.7, 1, 0.25), 0.1, b) for b in [(1,) * 3, (3,) * 3]
    )
    assert whole.cells == 7 * 10 * 3
    assert_allclose(contents(cut), contents(whole), atol=1e-12)
