import collections
import ctypes
import os
import pickle
import shutil
import struct
import sys

import numpy as np
import pytest
from PIL import Image

import stoker
from stoker import transforms as T
from stoker.errors import StokerWarning
from stoker.sources.formats import image_listing, progress
from tests.codecs.images.support import encode, epoch, opened, photo, planar, write

FILES = {
    "Zebra/b.JPG": encode(photo(20, 30, 0)),
    "Zebra/sub/a.png": encode(photo(21, 17, 1), "PNG"),
    "ant/10.webp": encode(photo(24, 24, 2), "WEBP"),
    "ant/9.bmp": encode(photo(18, 33, 3), "BMP"),
    "ant/really a png.jpeg": encode(photo(19, 19, 4), "PNG"),
    "ant/without_suffix": encode(photo(16, 40, 5)),
    "été/x.tiff": encode(photo(31, 22, 6), "TIFF"),
}
CLUTTER = {
    "README": b"Some notes",
    "LICENSE.txt": b"",
    ".cache/a.jpg": b"",
    "__MACOSX/ant/._9.bmp": b"",
    "ant/._9.bmp": b"\0\5\26\7",
    "ant/Thumbs.db": b"\xd0\xcf",
    "ant/NOTES": b"BMW owners",
    "ant/.ipynb_checkpoints/9.bmp": b"",
}


@pytest.fixture
def source(tmp_path):
    return stoker.ImageFolder(write(tmp_path / "data", FILES | CLUTTER))


def test_samples_come_in_torchvisions_order_whatever_the_clutter(source):
    assert list(source.classes) == ["Zebra", "ant", "été"]
    assert {name: (f.shape, f.dtype) for name, f in source.fields.items()} == {
        "image": ((3, -1, -1), np.uint8),
        "label": ((), np.int64),
    }
    assert source.column("label").tolist() == [0, 0, 1, 1, 1, 1, 2]
    for number, (name, data) in enumerate(FILES.items()):
        assert source.name(number).endswith(name)
        np.testing.assert_array_equal(source[number]["image"], planar(opened(data)))


def test_a_flat_folder_has_no_labels(tmp_path):
    files = {"b.jpg": FILES["Zebra/b.JPG"], "a.bmp": FILES["ant/9.bmp"], "notes/x.txt": b""}
    source = stoker.open(write(tmp_path, files))
    assert isinstance(source, stoker.ImageFolder)
    assert list(source.fields) == ["image"] and not source.classes
    assert source[0]["image"].shape == (3, 18, 33)


def test_what_is_left_out_is_said(tmp_path):
    files = FILES | {"cover.jpg": b"", "ant/a.gif": b"", "bee/notes.txt": b""}
    with pytest.warns(StokerWarning) as caught:
        source = stoker.ImageFolder(write(tmp_path, files))
    text = " ".join(str(warning.message) for warning in caught)
    assert "cover.jpg" in text and "a.gif" in text and "bee" in text
    assert len(source) == len(FILES) and source[-1]["label"] == 3


def test_links_are_followed_but_not_in_circles(tmp_path):
    write(tmp_path / "elsewhere", {"a.jpg": FILES["Zebra/b.JPG"]})
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "cat").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "again").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "broken.jpg").symlink_to(tmp_path / "nowhere")
    os.mkfifo(tmp_path / "elsewhere" / "pipe.jpg")
    source = stoker.ImageFolder(tmp_path / "data")
    assert len(source) == 2
    with pytest.raises(stoker.DataError, match=r"broken\.jpg.*No such file"):
        source[1]


def test_a_folder_without_images_is_refused(tmp_path):
    with pytest.raises(stoker.DataError, match="holds no JPEG"):
        stoker.ImageFolder(write(tmp_path, CLUTTER))
    with pytest.raises(stoker.DataError, match=r"missing.*No such file"):
        stoker.ImageFolder(tmp_path / "missing")


def test_root_is_one_path_that_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(write(tmp_path, FILES)))
    assert len(stoker.ImageFolder("~")) == len(FILES)
    with pytest.raises(stoker.ConfigError, match="one folder"):
        stoker.ImageFolder([tmp_path])


def test_a_long_listing_shows_progress(tmp_path, monkeypatch, capsys):
    write(tmp_path, FILES)
    stoker.ImageFolder(tmp_path)
    assert not capsys.readouterr().err
    monkeypatch.setenv("FORCE_COLOR", "1")  # As on a terminal.
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(image_listing, "_ENTRIES_PER_REPORT", 2)
    stoker.ImageFolder(tmp_path)
    assert "11 files" in " ".join(capsys.readouterr().err.split())


def test_subsets_and_splits_keep_their_images(source):
    resize = [T.Resize((16, 16))]
    whole = epoch(source, resize)
    part = epoch(source.subset([6, 0, 0]), resize)
    np.testing.assert_array_equal(part["image"], whole["image"][[6, 0, 0]])
    for by in ("sample", "file"):
        first, second = source.split([0.6, 0.4], by=by)
        names = [x.name(i) for x in (first, second) for i in range(len(x))]
        assert len(second) and sorted(names) == sorted(map(source.name, range(len(source))))


def test_two_views_of_one_image_draw_independently(source):
    views = source.select({"a": "image", "b": "image"})
    crop = T.RandomResizedCrop(16)
    apart, together = epoch(views, {"a": crop, "b": crop}), epoch(views, {("a", "b"): crop})
    assert not np.array_equal(apart["a"], apart["b"])
    np.testing.assert_array_equal(together["a"], together["b"])


def test_moments_weigh_every_pixel_alike(source):
    pixels = np.concatenate([np.reshape(opened(data), (-1, 3)) for data in FILES.values()])
    mean, deviation = source.moments("image", keep_axis=0)
    np.testing.assert_allclose([mean, deviation], [pixels.mean(0), pixels.std(0)])


def test_a_column_needs_images_of_one_size(source):
    expected = [source[0]["image"]] * 2
    np.testing.assert_array_equal(source.subset([0, 0]).column("image"), expected)
    with pytest.raises(stoker.ConfigError, match=r"a\.png"):
        source.column("image")


@pytest.mark.parametrize(
    "change",
    [
        lambda source: source.patches(8),
        lambda source: source.select({"x": ["image", "image"]}),
    ],
)
def test_what_needs_stored_arrays_is_refused(source, change):
    with pytest.raises(stoker.ConfigError, match="image files"):
        change(source)


def test_a_checkpoint_follows_moved_files_but_not_others(source, tmp_path):
    def loader(source):
        return stoker.Loader(source, 2, shuffle=True, transform={"image": T.RandomResizedCrop(16)})

    with loader(source) as first:
        batches = iter(first)
        next(batches)
        state, expected = first.state_dict(), next(batches)["image"]
    moved = shutil.move(tmp_path / "data", tmp_path / "moved")
    with loader(pickle.loads(pickle.dumps(stoker.ImageFolder(moved)))) as second:
        second.load_state_dict(state)
        np.testing.assert_array_equal(next(iter(second))["image"], expected)
    write(moved, {"Zebra/b.JPG": encode(photo(20, 30, 9))})
    with (
        loader(stoker.ImageFolder(moved)) as third,
        pytest.raises(stoker.StokerError, match="data"),
    ):
        third.load_state_dict(state)


@pytest.mark.skipif(sys.platform != "linux", reason="inotify is Linux's")
def test_an_epoch_opens_a_jpeg_once_and_leaves_no_file_open(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (700, 700, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "large.jpg", quality=98)
    Image.fromarray(noise).save(tmp_path / "large.png")
    loader = stoker.Loader(stoker.ImageFolder(tmp_path), 2, transform={"image": T.Resize((8, 8))})
    list(loader)
    libc, opened, closed = ctypes.CDLL(None), 0x20, 0x10
    with os.fdopen(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as watch:
        libc.inotify_add_watch(watch.fileno(), bytes(tmp_path), opened | closed)
        list(loader)
        events = list(struct.iter_unpack("4xI8x16s", watch.read(1 << 16)))
    counts = collections.Counter((name.rstrip(b"\0").decode(), kind) for kind, name in events)
    assert counts["large.jpg", opened] == counts["large.jpg", closed] == 1
    assert counts["large.png", opened] == counts["large.png", closed] == 2  # Then for Pillow.
