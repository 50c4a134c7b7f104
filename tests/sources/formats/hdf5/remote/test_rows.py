"""Strings and ragged rows at URLs."""

import h5py
import numpy as np
import pytest

import stoker
from stoker import transforms as T
from stoker.sources.formats.hdf5.fallback import H5pyFallback
from stoker.sources.source import view_of
from tests.codecs.images.support import encode, photo
from tests.sources.formats.hdf5.remote.support import LATEST, assert_like_local, remote, sent
from tests.sources.formats.hdf5.support import assert_same, epoch, flip, write
from tests.sources.formats.hdf5.test_rows import by_h5py, ragged, write_ragged


def row_sizes(source):
    return view_of(source).table.columns[0].parts[0].row_sizes.tolist()


@pytest.mark.filterwarnings("ignore:chunks are missing")
@pytest.mark.parametrize(
    ("file_options", "storage"),
    [({}, {}), (LATEST, {"compression": "gzip"}), ({"userblock_size": 1024}, {"chunks": (7,)})],
    ids=str,
)
def test_rows_written_in_any_order_and_rewritten(http_server, tmp_path, file_options, storage):
    random, path = np.random.default_rng(0), tmp_path / "a.h5"
    rows = ragged(random.choice([0, 1, 3, 50, 700, 9000, 32_700, 70_000], 120), "i2")
    with h5py.File(path, "w", **file_options) as file:
        dataset = file.create_dataset("x", (130,), h5py.vlen_dtype("i2"), **storage)
        for number in random.integers(0, 120, 200):
            dataset[number] = rows[random.integers(120)]
    expected = by_h5py(path)
    source = assert_like_local(http_server, path, expected={"x": expected})
    assert row_sizes(source) == row_sizes(stoker.HDF5(path)) == [x.nbytes for x in expected]


def test_tables_of_strings_in_local_and_remote_files(http_server, tmp_path):
    text = np.array([f"é{k}" * (k % 5) for k in range(60)], object).reshape(5, 4, 3)
    path = write(tmp_path / "a.h5", {"x": text}, chunks=(2, 3, 2))
    assert_like_local(http_server, path, sample_axis=1, expected={"x": text.swapaxes(0, 1)})
    mixed = stoker.HDF5([path, http_server.url(path)])
    assert_same(mixed.column("x"), np.concatenate([text, text]))


@pytest.mark.filterwarnings("ignore:.*poorly mixed")
@pytest.mark.parametrize(
    ("kind", "memory"),
    [(h5py.string_dtype(), "1GB"), (h5py.string_dtype(), "3MB"), ("S400", "1GB")],
)
def test_short_rows_share_their_requests(http_server, tmp_path, kind, memory):
    text = np.array([f"{k:400}" for k in range(12_000)], object)
    path = write(tmp_path / "a.h5", {"x": text.astype(kind)})
    source = remote(http_server, path)
    with stoker.Loader(source, 200, shuffle=True, ids=True, memory=memory) as loader:
        found = epoch(loader)
    assert_same(found["x"], text[found["_id"]])
    assert len(http_server.requests) < 150
    assert kind == "S400" or sent(http_server) < 1.5 * path.stat().st_size


def test_jpeg_rows_are_decoded_without_h5py(http_server, tmp_path, monkeypatch):
    monkeypatch.setattr(H5pyFallback, "read", lambda *_: pytest.fail("h5py read values"))
    rows = [np.frombuffer(encode(photo(45 + k, 70)), np.uint8) for k in range(20)]
    path, batches = write_ragged(tmp_path / "a.h5", rows), []
    for source in (stoker.HDF5(path), remote(http_server, path)):
        with stoker.Loader(source, 8, transform={"x": [T.Decode(), T.Resize((32, 32))]}) as loader:
            batches.append(epoch(loader)["x"])
    assert_same(*batches)


def test_a_damaged_heap_spoils_only_its_own_rows(http_server, tmp_path):
    rows = ragged([70_000] * 3, "u1")
    path = write_ragged(tmp_path / "a.h5", rows)
    flip(path, path.read_bytes().rindex(b"GCOL"))
    source = remote(http_server, path)
    assert_same(source[1]["x"], rows[1])
    with pytest.raises(stoker.DataError, match=r"row 2.*damaged"):
        source[2]
