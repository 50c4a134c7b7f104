"""Loaders meet in the same way within one process, so most of sharing is tested there."""

import gc
import os
import resource
import shutil

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import stoker
from stoker.io.sharing.ledger import Sharing
from stoker.sources.model.ranges import Ranges
from stoker.sources.reading.immediate import try_reading
from stoker.sources.reading.reader import ReadPlan, open_reader
from stoker.sources.reading.structs import DONE, FREE
from stoker.sources.source import view_of
from tests.loader.sharing.support import (
    CHUNK_ROWS,
    IDS,
    KINDS,
    ROWS,
    epoch,
    kept_buffer,
    rank_of,
    segments_of,
    write,
)
from tests.loader.support import WIDTH, flat, rows_of

pytestmark = pytest.mark.filterwarnings("ignore:Numcodecs codecs")


def whole(source, **options):
    """A rank that sees every row, in order."""
    return rank_of(source, 0, 1, shuffle=False, **options)


def values_of(loader, name="x"):
    return np.concatenate([batch[name] for batch in loader])


@pytest.fixture(autouse=True)
def two_ranks_here(monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")


@pytest.mark.parametrize("kind", KINDS)
def test_a_rank_takes_what_another_has_filled_in_its_own_order(tmp_path, monkeypatch, kind):
    path = write(tmp_path, kind)
    first, second = whole(path), rank_of(path, 1)
    assert epoch(first) == IDS.tolist()
    order, stats = epoch(second), second.stats()
    assert stats.decoded_chunks == 0
    assert stats.shared_bytes >= rows_of(IDS).nbytes
    assert "memory that ranks share" in str(stats)
    # What the first one writes there, the second one reads: it has no copy, and reads no file.
    kept_buffer(first).memory[:] = 0
    third = whole(path)
    assert not values_of(third).any()

    monkeypatch.setenv("STOKER_SHARE_MEMORY", "0")
    alone = rank_of(path, 1)
    assert epoch(alone) == order
    assert alone.state_dict() == second.state_dict()
    assert alone.stats().shared_bytes == 0


@pytest.mark.parametrize(
    ("here", "world_size", "shares"),
    [(None, 1, False), (None, 2, True), ("1", 2, False), ("2", 1, True)],
)
def test_only_a_process_that_may_have_neighbours_shares(
    tmp_path, monkeypatch, here, world_size, shares
):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", here or "")
    loader = rank_of(write(tmp_path, "gzip"), 0, world_size)
    epoch(loader)
    assert bool(loader.stats().shared_bytes) == shares


@pytest.mark.parametrize("kind", KINDS)
def test_slices_of_one_size_are_told_apart(tmp_path, kind):
    source = stoker.open(write(tmp_path, kind))
    picks = [np.s_[:4], np.s_[4:8], np.s_[:8:2], np.s_[3::-1], [0, 9, 2, 30], [0, 9, 30, 2]]
    loaders = [whole(source.slice({"x": pick})) for pick in picks]
    for loader, pick in zip(loaders, picks, strict=True):
        np.testing.assert_array_equal(values_of(loader), rows_of(IDS)[:, pick])
        assert loader.stats().shared_bytes


@pytest.mark.parametrize("storage", [{}, {"compression": 1}, {"scaleoffset": 0}])
def test_datasets_axes_and_files_that_look_alike_are_told_apart(tmp_path, storage):
    a, b = np.random.default_rng(0).integers(99, size=(2, 40, 40), dtype="i4")
    for name, (x, z) in {"one": (a, b), "two": (b, a)}.items():
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset("x", data=x, **storage)
            file.create_dataset("z", data=z, **storage)
    one, two = tmp_path / "one", tmp_path / "two"
    cases = [
        (whole(stoker.HDF5(one, {"x": "x"})), a),
        (whole(stoker.HDF5(one, {"x": "z"})), b),
        (whole(stoker.HDF5(one, {"x": "x"}, sample_axis=1)), a.T),
        (whole(stoker.HDF5(two, {"x": "x"})), b),
        (whole(stoker.HDF5([one, two], {"x": "x"})), np.concatenate([a, b])),
        (whole(stoker.HDF5([two, one], {"x": "x"})), np.concatenate([b, a])),
    ]
    for loader, expected in cases:
        np.testing.assert_array_equal(values_of(loader), expected)


def test_splits_share_a_file_that_fits_but_not_their_own_rows(tmp_path):
    source = stoker.open(write(tmp_path, "gzip"))
    halves = IDS[: ROWS // 2], IDS[ROWS // 2 :]
    everything, half = whole(source), whole(source.subset(halves[0]))
    assert (len(epoch(everything)), epoch(half)) == (ROWS, halves[0].tolist())
    assert half.stats().decoded_chunks == 0

    loaders = [whole(source.subset(ids), memory="180kB") for ids in halves]
    for loader, ids in zip(loaders, halves, strict=True):
        assert epoch(loader) == ids.tolist()
        assert len(kept_buffer(loader).memory) == rows_of(ids).nbytes
        assert loader.stats().decoded_chunks == len(ids) // CHUNK_ROWS


def test_patches_load_only_their_chunks_and_leave_the_rest_to_others(tmp_path):
    path = write(tmp_path, "narrow chunks")
    patches = rank_of(stoker.open(path).subset(IDS[::100]).patches((5,)))
    for batch in patches:
        expected = batch["y"][:, None] * WIDTH + batch["_origin"] + np.arange(5)
        np.testing.assert_array_equal(batch["x"], expected)
    rest = whole(path)
    assert epoch(rest) == IDS.tolist()
    counts = patches.stats().decoded_chunks, rest.stats().decoded_chunks
    assert counts[0] > 0
    assert sum(counts) == 13 * 10


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_that_is_written_again_is_not_taken_for_the_old_one(tmp_path, kind):
    path = write(tmp_path, kind)
    old = whole(path)
    epoch(old)
    write(tmp_path, kind, rows_of(IDS)[::-1].copy())
    np.testing.assert_array_equal(values_of(whole(path)), rows_of(IDS)[::-1])


def test_a_change_that_keeps_size_time_and_excerpts_is_not_missed(tmp_path):
    path = write(tmp_path, "contiguous")
    old, before = whole(path), path.stat()
    epoch(old)
    with path.open("r+b") as stream:
        stream.seek(path.read_bytes().index(rows_of([100]).tobytes()))
        stream.write(bytes(4))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert values_of(whole(path))[100, 0] == 0


@pytest.mark.parametrize("kind", ["contiguous", "gzip", "h5py", "parquet"])
def test_a_rank_that_comes_late_writes_nothing_wrong_over_the_others_rows(tmp_path, kind):
    """As one would that was stopped with its claims, and goes on after others have taken over."""
    path = write(tmp_path, kind)
    view = view_of(stoker.open(path).select(["x"]))
    plan = ReadPlan({view.columns[0].name: Ranges(IDS[:1], IDS[-1:] + 1)}, sharing=Sharing())
    early, late = open_reader(view, plan), open_reader(view, plan)
    assert not try_reading(early, IDS)[2]
    buffer = early._columns[0].buffer
    buffer.load_claims[:] = buffer.region_claims[:] = FREE

    if kind == "gzip":  # Damage that only the end of decoding shows.
        with h5py.File(path) as file:
            chunk = file["x"].id.get_chunk_info(3)
        changed, before = bytearray(path.read_bytes()), path.stat()
        changed[chunk.byte_offset + chunk.size // 2] ^= 1
        path.write_bytes(changed)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    else:
        write(tmp_path, kind, rows_of(IDS)[::-1].copy())
    assert try_reading(late, IDS)[2]
    np.testing.assert_array_equal(buffer.memory.view("i4"), rows_of(IDS).ravel())


def test_each_rank_meets_a_damaged_chunk_for_itself(tmp_path):
    path = write(tmp_path, "gzip")
    with h5py.File(path, "r+") as file:
        file["x"].id.write_direct_chunk((CHUNK_ROWS, 0), b"no gzip")
    masking, raising = whole(path, on_error="mask"), whole(path)
    for loader in (masking, whole(path, on_error="mask")):
        valid = values_of(loader, "_valid")
        assert np.flatnonzero(~valid).tolist() == list(range(CHUNK_ROWS, 2 * CHUNK_ROWS))
    with pytest.raises(stoker.DataError, match="is damaged"):
        epoch(raising)
    assert (kept_buffer(masking).load_claims != DONE).sum() == 1


def test_each_rank_meets_a_null_for_itself(tmp_path):
    table = pa.table({"x": [None if k == 7 else k for k in range(100)]})
    pq.write_table(table, path := tmp_path / "nulls.parquet", row_group_size=20)
    loaders = [whole(path, on_error="mask") for _ in range(2)]
    for loader in loaders:
        assert np.flatnonzero(~values_of(loader, "_valid")).tolist() == [7]
    assert [x.stats().decoded_chunks for x in loaders] == [5, 1]


def test_npy_files_are_kept_once(tmp_path):
    np.save(tmp_path / "x.npy", rows_of(IDS))
    first, second = whole(tmp_path / "x.npy"), whole(tmp_path / "x.npy")
    for loader in (first, second):
        np.testing.assert_array_equal(values_of(loader), rows_of(IDS))
    kept_buffer(first, *first.source.fields).memory[:] = 0
    assert not values_of(second).any()


@pytest.mark.parametrize("kind", ["gzip", "contiguous", "parquet"])
def test_remote_rows_that_another_rank_has_are_not_fetched(tmp_path, http_server, kind):
    url = http_server.url(write(tmp_path, kind))
    first, second = (whole(stoker.open(url)) for _ in range(2))
    assert epoch(first) == epoch(second) == IDS.tolist()
    assert first.stats().requests > 0
    assert second.stats().requests == second.stats().decoded_chunks == 0

    write(tmp_path, kind, rows_of(IDS)[::-1].copy())
    np.testing.assert_array_equal(values_of(whole(stoker.open(url))), rows_of(IDS)[::-1])


def test_a_replaced_remote_file_is_masked_although_another_rank_keeps_it(tmp_path, http_server):
    source = stoker.open(http_server.url(write(tmp_path, "gzip")))
    idle, masking = whole(source), whole(source, on_error="mask")
    assert epoch(idle) == epoch(masking)
    write(tmp_path, "gzip", rows_of(IDS)[::-1].copy())
    assert not values_of(masking, "_valid").any()


def test_remote_chunks_of_unknown_versions_are_not_shared(tmp_path, http_server):
    url = http_server.url(write(tmp_path, "zarr"))
    loaders = [whole(stoker.Zarr(url, ["x", "y"])) for _ in range(2)]
    for loader in loaders:
        assert epoch(loader) == IDS.tolist()
        assert loader.stats().decoded_chunks >= ROWS // CHUNK_ROWS
        assert "'x' is not shared with other ranks, because nothing tells" in str(loader.stats())


def test_ragged_rows_are_kept_once_and_told_apart(tmp_path):
    rows = {name: [np.arange(k % 5) + k + ord(name) for k in range(100)] for name in "xz"}
    with h5py.File(path := tmp_path / "ragged.h5", "w") as file:
        for name, values in rows.items():
            file.create_dataset(name, (100,), h5py.vlen_dtype("i8"))[:] = values

    def read(name):
        loader = whole(stoker.HDF5(path, {"x": name}))
        return loader, [row.tolist() for row in values_of(loader)]

    (first, x), (_other, z) = read("x"), read("z")
    assert {"x": x, "z": z} == {name: [*map(list, values)] for name, values in rows.items()}
    assert read("x")[1] == x
    (column,) = first._engine._pipeline.reader._columns.values()
    column.indexed[0]._cache._memory[:] = 0
    assert read("x")[1] == [[0] * len(row) for row in x]


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_decoded_images_are_kept_once(tmp_path, suffix):
    (folder := tmp_path / "class").mkdir()
    paths = [folder / f"{k}.{suffix}" for k in range(6)]
    pixels = np.random.default_rng(0).integers(256, size=(6, 16, 16, 3), dtype="u1")
    for path, image in zip(paths, pixels, strict=True):
        Image.fromarray(image).save(path)

    def images(mode):
        transform = {"image": [stoker.transforms.CenterCrop(16)]}
        loader = whole(stoker.ImageFolder(tmp_path, mode=mode), transform=transform)
        return loader, values_of(loader, "image")

    (first, expected), (second, found) = images("RGB"), images("RGB")
    np.testing.assert_array_equal(found, expected)
    assert (first.stats().kept_images, second.stats().reused_images) == (6, 6)
    assert images("GRAY")[0].stats().reused_images == 0
    shutil.copy(paths[1], paths[0])
    np.testing.assert_array_equal(images("RGB")[1], expected[[1, 1, 2, 3, 4, 5]])


def test_each_rank_keeps_its_own_where_shared_memory_is_refused(tmp_path):
    path = write(tmp_path, "gzip")
    loaders = [rank_of(path, rank) for rank in range(2)]
    epoch(rank_of(path))  # The limit must not meet kernels that are being cached.
    gc.collect()
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, before[1]))
    try:
        running = [iter(loader) for loader in loaders]
        firsts = [next(x) for x in running]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert sorted(epoch(firsts) + flat(map(epoch, running))) == IDS.tolist()
    for stats in (loader.stats() for loader in loaders):
        assert (stats.shared_bytes, len(stats.fallbacks)) == (0, 1)
        assert "Each rank keeps its own" in str(stats)


def test_the_memory_goes_with_its_last_loader(tmp_path):
    gc.collect()
    before, path = len(segments_of()), write(tmp_path, "gzip")
    first, second = whole(path), whole(path)
    assert epoch(first) == epoch(second)
    first.close()
    third = whole(path)
    epoch(third)
    assert third.stats().decoded_chunks == 0
    second.close()
    third.close()
    assert len(segments_of()) == before
