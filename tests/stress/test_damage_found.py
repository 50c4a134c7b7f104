"""One small example of each fault that seeded damage has found."""

import json
import struct
import tarfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from PIL import Image

import stoker
from stoker import streams, volume
from tests.loader.support import checked_ids, write_counting
from tests.streams.support import long_table
from tests.streams.test_recipe import VERSION_1
from tests.volume.photos.test_formats import transforms
from tests.volume.photos.test_views import LINE, RGB, middlebury


def tar_with_a_size(path, suffix, size, kind):
    def header(number, size, kind=tarfile.REGTYPE):
        info = tarfile.TarInfo(f"{number}.{suffix}")
        info.size, info.type = size, kind
        return info.tobuf(tarfile.GNU_FORMAT)

    one = b"1".ljust(512, b"\0")
    sound = header(0, 1) + one + header(1, 1) + one
    path.write_bytes(sound + header(2, size, kind) + one + bytes(1024))
    return path


@pytest.mark.parametrize(
    ("size", "kind"), [(-512, b"0"), (-(2**70), b"0"), (2**80, b"0"), (2**50, b"x"), (2**50, b"L")]
)
def test_an_impossible_size_in_a_tar_header_is_damage(tmp_path, size, kind):
    with pytest.warns(stoker.StokerWarning, match=r"a\.tar is cut off or damaged"):
        source = stoker.Tar(tar_with_a_size(tmp_path / "a.tar", "cls", size, kind))
    assert (len(source), source[0]["cls"]) == (2, 1)
    with pytest.raises(stoker.DataError, match=r"a\.tar is not a whole CIFAR archive"):
        stoker.Cifar(tmp_path / "a.tar")


@pytest.mark.parametrize("user_block", [0, 512])
def test_a_dataset_whose_size_is_lost_is_not_taken_for_unwritten(tmp_path, user_block):
    with h5py.File(path := tmp_path / "a.h5", "w", userblock_size=user_block) as file:
        file["x"] = np.arange(1, 4)
        file.create_dataset("unwritten", (3,), "i8", fillvalue=5)
        address = file["x"].id.get_offset() - user_block
    lost = struct.pack("<QQ", address, 24), struct.pack("<QQ", address, 0)
    path.write_bytes(path.read_bytes().replace(*lost))
    with pytest.raises(stoker.DataError, match=r"a\.h5: 'x' is damaged.*no size"):
        stoker.HDF5(path, "x")
    with pytest.warns(stoker.StokerWarning, match="never written"):
        assert stoker.HDF5(path, "unwritten").column("unwritten").tolist() == [5] * 3


@pytest.mark.filterwarnings("ignore:only .* row groups")
@pytest.mark.parametrize("window", [1, 3, 2**31, 10**30])
def test_a_state_with_a_window_that_cannot_work_is_refused(tmp_path, window):
    source = stoker.HDF5(write_counting(tmp_path, [240]))
    with stoker.Loader(source, 24, shuffle=True, memory="45kB") as loader:
        first = checked_ids(next(iter(loader)))
        state = loader.state_dict()
        segments = [state["segments"][0] | {"window": window}]
        with pytest.raises(stoker.ConfigError, match=f"damaged.* window of {window} bytes"):
            loader.load_state_dict(state | {"segments": segments})
        assert loader.state_dict() == state
        loader.load_state_dict(state)
        assert sorted(first + [x for batch in loader for x in checked_ids(batch)]) == [*range(240)]


def test_a_png_whose_orientation_fails_its_checksum_is_not_turned_another_way(tmp_path):
    exif = Image.Exif()
    exif[0x112] = 6
    Image.fromarray(RGB).save(path := tmp_path / "a.png", exif=exif)
    path.write_bytes(path.read_bytes().replace(b"\0\0\0\1\0\6", b"\0\0\0\1\0\2"))
    with pytest.raises(stoker.DataError, match=r"a\.png.*which way is up"):
        stoker.ImageFolder(tmp_path)[0]
    as_stored = stoker.ImageFolder(tmp_path, apply_exif_orientation=False)[0]["image"]
    assert np.array_equal(as_stored, RGB.transpose(2, 0, 1))


def test_an_axis_whose_name_no_file_can_have_has_no_coordinate(tmp_path):
    for name in ("a.zarr", "b.zarr"):
        group = zarr.open_group(tmp_path / name, mode="w")
        group.create_array("x", data=np.arange(3), dimension_names=["\ud800"])
    assert stoker.Zarr(tmp_path).column("x").tolist() == [0, 1, 2] * 2
    with pytest.raises(stoker.DataError, match="does not lie inside"):
        stoker.Zarr(tmp_path, "\ud800")


@pytest.mark.parametrize(
    "notes",
    [
        {"pandas": json.dumps({"columns": 1})},
        {"pandas": "[" * 100_000},
        {"huggingface": json.dumps({"info": {"features": {"x": {"shape": ["a"]}}}})},
        {"huggingface": json.dumps({"info": {"features": {"x": {"shape": [-2]}}}})},
    ],
    ids=range(4),
)
def test_notes_in_parquet_that_make_no_sense_are_none(tmp_path, notes):
    pq.write_table(pa.table({"x": [[1, 2]]}, metadata=notes), tmp_path / "a.parquet")
    assert stoker.Parquet(tmp_path).column("x").tolist() == [[1, 2]]


@pytest.mark.parametrize("tops", ['top: "x" top: ""', 'top: "x" top: "x"'])
def test_caffes_tops_need_names_of_their_own(tmp_path, tops):
    layer = f'type: "HDF5Data" {tops} hdf5_data_param {{ source: "a.txt" batch_size: 1 }}'
    (tmp_path / "net.prototxt").write_text(f"layer {{ {layer} }}")
    with pytest.raises(stoker.DataError, match=r"net\.prototxt: each top"):
        stoker.Loader.from_caffe(tmp_path / "net.prototxt")


def test_a_time_beyond_pythons_dates_is_named(tmp_path):
    times = pa.array([0, 2**60], pa.timestamp("us"))
    pq.write_table(pa.table({"time": times, "x": [1, 2]}), tmp_path / "a.parquet")
    with pytest.raises(stoker.DataError, match=r"a\.parquet.*timestamp"):
        streams.read(tmp_path / "a.parquet").load()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"lag": 1', '"lag": 2000000'),
        ('"diff(x)", ', ""),
        ("10.0", "9" * 400),
        ('"categories": ["a"]', '"categories": [[null]]'),
    ],
    ids=range(4),
)
def test_a_recipe_that_cannot_work_is_named(tmp_path, old, new):
    (path := tmp_path / "recipe.json").write_text(VERSION_1.read_text().replace(old, new))
    feed = streams.read(long_table(), id="id")
    with pytest.raises(stoker.StokerError, match=r"recipe\.json"):
        streams.Preprocessor.load(path, feed, known=feed)


def test_numbers_beyond_any_float_in_camera_files_are_named(tmp_path):
    with pytest.raises(stoker.DataError, match=r"transforms\.json, frame 0: fl_x"):
        volume.read_views(transforms(tmp_path, fl_x=10**400))
    with pytest.raises(stoker.DataError, match=r"x_par\.txt announces 9+ photographs"):
        volume.read_views(middlebury(tmp_path, f"{'9' * 5000}\n{LINE}"))
