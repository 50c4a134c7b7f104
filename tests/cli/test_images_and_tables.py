"""The commands on Parquet, on shards and archives, and on image files in the rows of HDF5."""

import io
import tarfile
import zipfile

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw
from typer.testing import CliRunner

import stoker
from stoker.cli import app
from tests.cli.conftest import RED
from tests.cli.test_commands import run
from tests.sources.formats.parquet.support import X, lists, write

LONG = "n02268443 dragonfly, darning needle, mosquito hawk"


def jpegs(cut=None):
    stream = io.BytesIO()
    Image.new("RGB", (300, 200), RED).save(stream, "JPEG", quality=100, subsampling=0)
    return [stream.getvalue()[: 1000 if k == cut else None] for k in range(6)]


def as_parquet(folder, files):
    columns = {"image": [{"bytes": x, "path": None} for x in files], "label": [0] * 6}
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": [LONG]}}
    return write(folder / "a.parquet", columns, features, row_group_size=4)


def as_blobs(folder, files):
    return write(folder / "a.parquet", {"jpg": files, "tags": [["a"], []] * 3})


def as_ragged_rows(folder, files):
    with h5py.File(folder / "a.h5", "w") as file:
        rows = file.create_dataset("image", (6,), h5py.vlen_dtype("u1"))
        for k, content in enumerate(files):
            rows[k] = np.frombuffer(content, "u1")
    return folder / "a.h5"


def as_padded_rows(folder, files):
    with h5py.File(folder / "a.h5", "w") as file:
        file["image"] = [np.frombuffer(x.ljust(5000, b"\0"), "u1") for x in files]
    return folder / "a.h5"


def as_tar(folder, files):
    with tarfile.open(folder / "a.tar", "w") as tar:
        for k, content in enumerate(files):
            for name, data in ((f"key{k}.jpg", content), (f"key{k}.cls", b"1")):
                info = tarfile.TarInfo(name)
                info.size = len(data)
                tar.addfile(info, io.BytesIO(data))
    return folder / "a.tar"


def as_zip(folder, files):
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        for k, content in enumerate(files):
            archive.writestr(f"{'ab'[k % 2]}/photo{k}.jpg", content)
    return folder / "a.zip"


NAMED_AS = {
    as_parquet: "a.parquet, rows 3 to 3, field 'image'",
    as_blobs: "a.parquet, rows 3 to 3, field 'jpg'",
    as_ragged_rows: "a.h5, rows 3 to 3, field 'image'",
    as_padded_rows: "a.h5, rows 3 to 3, field 'image'",
    as_tar: "a.tar, key key3",
    as_zip: "b/photo3.jpg",
}


def problems(*arguments):
    result = CliRunner().invoke(app, ["check", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 1, result.output
    return result.stdout.splitlines()[:-1]


@pytest.mark.parametrize("store", NAMED_AS)
def test_each_command_takes_the_images(tmp_path, store):
    path = store(tmp_path, jpegs())
    assert "No problems" in run("check", path)
    assert "6 samples" in (said := run("inspect", path))
    assert "Decode()" in said or "(3, any, any)" in said
    assert "resized to 224 x 224" in run("bench", path, "--seconds", 0, "--batch-size", 2)
    run("preview", path, "-o", tmp_path / "grid.png")
    np.testing.assert_allclose(Image.open(tmp_path / "grid.png").getpixel((50, 50)), RED, atol=2)


@pytest.mark.parametrize(("store", "place"), NAMED_AS.items())
def test_check_names_an_image_that_is_cut_off(tmp_path, store, place):
    (line,) = problems(store(tmp_path, jpegs(cut=3)))
    assert place in line and line.count(str(tmp_path)) == 1


@pytest.mark.parametrize("wrap", [np.void, lambda x: np.frombuffer(x, "u1")])
def test_check_decodes_a_dataset_that_is_one_image(tmp_path, wrap):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for k, content in enumerate(jpegs(cut=3)):
            file[f"photo{k}"] = wrap(content)
    (line,) = problems(tmp_path / "a.h5")
    assert "'photo3'" in line


def test_check_goes_on_past_a_parquet_file_that_is_cut_off(tmp_path):
    content = write(tmp_path / "b.parquet", {"x": [1, None, None, 4]}).read_bytes()
    (tmp_path / "a.parquet").write_bytes(content[:-20])
    cut, nulls = problems(tmp_path)
    assert "a.parquet is cut off" in cut
    assert nulls.endswith("b.parquet, rows 1 to 2, field 'x': it is null")


def test_inspect_advises_smaller_row_groups(tmp_path):
    path = write(tmp_path / "a.parquet", {"x": lists(X)}, row_group_size=100)
    said = run("inspect", path, "--memory", "1.2MB", "--batch-size", 8)
    assert "15 row groups of up to 100 rows, snappy" in said
    assert "through pyarrow, on all threads; streamed" in said and "row_group_size=" in said


def test_preview_shows_whole_labels_or_else_file_names(tmp_path, monkeypatch):
    lines = []
    monkeypatch.setattr(ImageDraw.ImageDraw, "text", lambda _, at, line, ink: lines.append(line))
    run("preview", as_parquet(tmp_path, jpegs()), "--count", 1, "-o", tmp_path / "grid.png")
    assert len(lines) > 1 and "".join(lines) == LONG
    lines.clear()
    (tmp_path / "flat").mkdir()
    (tmp_path / "flat" / f"{LONG}.jpg").write_bytes(jpegs()[0])
    run("preview", tmp_path / "flat", "-o", tmp_path / "grid.png")
    assert "".join(lines) == f"{LONG}.jpg"


@pytest.mark.parametrize("content", [bytes(range(256)), b"\1\0\0\2" * 9, b"a,b\n1,2\n"])
def test_an_unknown_format_is_called_that(tmp_path, content):
    (tmp_path / "a.xyz").write_bytes(content)
    for command in ("inspect", "check"):
        with pytest.raises(stoker.DataError, match=r"a\.xyz is of an unknown format"):
            run(command, tmp_path / "a.xyz")


@pytest.mark.parametrize("command", ["inspect", "check", "preview", "bench"])
def test_the_mode_lets_commands_read_many_bands(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    bands = np.ones((8, 9, 13), "f4")
    tifffile.imwrite("a.tif", bands, photometric="minisblack", planarconfig="contig")
    options = ["--seconds", 0.01] * (command == "bench")
    run(command, tmp_path, "--mode", "STORED", *options)


def test_inspect_says_when_the_first_image_needs_another_mode(tmp_path, data_sets):
    bands = np.ones((13, 8, 8), np.uint16)
    for name in "ab":
        tifffile.imwrite(tmp_path / f"{name}.tif", bands, planarconfig="separate")
    said = 'has 13 channels of uint16, which RGB cannot read; it needs mode="STORED"'
    assert said in run("inspect", tmp_path)
    stored = run("inspect", tmp_path, "--mode", "STORED")
    assert "(13, any, any)" in stored and "cannot read" not in stored
    assert "cannot read" not in run("inspect", data_sets / "images")
    (tmp_path / "a.tif").write_bytes(b"damaged")
    assert "cannot read" not in run("inspect", tmp_path)


@pytest.mark.parametrize(("kind", "has_chunks"), [("images", False), ("hdf5", True)])
def test_stats_have_a_ratio_of_decoded_bytes_only_for_chunks(data_sets, kind, has_chunks):
    with stoker.Loader(stoker.open(data_sets / kind).subset([0]), 1) as loader:
        list(loader)
    assert ("per byte delivered" in str(loader.stats())) == has_chunks
