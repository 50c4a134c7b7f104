"""A file that changes after opening is noticed on every route, and a passing failure passes."""

import contextlib
import itertools
import os
import resource
import shutil
import time
import warnings

import h5py
import numpy as np
import pytest
from PIL import Image

import stoker
from stoker.io import open_files
from tests.sources.formats.hdf5.support import routes_of

pytestmark = pytest.mark.filterwarnings("ignore:(only .* row groups|.*poorly mixed)")

ROWS, WIDTH = 600, 64
GZIP = {"chunks": (4, WIDTH), "compression": "gzip", "compression_opts": 0}
# How the rows are stored, the source's options, the loader's memory, and the route that follows.
ROUTES = {
    "kept": (GZIP, {}, "2GB", "KEPT"),
    "streamed": (GZIP, {}, "100kB", "STREAMED"),
    "mapped": ({}, {}, "100kB", "MAPPED"),
    "direct": ({}, {"mmap": False}, "100kB", "DIRECT"),
    "h5py": ({"chunks": (4, WIDTH), "scaleoffset": 31}, {}, "2GB", "KEPT"),
    "ragged": (None, {}, "2GB", None),
    "ragged, not kept": (None, {}, "100kB", None),
}


def write(path, first, storage):
    """Rows that count from `first`. Only what lies beyond the first page depends on it."""
    values = np.arange(first, first + ROWS, dtype="i4").repeat(WIDTH).reshape(ROWS, WIDTH)
    values[:20] = -1
    with h5py.File(path, "w") as file:
        if storage is None:
            file.create_dataset("x", (ROWS,), h5py.vlen_dtype("i4"))[:] = values
        else:
            file.create_dataset("x", data=values, **storage)
    return path


class Files:
    """Two files that continue each other, read by one route."""

    def __init__(self, folder, route):
        self.storage, options, self.memory, self.route = ROUTES[route]
        self.paths = [write(folder / f"{k}.h5", k * ROWS, self.storage) for k in range(2)]
        self.source = stoker.HDF5(self.paths, **options)
        self.original = self.paths[0].read_bytes()

    def loader(self, **options):
        options = {"memory": self.memory, "shuffle": True, "ids": True, "prefetch": 1} | options
        return stoker.Loader(self.source, 20, **options)

    def rewrite(self, how="in place"):
        other = write(self.paths[0].with_name("new"), 50_000, self.storage)
        assert other.stat().st_size == len(self.original)
        assert other.read_bytes()[:4096] == self.original[:4096]
        self.put(other.read_bytes(), how)

    def put(self, content, how="in place"):
        path, before = self.paths[0], self.paths[0].stat()
        if how == "replaced":
            path.with_name("new").write_bytes(content)
            path.with_name("new").replace(path)
        else:
            with path.open("r+b") as stream:
                stream.write(content)
        if how == "with its old time":
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture(params=ROUTES)
def files(request, tmp_path):
    return Files(tmp_path, request.param)


@pytest.fixture
def no_held_files(monkeypatch):
    monkeypatch.setattr(open_files, "_MOST_DESCRIPTORS", 0)


def delivered(batches):
    """The sorted ids of the valid samples, whose values must be those of the original files."""
    found = []
    for batch in batches:
        batch = {name: x.get() if hasattr(x, "get") else x for name, x in batch.items()}
        valid = batch.get("_valid", np.ones(len(batch["_id"]), bool))
        for sample, row in zip(batch["_id"][valid], batch["x"][valid], strict=True):
            assert set(row) == {sample if sample % ROWS >= 20 else -1}
            found.append(int(sample))
    return sorted(found)


ALL, SECOND = list(range(2 * ROWS)), list(range(ROWS, 2 * ROWS))


@pytest.mark.parametrize("how", ["in place", "replaced", "with its old time"])
def test_a_rewrite_between_epochs_is_raised_or_masked_until_it_is_undone(files, how, caplog):
    raising, masking = files.loader(), files.loader(on_error="mask")
    assert delivered(raising) == delivered(masking) == ALL
    assert not files.route or routes_of(raising) == {files.route}
    files.rewrite(how)
    with pytest.raises(stoker.DataError, match=r"0\.h5 was rewritten"):
        next(iter(raising))
    assert delivered(masking) == SECOND
    assert sum("rewritten" in message for message in caplog.messages) == ROWS
    for read in (lambda x: x[30], lambda x: x.column("x"), lambda x: x.moments("x"))[
        : 2 if files.storage is None else 3
    ]:
        with pytest.raises(stoker.DataError, match=r"0\.h5.*rewritten"):
            read(files.source)
    assert files.source[ROWS + 30]["x"][0] == ROWS + 30

    files.put(files.original, how)
    with warnings.catch_warnings(action="ignore"):
        assert delivered(raising) == delivered(masking) == ALL


@pytest.mark.parametrize("held", [True, False])
@pytest.mark.parametrize("age", [0, 0.03], ids=["young", "settled"])
def test_a_rewrite_amid_an_epoch_gives_no_wrong_row(tmp_path, files, held, age, request):
    if not held:
        request.getfixturevalue("no_held_files")
    time.sleep(age)
    batches = iter(files.loader(on_error="mask", shuffle=False, memory=files.memory))
    first = delivered([next(batches)])
    # One write call changes the file's time before any of its bytes, but not all bytes at once.
    time.sleep(0.02)
    files.rewrite()
    found = first + delivered(batches)
    assert found[-ROWS:] == SECOND
    assert files.route == "KEPT" or not files.route or len(found) < 2 * ROWS


@pytest.mark.parametrize("on_error", ["raise", "mask"])
def test_an_endless_loop_notices_a_rewrite_of_what_it_keeps(tmp_path, on_error):
    files = Files(tmp_path, "kept")
    batches = iter(files.loader(loop=True, on_error=on_error))
    assert delivered(itertools.islice(batches, 60)) == ALL
    files.rewrite("replaced")
    if on_error == "raise":
        with pytest.raises(stoker.DataError, match="rewritten"):
            all(batches)
    else:
        all(batch["_valid"].all() for batch in batches)
        assert set(delivered(itertools.islice(batches, 120))) == set(SECOND)


def test_resident_data_notices_a_rewrite(tmp_path, compute_device):
    files = Files(tmp_path, "kept")
    loader = files.loader(on_error="mask", device=compute_device, device_memory="1GB")
    assert delivered(loader) == ALL
    files.rewrite()
    assert delivered(loader) == SECOND


@pytest.mark.parametrize("reader", ["loader", "index", "column"])
@pytest.mark.parametrize("how", ["touched", "copied"])
def test_a_touched_or_copied_file_is_read_with_one_warning(files, how, reader):
    if how == "touched":
        os.utime(files.paths[0], (0, 0))
    else:
        shutil.copy(files.paths[0], files.paths[0].with_name("copy")).replace(files.paths[0])
    with pytest.warns(stoker.StokerWarning, match=r"0\.h5 was touched, copied or") as caught:
        for _ in range(2):
            if reader == "loader":
                assert delivered(files.loader(shuffle=False)) == ALL
            elif reader == "index":
                assert files.source[30]["x"][0] == 30
            else:
                assert files.source.column("x")[30][0] == 30
    assert len(caught) == 1


def test_new_permissions_and_links_are_no_change(files):
    files.paths[0].chmod(0o400)
    os.link(files.paths[0], files.paths[0].with_name("link"))
    assert delivered(files.loader()) == ALL


@pytest.mark.parametrize("size", [1, 3967, 3968, 3969, 3970, 5000, 8064])
def test_a_small_file_is_compared_whole(tmp_path, size):
    path, values = tmp_path / "x.npy", np.zeros(size, np.uint8)
    np.save(path, values)
    source = stoker.Arrays({"x": path})
    for place in np.random.default_rng(size).integers(size, size=8):
        np.save(path, values)
        assert source[0]["x"] == 0
        np.save(path, (np.arange(size) == place).astype(np.uint8))
        with pytest.raises(stoker.DataError, match="rewritten"):
            source[0]


@contextlib.contextmanager
def no_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.usefixtures("no_held_files")
@pytest.mark.parametrize("on_error", ["raise", "mask"])
@pytest.mark.parametrize("when", ["on opening", "amid an epoch"])
def test_a_shortage_of_descriptors_is_named_and_passes(files, on_error, when, caplog):
    assert delivered(files.loader()) == ALL  # Compiling needs files too.
    loader = files.loader(on_error=on_error, shuffle=files.route == "STREAMED")
    batches = iter(loader)
    if when == "amid an epoch":
        next(batches)
    with no_descriptors():
        try:
            delivered(batches)
            messages = caplog.messages
        except stoker.DataError as error:
            messages = [str(error)]
    assert messages
    assert all("Too many open files" in message for message in messages)
    assert delivered(loader) == ALL


@pytest.mark.usefixtures("no_held_files")
def test_an_endless_loop_tries_again_in_its_next_epoch(files):
    delivered(files.loader())
    batches = iter(files.loader(on_error="mask", loop=True, shuffle=False))
    next(batches)
    with no_descriptors():
        assert len(delivered(itertools.islice(batches, 59))) < 2 * ROWS - 20
    delivered(itertools.islice(batches, 60))
    assert delivered(itertools.islice(batches, 60)) == ALL


def test_a_file_that_comes_back_is_read_again(files):
    away = files.paths[0].rename(files.paths[0].with_name("away"))
    loader = files.loader(on_error="mask")
    assert delivered(loader) == SECOND
    away.rename(files.paths[0])
    assert delivered(loader) == ALL


def test_a_mapping_that_failed_is_made_again(tmp_path):
    files = Files(tmp_path, "mapped")
    loader = files.loader(on_error="mask")
    batches = iter(loader)
    next(batches)
    os.truncate(files.paths[0], 0)
    assert len(delivered(batches)) < 2 * ROWS - 20
    files.put(files.original)
    with warnings.catch_warnings(action="ignore"):
        assert delivered(loader) == ALL


def test_an_image_that_comes_back_is_read_again(tmp_path, caplog):
    (tmp_path / "a").mkdir()
    for k in range(4):
        Image.new("RGB", (4, 4), (k, k, k)).save(tmp_path / "a" / f"{k}.png")
    transform = {"image": [stoker.transforms.Resize((4, 4))]}
    loader = stoker.Loader(stoker.ImageFolder(tmp_path), 4, transform=transform, on_error="mask")
    away = (tmp_path / "a" / "2.png").rename(tmp_path / "away")
    assert next(iter(loader))["_valid"].tolist() == [True, True, False, True]
    assert "No such file" in caplog.text
    away.rename(tmp_path / "a" / "2.png")
    assert next(iter(loader))["image"][:, 0, 0, 0].tolist() == [0, 1, 2, 3]


class Flaky(stoker.Source):
    def __init__(self):
        self.fields, self.failing = {"x": stoker.Field((2,), "i4")}, {3, 8}

    def __len__(self):
        return 12

    def read(self, ids, out):
        if self.failing.intersection(ids.tolist()):
            raise OSError("timed out")
        out["x"][:] = ids[:, None] + 1


@pytest.mark.parametrize("options", [{}, {"on_error": "mask"}, {"on_error": "mask", "loop": True}])
def test_resident_data_tries_failed_samples_again(compute_device, options):
    flaky, order = Flaky(), np.arange(12)[::-1]
    options = {"device": compute_device, "device_memory": "1GB", **options}
    loader = stoker.Loader(flaky.subset(order), 12, **options)
    batches = iter(loader)
    if "on_error" in options:
        assert next(batches)["_valid"].get().sum() == 10
    else:
        with pytest.raises(stoker.DataError, match="timed out"):
            next(batches)
    flaky.failing = set()
    batch = next(itertools.islice(batches, 8, None) if "loop" in options else iter(loader))
    assert batch["x"].get()[:, 0].tolist() == (order + 1).tolist()


def test_kept_rows_are_read_again_after_an_edit_between_the_excerpts(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["before"] = np.ones((1000, 1000), "u1")
        file.create_dataset("y", data=np.zeros(1000, "i8"), chunks=1000)
        file["after"] = np.ones((1000, 700), "u1")
    loader = stoker.Loader(stoker.HDF5(tmp_path / "a.h5", "y"), 500)
    assert [batch["y"].sum() for batch in loader] == [0, 0]
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        file["y"][:] = 1
    with pytest.warns(stoker.StokerWarning, match="was touched, copied or"):
        assert [batch["y"].sum() for batch in loader] == [500, 500]
