import shutil
import zipfile

import numpy as np
import pytest

import stoker
from stoker.sources.formats.members import image_archives
from tests.sources.formats.members.support import assert_images, damaged, epoch, png, write_tar
from tests.sources.formats.remote_copies import assert_same

NAMES = ["bee/2.png", "ant/x/1.png", "bee/10.PNG", "ant/z.png", "ant-lion/0.png", "bee/a b/3.png"]


@pytest.fixture
def folder(tmp_path):
    for number, name in enumerate([*NAMES, "bee/._2.png", "bee/notes.txt", ".hidden/1.png"]):
        (path := tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(png(number))
    return tmp_path / "photos"


def write_zip(path, members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


@pytest.mark.parametrize("around", [".", "photos"])
@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_equals_its_folder(tmp_path, http_server, folder, kind, around):
    path = shutil.make_archive(tmp_path / "a", kind, folder if around == "." else tmp_path, around)
    source, unpacked = stoker.open(path), stoker.ImageFolder(folder)
    assert isinstance(source, stoker.ImageFolder) and source.classes == unpacked.classes
    np.testing.assert_equal(epoch(source, shuffle=True), epoch(unpacked, shuffle=True))
    assert source.name(0).startswith(path) and source.name(0).endswith("/ant/z.png")
    url = http_server.url(path.rpartition("/")[2])
    assert_same(stoker.open(url, storage_options=http_server.storage_options), source)


@pytest.mark.filterwarnings("ignore:only .* row groups fit")
@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_remote_zip_goes_through_the_window(tmp_path, http_server, method):
    write_zip(tmp_path / "a.zip", {f"{k // 80}/{k:03}.png": png(k, 96) for k in range(160)}, method)
    source = stoker.ImageFolder(
        http_server.url("a.zip"), storage_options=http_server.storage_options
    )
    got = epoch(source, shuffle=True, memory="4MB")
    assert sorted(got["_id"]) == list(range(160)) and len(http_server.requests) < 80
    assert_images(got["image"], got["_id"], 96)


def test_a_split_is_a_folder_inside(tmp_path):
    names = ["set/train/ant/0.png", "set/train/bee/1.png", "set\\val\\bee\\2.png", "README"]
    path = write_zip(tmp_path / "a.zip", {x: png(k) for k, x in enumerate(names)})
    with pytest.warns(stoker.StokerWarning, match="look like splits"):
        stoker.open(path)
    train = stoker.open(path / "train")
    got = epoch(stoker.ImageFolder(path / "set" / "val", train.classes))
    assert (train.classes, got["label"].tolist()) == (["ant", "bee"], [1])
    assert_images(got["image"], [2])
    with pytest.raises(stoker.DataError, match=r"a\.zip/test holds no"):
        stoker.ImageFolder(path / "test")


def test_classes_decide_the_labels(tmp_path, folder):
    source = stoker.ImageFolder(folder, ["cat", "bee", "ant-lion", "ant"])
    assert source.column("label").tolist() == [3, 3, 2, 1, 1, 1] and source.classes[0] == "cat"
    alone = write_tar(tmp_path / "a.tar", {"val/bee/0.png": png(0)})
    assert stoker.ImageFolder(alone, classes=["ant", "bee"])[0]["label"] == 1
    with pytest.raises(stoker.DataError, match=r"\['ant-lion'\], which classes does not list"):
        stoker.ImageFolder(folder, ["ant", "bee"])
    for wrong in ("ant", {"ant"}, ["ant", "ant"], [0, 1], []):
        with pytest.raises(stoker.ConfigError, match="distinct folder names"):
            stoker.ImageFolder(folder, wrong)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_flipped_bit_in_a_zip_is_named_or_masked(tmp_path, method):
    path = write_zip(tmp_path / "a.zip", {f"{k}.png": png(k) for k in range(3)}, method)
    data = bytearray(path.read_bytes())
    data[data.index(b"1.png") + 100] ^= 1
    path.write_bytes(data)
    with pytest.raises(stoker.DataError, match=r"a\.zip/1\.png.*checksum"):
        epoch(stoker.ImageFolder(path))
    assert damaged(stoker.ImageFolder(path)) == [1]


def test_a_member_is_never_inflated_past_the_limit_or_its_listed_size(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for k, padding in enumerate((0, 10_000, 10_000)):
            archive.writestr(f"{k}.png", png(k) + bytes(padding))
        archive.getinfo("2.png").file_size = 500
    monkeypatch.setattr(image_archives, "MAX_MEMBER_BYTES", 5000)
    source = stoker.ImageFolder(tmp_path / "a.zip")
    assert damaged(source) == [1, 2]
    with pytest.raises(stoker.DataError, match=r"1\.png.*limit"):
        source[1]


def test_archives_that_cannot_be_read_are_named(tmp_path):
    path = write_zip(tmp_path / "a.zip", {"0.png": png(0)}, zipfile.ZIP_BZIP2)
    with pytest.raises(stoker.DataError, match="packed with bzip2"):
        stoker.ImageFolder(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(stoker.DataError, match="cut off"):
        stoker.ImageFolder(path)
    path = write_tar(tmp_path / "a.tar", {f"{k}.png": png(k) for k in range(3)})
    path.write_bytes(path.read_bytes()[:1600])
    with pytest.warns(stoker.StokerWarning, match="cut off"):
        assert damaged(stoker.ImageFolder(path)) == [1]


def test_names_in_unmarked_utf8_give_the_classes_of_the_folder(tmp_path):
    """As zip writes them on Linux and macOS."""
    path = write_zip(tmp_path / "a.zip", {"QQQQ/1.png": png(0), "ZZZZ/1.png": png(1)})
    data = path.read_bytes().replace(b"QQQQ", "\u00e9\u00e9".encode())
    path.write_bytes(data.replace(b"ZZZZ", "\u0101\u0101".encode()))
    source = stoker.ImageFolder(path)
    assert source.classes == ["\u00e9\u00e9", "\u0101\u0101"]
    assert_images(epoch(source)["image"], [0, 1])


def test_open_says_that_a_zip_is_cut_off(tmp_path):
    path = write_zip(tmp_path / "a.zip", {"cat/1.png": png(0)})
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(stoker.DataError, match="cut off"):
        stoker.open(path)
