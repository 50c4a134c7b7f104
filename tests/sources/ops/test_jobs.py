"""The six jobs of docs/samples.md, against plain h5py and xarray slicing."""

import itertools
import re
import runpy
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray

import stoker
from stoker import transforms as T
from tests.sources.formats.hdf5.support import opened
from tests.sources.ops.support import crop, epoch, tolerating, write

VARIABLES = ["t2m", "u10"]
EPISODE_LENGTHS = [40, 16, 9, 71, 33, 15, 64, 20, 18, 50, 27]


@pytest.fixture(scope="module")
def years(tmp_path_factory):
    """Three packed netCDF files, and what xarray reads from them as (time, variable, lat, lon)."""
    folder, rng, read = tmp_path_factory.mktemp("years"), np.random.default_rng(0), []
    for year, steps in ((2019, 41), (2020, 37), (2021, 45)):
        values = rng.normal([[[[280]]], [[[0]]]], 8, (2, steps, 24, 32))
        values[rng.random(values.shape) < 0.01] = np.nan
        dims = ("time", "lat", "lon")
        data = xarray.Dataset({name: (dims, values[k]) for k, name in enumerate(VARIABLES)})
        packing = {"dtype": "int16", "_FillValue": -32767, "zlib": True, "chunksizes": (4, 12, 32)}
        encoding = {
            name: packing | {"scale_factor": 0.002 + year * 1e-7, "add_offset": np.nanmean(x)}
            for name, x in zip(VARIABLES, values, strict=True)
        }
        data.to_netcdf(folder / f"{year}.nc", engine="h5netcdf", encoding=encoding)
        with xarray.open_dataset(folder / f"{year}.nc", engine="h5netcdf") as opened:
            read.append(np.stack([opened[name].values for name in VARIABLES], axis=1))
    return folder, np.concatenate(read)


@pytest.mark.parametrize("memory", ["1GB", "900kB"])
def test_weather_frames_cross_file_ends_as_normalised_channels(years, memory):
    folder, frames = years
    state = stoker.HDF5(folder / "*.nc", VARIABLES, decode=True).select({"state": VARIABLES})
    mean, std = state.moments("state", keep_axis=0)
    np.testing.assert_allclose(mean, np.nanmean(frames, (0, 2, 3)), rtol=1e-12)
    np.testing.assert_allclose(std, np.nanstd(frames, (0, 2, 3)), rtol=1e-12)

    pairs = state.windows({"x": ("state", [-1, 0]), "y": ("state", [1])}, across_files=True)
    transform = {("x", "y"): [T.Normalize(mean, std), T.ToFloat()]}
    with tolerating("poorly mixed"):
        got = epoch(pairs, 4, shuffle=True, transform=transform, memory=memory)
    assert sorted(got["_id"]) == list(range(len(frames) - 2))
    normal = (frames - mean[:, None, None]) / std[:, None, None]
    assert got["x"].dtype == np.float32
    np.testing.assert_allclose(got["x"], normal[got["_id"][:, None] + [0, 1]], atol=1e-4)
    np.testing.assert_allclose(got["y"], normal[got["_id"][:, None] + [2]], atol=1e-4)


def test_windows_stack_variables_themselves_and_stay_in_their_file(years):
    folder, frames = years
    source = stoker.HDF5(folder, VARIABLES, decode=True)
    pairs = source.windows({"x": (VARIABLES, [-1, 0]), "y": ("t2m", 1)})
    firsts = np.r_[0:39, 41:76, 78:121]
    np.testing.assert_allclose(pairs.column("x"), frames[firsts[:, None] + [0, 1]], rtol=1e-14)
    np.testing.assert_allclose(pairs.column("y"), frames[firsts + 2, 0], rtol=1e-14)
    assert pairs.name(39).endswith("2020.nc, row 0")


@pytest.mark.parametrize("decode", [False, True])
def test_moments_skip_the_fill_values_of_a_cmip6_file(shared_data, decode):
    path = shared_data / "hdf5/science/cmip6_noy_UKESM1.nc"
    with xarray.open_dataset(path, engine="h5netcdf", decode_times=False) as dataset:
        values = dataset["noy"].values.astype(np.float64)
    with h5py.File(path) as file:
        assert file["noy"][:].mean() > 1e16
    source, told = opened(path, "noy", decode=decode)
    assert ["holds missing values" in x for x in told] == [True] * (not decode)
    np.testing.assert_allclose(source.moments("noy"), (np.nanmean(values), np.nanstd(values)))
    by_level = np.nanmean(values, (0, 2)), np.nanstd(values, (0, 2))
    np.testing.assert_allclose(source.moments("noy", keep_axis=0), by_level)


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    path, rng = tmp_path_factory.mktemp("robot") / "demos.h5", np.random.default_rng(1)
    with h5py.File(path, "w") as file:
        for number, steps in enumerate(EPISODE_LENGTHS):
            episode = file.create_group(f"data/demo_{number}")
            frames = rng.integers(0, 256, (steps, 8, 8, 3), np.uint8)
            episode.create_dataset("obs/camera", data=frames, compression="gzip")
            episode["actions"] = rng.random((steps, 7), np.float32)
    return path


def open_demos(path):
    return stoker.HDF5(path, {"camera": "obs/camera", "actions": "actions"}, groups="data/demo_*")


def test_robot_windows_never_cross_an_episode(demos):
    with pytest.warns(stoker.StokerWarning, match="2 of 11 groups are too short.*demo_2"):
        clips = open_demos(demos).windows(16)
    got = epoch(clips, shuffle=True)
    places = [(k, t) for k, steps in enumerate(EPISODE_LENGTHS) for t in range(steps - 15)]
    assert sorted(got["_id"]) == list(range(len(places)))
    with h5py.File(demos) as file:
        for camera, actions, index in zip(*got.values(), strict=True):
            number, t = places[index]
            assert np.array_equal(camera, file[f"data/demo_{number}/obs/camera"][t : t + 16])
            assert np.array_equal(actions, file[f"data/demo_{number}/actions"][t : t + 16])
            assert clips.name(index).endswith(f"demo_{number}, row {t}")


def test_a_split_by_episode_is_the_same_before_and_after_windows(demos):
    def episodes(source):
        return {source.name(k).partition(",")[0] for k in range(len(source))}

    source = open_demos(demos)
    train, held_out = source.split([0.8, 0.2], seed=3, by="file")
    assert (len(episodes(train)), len(episodes(held_out))) == (9, 2)
    assert not episodes(train) & episodes(held_out)
    later = source.windows(8).split([0.8, 0.2], seed=3, by="file")[0]
    assert np.array_equal(train.windows(8).column("actions"), later.column("actions"))


@pytest.fixture(scope="module")
def subjects(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("subjects"), np.random.default_rng(2)
    for number, shape in enumerate([(100, 96, 130), (97, 120, 101), (110, 99, 96)]):
        image = rng.integers(-128, 128, (2, *shape), np.int8)
        with h5py.File(folder / f"subject_{number}.h5", "w") as file:
            file.create_dataset("image", data=image, chunks=(1, 32, 32, 32), compression="lzf")
            file["mask"] = image[1] // 64
            file["grade"], file["spacing"], file["site"] = number, [1, 1, 2.5], f"site {number}"
    return folder


def read_subjects(folder, name):
    volumes = []
    for path in sorted(folder.iterdir()):
        with h5py.File(path) as file:
            volumes.append(file[name][()])
    return volumes


def test_random_patches_are_aligned_keep_labels_and_move_each_epoch(subjects):
    patches = stoker.HDF5(subjects, sample_axis=None).patches(96, per_sample=2)
    assert patches.fields["image"].shape == (2, 96, 96, 96)
    images, masks = read_subjects(subjects, "image"), read_subjects(subjects, "mask")
    loader, origins = stoker.Loader(patches, 6), []
    for (batch,) in (loader, loader):
        assert batch["grade"].tolist() == [0, 0, 1, 1, 2, 2]
        assert batch["site"].tolist() == [f"site {k}" for k in batch["grade"]]
        assert (batch["spacing"] == [1, 1, 2.5]).all()
        for k, (subject, origin) in enumerate(zip(batch["grade"], batch["_origin"], strict=True)):
            assert np.array_equal(batch["image"][k], crop(images[subject], origin, [96] * 3))
            assert np.array_equal(batch["mask"][k], crop(masks[subject], origin, [96] * 3))
        origins += [(k // 2, *origin) for k, origin in enumerate(batch["_origin"].tolist())]
    assert len(set(origins)) == 12


def test_flips_on_every_axis_keep_image_and_mask_together(subjects):
    source = stoker.HDF5(subjects, ["image", "mask", "grade"], sample_axis=None)
    flips = {("image", "mask"): [T.RandomFlip(axis) for axis in (-3, -2, -1)]}
    got = epoch(source.patches(8, per_sample=30), transform=flips)
    assert np.array_equal(got["mask"], got["image"][:, 1] // 64)
    images, found = read_subjects(subjects, "image"), set()
    for image, subject, origin in zip(got["image"], got["grade"], got["_origin"], strict=True):
        plain = crop(images[subject], origin, [8] * 3)
        signs = itertools.product((1, -1), repeat=3)
        (match,) = [s for s in signs if np.array_equal(image, plain[:, :: s[0], :: s[1], :: s[2]])]
        found.add(match)
    assert len(found) == 8


def test_a_grid_stitches_back_to_the_exact_volume(subjects):
    source = stoker.HDF5(subjects, ["image", "mask"], sample_axis=None)
    for number, image in enumerate(read_subjects(subjects, "image")):
        assert np.array_equal(source[number]["image"], image)
        got = epoch(source.subset([number]).patches(96, stride=24), 2)
        stitched = np.full(image.shape, 999)
        for patch, origin in zip(got["image"], got["_origin"], strict=True):
            crop(stitched, origin, [96] * 3)[...] = patch
        assert np.array_equal(stitched, image)


def test_seconds_of_strain_survive_normalisation(shared_data):
    path = shared_data / "hdf5/science/H-H1_LOSC_4_V2-1126259446-32.hdf5"
    with h5py.File(path) as file:
        strain = file["strain/Strain"][:]
    source = stoker.HDF5(path, {"strain": "strain/Strain"})
    mean, std = source.moments("strain")
    np.testing.assert_allclose((mean, std), (strain.mean(), strain.std()), rtol=1e-9)
    expected = np.lib.stride_tricks.sliding_window_view((strain - mean) / std, 4096)[::1024]
    for steps in itertools.permutations([T.Normalize(mean, std), T.ToFloat()]):
        got = epoch(source.windows(4096, stride=1024), shuffle=True, transform={"strain": steps})
        assert got["strain"].shape == expected.shape == (125, 4096)
        np.testing.assert_allclose(got["strain"], expected[got["_id"]], atol=1e-6)


@pytest.mark.parametrize("memory", ["1GB", "300kB"])
def test_members_of_tables_are_stacked_and_classes_balanced(tmp_path, memory):
    rng, tables = np.random.default_rng(3), []
    members = [("pt", "<f4"), ("charge", "i1"), ("eta", ">f4"), ("label", "u1")]
    for number in range(200):
        table = np.zeros(rng.integers(50, 300), np.dtype(members, align=number % 2 == 1))
        table["pt"], table["eta"] = rng.random((2, len(table)))
        table["charge"] = rng.choice([-1, 1], len(table))
        table["label"] = rng.random(len(table)) < 0.1
        write(tmp_path / f"run_{number}.h5", (64,), events=table)
        tables.append(table.astype(members))
    table = np.concatenate(tables)

    names = ["pt", "eta", "charge"]
    events = stoker.HDF5(tmp_path, "events")
    events = events.select({"x": [f"events.{name}" for name in names], "y": "events.label"})
    labels = events.column("y")
    assert np.array_equal(labels, table["label"])
    chosen = np.concatenate([rng.choice(np.flatnonzero(labels == k), 9000) for k in (0, 1)])
    with tolerating("poorly mixed"):
        got = epoch(events.subset(chosen), 500, shuffle=True, memory=memory)
    assert sorted(got["_id"]) == list(range(18000))
    assert got["x"].dtype == np.float32
    assert np.array_equal(got["x"], np.stack([table[n] for n in names], 1)[chosen[got["_id"]]])
    assert np.abs(got["y"].reshape(-1, 500).mean(axis=1) - 0.5).max() < 0.15


def test_two_views_of_one_read_are_augmented_independently(tmp_path):
    images = np.random.default_rng(4).integers(0, 256, (128, 3, 8, 8), np.uint8)
    source = stoker.HDF5(write(tmp_path / "images.h5", (16, 3, 8, 8), image=images))
    flip = [T.RandomHorizontalFlip()]
    views = source.select({"a": "image", "b": "image"})
    loader = stoker.Loader(views, 128, transform={"a": flip, "b": flip})
    (batch,) = loader
    assert loader.stats().decoded_bytes == images.nbytes
    flipped = []
    for values in batch.values():
        flipped.append((values != images).any(axis=(1, 2, 3)))
        assert np.array_equal(values[flipped[-1]], images[flipped[-1], ..., ::-1])
    assert 0.3 < np.mean(flipped[0] != flipped[1]) < 0.7


@pytest.mark.parametrize(
    "example", ["weather", "robot", "detection", "segmentation", "scale_jitter"]
)
def test_an_example_learns_far_more_than_its_baseline(example, capsys):
    with tolerating("too short"):
        runpy.run_path(f"{Path(__file__).parents[3]}/examples/{example}.py", None, "__main__")
    error, baseline = map(float, re.findall(r"\d+\.\d+", capsys.readouterr().out))
    assert error < baseline / 4
