"""Damaged and inconsistent scenes are refused by name, and never reach a kernel."""

import re
import tracemalloc

import numpy as np
import pytest

import stoker
from stoker import volume
from tests.volume import boxm2
from tests.volume.support import noise_view, open_blocks

VIEW = noise_view(volume.Camera.look_at((2.9, -1.7, 2.1), (0.5, 0.5, 0.5), 16, 12))


def use(folder):
    with volume.Tracer(volume.Scene.open(folder), memory="10MB") as tracer:
        before = tracer.render(VIEW.camera)
        tracer.update(VIEW)
        tracer.refine()
        return np.array([before, tracer.depth(VIEW.camera), tracer.change(VIEW)])


def damages(paths, rounds):
    """Damage one file at a time, and mend it again."""
    random = np.random.default_rng(0)
    for _ in range(rounds):
        path = paths[random.integers(len(paths))]
        intact = path.read_bytes()
        damaged = np.frombuffer(intact, np.uint8).copy()
        if random.random() < 0.2:
            damaged = damaged[: random.integers(len(damaged))]
        else:
            places = random.choice(len(damaged), random.integers(1, 4), replace=False)
            damaged[places] ^= random.choice([1, 2, 4, 8, 16, 32, 64, 128, 255]).astype(np.uint8)
        path.write_bytes(damaged.tobytes())
        yield path
        path.write_bytes(intact)


@pytest.fixture
def little_memory():
    yield tracemalloc.start
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


def test_any_damage_to_saved_data_is_noticed(tmp_path, little_memory):
    open_blocks(tmp_path / "raw", boxm2.random_blocks("pinwheel")[:2]).save(tmp_path / "saved")
    use(tmp_path / "saved")
    little_memory()
    for path in damages(sorted((tmp_path / "saved").glob("*/*.bin")), 100):
        with pytest.raises(stoker.DataError, match=re.escape(path.name)):
            use(tmp_path / "saved")


@pytest.mark.filterwarnings("ignore::stoker.StokerWarning")  # A damaged id makes files missing.
@pytest.mark.parametrize("version", [1, 2])
def test_without_checksums_damage_is_refused_or_harmless(tmp_path, little_memory, version):
    boxm2.write(tmp_path, boxm2.random_blocks("pinwheel", bits=8 * version)[:2], version)
    use(tmp_path)
    little_memory()
    refused = 0
    for _ in damages(sorted(tmp_path.iterdir()) + [tmp_path / "scene.xml"] * 2, 120):
        try:
            assert np.isfinite(use(tmp_path)).all()
        except stoker.DataError as error:
            assert str(tmp_path) in str(error)
            refused += 1
    assert 30 < refused < 110


def test_damaged_checksums_never_change_a_picture(tmp_path):
    open_blocks(tmp_path / "raw", boxm2.random_blocks("single")).save(tmp_path / "saved")
    expected = use(tmp_path / "saved")
    for _ in damages(list((tmp_path / "saved").glob("*/checksums.json")), 40):
        try:
            assert np.array_equal(use(tmp_path / "saved"), expected)
        except stoker.DataError as error:
            assert "checksums.json" in str(error)


def test_deleting_the_checksums_accepts_a_deliberate_edit(tmp_path):
    volume.Scene.create((0, 0, 0), (1, 1, 1), 1).save(tmp_path)
    np.float32([5]).tofile(boxm2.data_folder(tmp_path) / "alpha_id_0_0_0.bin")
    with pytest.raises(stoker.DataError, match=r"delete checksums\.json"):
        volume.Scene.open(tmp_path).leaves((0, 0, 0))
    (boxm2.data_folder(tmp_path) / "checksums.json").unlink()
    assert volume.Scene.open(tmp_path).leaves((0, 0, 0)).density == 5


@pytest.mark.parametrize(
    ("name", "offset", "data", "cause"),
    [
        ("id", 10, np.int32(-1), "outside the data"),
        ("id", 26, np.int32(2**31 - 1), "outside the data"),
        ("id", 26, np.int32(0), "overlap"),
        ("id", 0, np.uint8(2), "not an octree"),
        ("id", 1, np.uint8(1), "not an octree"),
        ("id", 16, np.uint8(1), "10 cells"),
        ("alpha_id", 4, np.float32("nan"), "cell 1"),
        ("alpha_id", 4, np.float32("inf"), "cell 1"),
        ("alpha_id", 0, np.float32(-1), "cell 0"),
        ("boxm2_num_obs_id", 16, np.uint8(0), "17 bytes"),
    ],
)
def test_the_file_and_the_cause_are_named(tmp_path, name, offset, data, cause):
    boxm2.write(tmp_path, [boxm2.uniform_block((2, 1, 1), 0.5, 1, 0.5)])
    with (tmp_path / f"{name}_0_0_0.bin").open("r+b") as file:
        file.seek(offset)
        file.write(data.tobytes())
    with pytest.raises(stoker.DataError, match=cause) as caught:
        use(tmp_path)
    assert f"{name}_0_0_0.bin" in str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('origin_x="0.75"', 'origin_x="0.5"', "overlap"),
        ('origin_x="0.75"', 'origin_x="nan"', "origin_x='nan'"),
        ('origin_x="0.75"', 'origin_x="0,75"', "origin_x='0,75'"),
        ('origin_x="0.75"', 'origin_x="1e300"', "from zero"),
        ('id_i="1"', 'id_i="0"', "same id"),
        ('dim_y="0.25"', 'dim_y="0.5"', "one positive dim"),
        ('num_z="4"', 'num_z="4000000000"', "2147483647 cells"),
        ('num_z="4"', "", "lacks num_z"),
        ('max_level="4"', 'max_level="5"', "max_level"),
        ("mog3_grey16", "gauss_grey", "boxm2_gauss_grey is not supported"),
        ('number="2"', 'number="3"', "version 3"),
        ("</scene>", '<stoker_format number="3"/></scene>', "needs a newer Stoker"),
        ("</scene>", "", "cannot read"),
    ],
)
def test_an_inconsistent_description(tmp_path, old, new, cause):
    xml = boxm2.write(tmp_path, boxm2.random_blocks("pinwheel")) / "scene.xml"
    xml.write_text(xml.read_text().replace(old, new))
    with pytest.raises(stoker.DataError, match=cause) as caught:
        volume.Scene.open(tmp_path)
    assert str(xml) in str(caught.value)


def test_damage_after_opening_is_refused_and_the_tracer_goes_on(any_device, tmp_path):
    blocks = boxm2.random_blocks("pinwheel")
    with volume.Tracer(open_blocks(tmp_path, blocks), [any_device, "cpu"]) as tracer:
        path = tmp_path / blocks[2].suffix
        intact = path.read_bytes()
        for damaged in intact[:-1], bytes(len(intact)), b"\xff" * len(intact):
            path.write_bytes(damaged)
            with pytest.raises(stoker.DataError, match=path.name):
                tracer.update(VIEW)
        path.write_bytes(intact)
        picture = tracer.render(VIEW.camera)
    np.testing.assert_allclose(picture, use(tmp_path)[0], atol=1e-6)
