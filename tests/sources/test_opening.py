"""`stoker.open` on Zarr stores, and on every format at a URL."""

import shutil
import traceback
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from PIL import Image

import stoker
from tests.servers.http_server import HttpServer

X = np.arange(24, dtype="u1").reshape(8, 3)
TWICE = np.concatenate([X, X + 100])
PICTURES = np.random.default_rng(0).integers(256, size=(4, 3, 32, 32), dtype="u1")
# What each path opens as, and the values of its first field.
EVERYWHERE = {
    "a.zarr": (stoker.Zarr, X),
    "v2": (stoker.Zarr, X),
    "v2.zip": (stoker.Zarr, X),
    "zip-download": (stoker.Zarr, X),
    "a.zarr/meta": (stoker.Zarr, X + 1),  # Also the name of a pickled file of CIFAR.
    "h5/0.h5": (stoker.HDF5, X),
    "bare-h5/0": (stoker.HDF5, X),
    "user-block": (stoker.HDF5, X),
    "list.txt": (stoker.HDF5, TWICE),
    "x.npy": (stoker.Arrays, X),
    "npy-download": (stoker.Arrays, X),
    "cifar": (stoker.Cifar, PICTURES),
    "cifar/data_batch_1.bin": (stoker.Cifar, PICTURES),
    "mnist": (stoker.Mnist, PICTURES[:, :1]),
    "mnist/raw/train-images-idx3-ubyte": (stoker.Mnist, PICTURES[:, :1]),
}
WITH_LISTINGS = {
    "stores": (stoker.Zarr, TWICE),
    "stores/*.zarr": (stoker.Zarr, TWICE),
    "stores/*": (stoker.Zarr, TWICE),
    "bare-stores": (stoker.Zarr, TWICE),
    "bare-stores/?": (stoker.Zarr, TWICE),
    "zips": (stoker.Zarr, TWICE),
    "zips/*.zip": (stoker.Zarr, TWICE),
    "h5": (stoker.HDF5, TWICE),
    "h5/*.h5": (stoker.HDF5, TWICE),
    "bare-h5": (stoker.HDF5, TWICE),
    "bare-h5/*": (stoker.HDF5, TWICE),
    "images": (stoker.ImageFolder, PICTURES),
}


def write_store(path, values=X, **options):
    zarr.open_group(path, mode="w", **options).create_array("x", data=values, chunks=(4, 3))
    with warnings.catch_warnings(action="ignore"):
        zarr.consolidate_metadata(path)  # Plain HTTP has no listings.
    return path


def zipped(folder):
    return Path(shutil.make_archive(folder, "zip", folder))


def write_hdf5(path, values=X, **options):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w", **options) as file:
        file["x"] = values
    return path


def write_image(path, values=PICTURES[0]):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(values.transpose(1, 2, 0)).save(path)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("formats")
    write_store(write_store(root / "a.zarr") / "meta", X + 1)
    shutil.copy(zipped(write_store(root / "v2", zarr_format=2)), root / "zip-download")
    for name in ("zips", "cifar", "mnist/raw"):
        (root / name).mkdir(parents=True)
    for number, values in enumerate(np.split(TWICE, 2)):
        write_store(root / f"stores/{number}.zarr", values)
        zipped(write_store(root / f"bare-stores/{number}", values)).rename(
            root / f"zips/{number}.zip"
        )
        write_hdf5(root / f"h5/{number}.h5", values)
        write_hdf5(root / f"bare-h5/{number}", values)
    write_image(root / "h5/plot.png")
    with write_hdf5(root / "user-block", userblock_size=512).open("r+b") as file:
        file.write(b"<?xml")
    (root / "list.txt").write_text("h5/0.h5\nh5/1.h5\n")
    np.save(root / "x.npy", X)
    shutil.copy(root / "x.npy", root / "npy-download")
    records = np.column_stack([np.arange(4, dtype="u1"), PICTURES.reshape(4, -1)])
    records.tofile(root / "cifar/data_batch_1.bin")
    for name, values in (("images-idx3", PICTURES[:, 0]), ("labels-idx1", records[:, 0])):
        header = np.array([0x800 + values.ndim, *values.shape], ">u4").tobytes()
        (root / f"mnist/raw/train-{name}-ubyte").write_bytes(header + values.tobytes())
    for number, values in enumerate(PICTURES):
        write_image(root / f"images/{number // 2}/deep/{number}.png", values)
    return root


@pytest.fixture
def server(root):
    with HttpServer(root) as server:
        yield server


def opened(server, path, **options):
    return stoker.open(path, storage_options=server.storage_options, **options)


def assert_opens_as(source, kind, values):
    assert type(source) is kind
    name = next(iter(source.fields))
    np.testing.assert_array_equal([source[i][name] for i in range(len(source))], values)


@pytest.mark.parametrize("name", EVERYWHERE | WITH_LISTINGS)
def test_each_format_in_each_place(root, server, name):
    places = [server.s3_url(name), *[server.url(name)] * (name in EVERYWHERE)]
    for place in places + [root / name] * (name != "npy-download"):
        assert_opens_as(opened(server, place), *(EVERYWHERE | WITH_LISTINGS)[name])


@pytest.mark.parametrize(
    ("pattern", "kind"),
    [("bare-stores/{}", stoker.Zarr), ("zips/{}.zip", stoker.Zarr), ("bare-h5/{}", stoker.HDF5)],
)
def test_lists_go_by_their_first_entry(root, server, pattern, kind):
    for place in (root.joinpath, server.url, server.s3_url):
        paths = (place(pattern.format(number)) for number in (0, 1))
        assert_opens_as(opened(server, paths, fields="x"), kind, TWICE)


@pytest.mark.parametrize(
    ("name", "extra"),
    [("a.zarr", 0), ("h5/0.h5", 0), ("h5/*.h5", 0), ("v2", 1), ("h5", 0), ("cifar", 1)],
)
def test_recognising_takes_one_round_trip_at_most(server, name, extra):
    kind, url = (EVERYWHERE | WITH_LISTINGS)[name][0], server.s3_url(name)
    counts = []
    for make in (kind, stoker.open):
        with server.round_trips() as trips:
            make(url, storage_options=server.storage_options)
        counts.append(trips.count)
    assert counts[1] <= counts[0] + extra


@pytest.mark.parametrize("name", ["v2", "x.npy", "bare-h5/0", "images"])
def test_the_cache_is_passed_on(server, tmp_path, name):
    sent = []
    for _ in range(2):
        server.clear()
        source = opened(server, server.s3_url(name), cache=tmp_path, cache_size="10MB")
        assert_opens_as(source, *(EVERYWHERE | WITH_LISTINGS)[name])
        sent.append(sum(x.sent for x in server.requests if x.status in (200, 206)))
    assert sent[1] < sent[0]


@pytest.mark.parametrize("name", ["v2", "bare-h5/0", "zips/0.zip", "cifar", "a.zarr"])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"status": 403, "code": "SignatureDoesNotMatch"}, "signature does not match"),
        ({"status": 503}, "answers 503"),
        (None, "connection is refused"),
    ],
    ids=["wrong secret", "busy", "down"],
)
def test_a_refusal_comes_as_itself(server, name, fault, cause):
    server.misbehave(**fault) if fault else server.stop()
    for url in (server.s3_url(name), server.url(name) + "?token=hush"):
        with pytest.raises(stoker.DataError, match=cause) as raised:
            opened(server, url)
        assert "hush" not in "".join(traceback.format_exception(raised.value, limit=0))


def test_a_bucket_that_allows_no_listing(server):
    server.misbehave(method="LIST", status=403, code="AccessDenied")
    assert_opens_as(opened(server, server.s3_url("v2"), fields="x"), stoker.Zarr, X)
    assert_opens_as(opened(server, server.s3_url("bare-h5/0")), stoker.HDF5, X)
    with pytest.raises(stoker.DataError, match="403"):
        opened(server, server.s3_url("images"))


def test_a_link_that_is_good_for_one_file(server):
    server.misbehave("bare-h5/0", token="hush")
    server.misbehave(status=400)
    url = server.url("bare-h5/0") + "?token=hush"
    assert_opens_as(opened(server, url), stoker.HDF5, X)
    for path in (url, [url]):
        with pytest.raises(stoker.ConfigError, match=r"bare-h5/0 opens as HDF5.*not split"):
            opened(server, path, split="test")


def test_what_is_not_there(server):
    with pytest.raises(stoker.DataError, match=r"absent does not exist$"):
        opened(server, server.s3_url("absent"))
    with pytest.raises(stoker.DataError, match="no file matches"):
        opened(server, server.s3_url("absent*"))
    with pytest.raises(stoker.DataError, match="plain HTTP cannot list"):
        opened(server, server.url("images"))
    with pytest.raises(stoker.ConfigError, match=r"a\.npz is an archive"):
        opened(server, server.url("a.npz") + "?token=hush")


def test_folders_of_a_real_web_server(root, nginx, tmp_path):
    """It redirects a request for a folder, and then forbids it or sends its page."""
    for name in ("v2", "cifar"):
        shutil.copytree(root / name, tmp_path / name)
    for _ in range(2):
        assert_opens_as(stoker.open(nginx.url("v2"), fields="x"), stoker.Zarr, X)
        assert_opens_as(stoker.open(nginx.url("cifar")), stoker.Cifar, PICTURES)
        for name in ("v2", "cifar"):
            (tmp_path / name / "index.html").write_text("<html>")


def test_zarr_takes_no_path_from_another_format(tmp_path):
    assert type(stoker.open(write_hdf5(tmp_path / "file.zarr"))) is stoker.HDF5
    (tmp_path / "list.zarr").write_text("file.zarr")
    assert type(stoker.open(tmp_path / "list.zarr")) is stoker.HDF5
    mixed = tmp_path / "mixed"
    write_store(mixed / "a.zarr"), write_hdf5(mixed / "z.h5", X + 1)
    for number in range(1000):  # More than are tried at first.
        (mixed / f"{number}.zarr").mkdir()
    for path in (mixed, [mixed], mixed / "*"):
        assert_opens_as(stoker.open(path), stoker.HDF5, X + 1)


def test_a_store_with_a_picture_in_it(tmp_path):
    write_image(write_store(tmp_path / "a.zarr") / "thumbnail.png")
    with pytest.warns(stoker.StokerWarning, match=r"opens as its images.*stoker\.Zarr"):
        assert_opens_as(stoker.open(tmp_path / "a.zarr"), stoker.ImageFolder, PICTURES[:1])
    assert_opens_as(stoker.open(tmp_path / "a.zarr", fields="x"), stoker.Zarr, X)


def test_hdf5_points_to_zarr(root, server):
    names = ("a.zarr", "v2", "v2.zip", "a.zarr/zarr.json", "stores", "stores/*", "bare-stores")
    stores = [root / x for x in names]
    for path in (*stores, root / "v2/x", *map(server.s3_url, stores)):
        with pytest.raises(stoker.DataError, match=r"with stoker\.Zarr"):
            stoker.HDF5(path, storage_options=server.storage_options)
