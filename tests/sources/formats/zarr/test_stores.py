"""Finding stores, and the groups and arrays in them."""

import json
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import zarr

import stoker
from stoker.io.storage import Storage
from stoker.sources.formats.zarr.arrays import ZarrArray, index_all
from stoker.sources.formats.zarr.opening import looks_like_zarr, open_stores
from stoker.sources.source import view_of
from tests.codecs.chunks.test_zarr_codecs import Unseekable
from tests.sources.formats.zarr.support import (
    PLACES,
    VALUES,
    OneArray,
    array_at,
    assert_same,
    both_routes,
    both_versions,
    column,
    put,
    quiet_writers,
    store_at,
    write,
    zipped,
)

pytestmark = quiet_writers


def write_group(path, version=3, consolidated=False, **options):
    zarr.open_group(path, zarr_format=version, attributes={"title": "t"})
    for name in ("x10", "x9", "inner/y"):
        write(path, name=name, zarr_format=version, attributes={"own": name}, **options)
    if consolidated:
        zarr.consolidate_metadata(path)
    return path


def digest_of(array, axis=0):
    return view_of(OneArray(array.part(axis))).table.digest


@both_versions
@pytest.mark.parametrize("place", PLACES)
def test_the_tree_is_the_same_in_every_place(tmp_path, http_server, place, version):
    folder = write_group(tmp_path / "a.zarr", version, consolidated=place == "http")
    (folder / "clutter").mkdir()
    (folder / "clutter" / "notes.txt").write_text("no node")
    location = put(folder, place, http_server)
    store = store_at(location, http_server)
    assert store.label == str(location)
    assert store.node("").attrs == {"title": "t"}
    assert store.node("").children() == ["inner", "x9", "x10"]
    assert store.node("/inner/").children() == ["y"]
    assert store.node("z") is None
    array = store.node("inner/y")
    assert (array.path, array.attrs) == ("inner/y", {"own": "inner/y"})
    assert (array.shape, array.chunks, array.zarr_format) == ((40, 6), (4, 6), version)
    assert (array.storage, array.absent) == ("chunks (4, 6), zstd", (0, 10))
    assert_same(array.read((slice(3, 9), slice(-2, None))), VALUES[3:9, -2:])
    assert digest_of(array) == digest_of(store_at(folder).node("inner/y"))


def test_other_values_or_axes_have_another_digest(tmp_path):
    square, changed = VALUES[:6], VALUES[:6] + np.int32(1)
    options = {"shards": {"shape": (6, 6), "index_location": "start"}, "compressors": None}
    first, second = (
        array_at(write(tmp_path / name, values, chunks=(1, 6), **options))
        for name, values in [("a", square), ("b", changed)]
    )
    assert len({digest_of(first), digest_of(second), digest_of(first, 1)}) == 3


def test_plain_http_without_consolidated_metadata_needs_names(tmp_path, http_server):
    store = store_at(http_server.url(write_group(tmp_path / "a.zarr")), http_server)
    with pytest.raises(stoker.DataError, match=r"cannot be listed.*name them with fields="):
        store.node("").children()
    assert_same(column(store.node("inner/y").part(0)), VALUES)


@both_versions
@pytest.mark.parametrize("place", ["folder", "http"])
def test_an_arrays_own_metadata_beats_the_consolidated(tmp_path, http_server, place, version):
    folder = write_group(tmp_path / "a.zarr", version, consolidated=True)
    write(folder, VALUES[:7], name="x9", zarr_format=version, overwrite=True)
    for name in ("zarr.json", ".zarray", ".zattrs"):
        (folder / "x10" / name).unlink(missing_ok=True)
    store = store_at(put(folder, place, http_server), http_server)
    assert (store.node("x9").shape, store.node("x9").attrs) == ((7, 6), {})
    assert store.node("x10").attrs == {"own": "x10"}
    assert_same(column(store.node("x10").part(0)), VALUES)


@pytest.mark.parametrize("is_remote", [False, True])
def test_lists_globs_and_folders_of_stores(tmp_path, http_server, is_remote):
    for name in ("all/s10.zarr", "all/s9.zarr", "plain/b", "plain/a"):
        write_group(tmp_path / name)
    zipped(tmp_path / "all/s9.zarr").rename(tmp_path / "all/t.zip")
    (tmp_path / "all/README").write_text("no store")

    def names(*paths, wanted=None):
        paths = [http_server.s3_url(x) if is_remote else tmp_path / x for x in paths]
        stores = open_stores(paths, Storage(http_server.storage_options), wanted)
        return [store.label.rpartition("/")[2] for store in stores]

    assert names("all") == names("all", wanted=["x9"]) == ["s9.zarr", "s10.zarr", "t.zip"]
    assert names("all/t.zip", "all/*.zarr") == ["t.zip", "s9.zarr", "s10.zarr"]
    assert names("plain") == ["a", "b"]
    with pytest.raises(stoker.DataError, match=r"is no Zarr store|No such file"):
        names("nothing")


def test_an_open_group_is_not_taken_for_a_list_of_paths(tmp_path):
    (group := zarr.open_group(tmp_path)).create_array("x", data=np.arange(3))
    with pytest.raises(stoker.ConfigError, match="a path or URL is needed"):
        stoker.Zarr(group)


@pytest.mark.parametrize("wanted", [None, ["y"]])
def test_arrays_with_no_group_around_them_are_one_store(tmp_path, wanted):
    write(tmp_path / "x"), write(tmp_path / "y")
    assert store_at(tmp_path, wanted=wanted).node("").children() == ["x", "y"]


def test_what_looks_like_zarr(tmp_path, http_server):
    write_group(tmp_path / "v2", 2), write(tmp_path / "v3"), write(tmp_path / "many/a.zarr")
    (tmp_path / "other").mkdir()
    (tmp_path / "other/a.txt").write_text("text")
    stores = ["v2", "v3", "many", zipped(tmp_path / "v2", parent="p/").name]
    others = ["other", "other/a.txt", "absent", zipped(tmp_path / "other").name]
    storage = Storage(http_server.storage_options)
    for name in stores + others:
        for given in (tmp_path / name, http_server.s3_url(name), http_server.url(name)):
            expected = name in stores and given != http_server.url("many")
            assert looks_like_zarr(storage.locate(given)) == expected, given


def test_recognising_imports_no_zarr_and_opening_starts_no_event_loop(tmp_path):
    script = f"""
import pathlib, sys, threading
sys.path[:0] = {sys.path!r}
from stoker.io.storage import Storage
from stoker.sources.formats.zarr.opening import looks_like_zarr, open_stores
path = pathlib.Path({str(write(tmp_path / "a"))!r})
assert looks_like_zarr(path) and "zarr" not in sys.modules
open_stores(path, Storage(), None)[0].node("").part(0)
assert threading.active_count() == 1, threading.enumerate()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("compressors", [None, "auto"])
@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_a_zip_with_repeated_names_parents_and_descriptors(
    tmp_path, http_server, method, compressors
):
    old = write(tmp_path / "old", VALUES[:8] * 2, compressors=compressors)
    new = write(tmp_path / "new", compressors=compressors)
    with zipfile.ZipFile(stream := Unseekable(), "w", method) as archive:
        archive.writestr("__MACOSX/a/._zarr.json", "")
        for folder in (old, new):
            for file in folder.rglob("*"):
                archive.write(file, f"a/b.zarr/{file.relative_to(folder)}")
    (tmp_path / "a.zip").write_bytes(b"a prefix" + stream.getvalue())
    for location in (tmp_path / "a.zip", http_server.url("a.zip")):
        part = array_at(location, http_server).part(0)
        assert (part.index is None) == (method == zipfile.ZIP_BZIP2)
        for found in both_routes(part):
            assert_same(found, VALUES)


def test_plain_chunks_in_a_remote_zip_are_found_without_a_request_for_each(tmp_path, http_server):
    url = http_server.url(zipped(write(tmp_path / "a", chunks=(1, 6), compressors=None)))
    part = array_at(url, http_server).part(0)
    assert len(http_server.requests) < 10
    assert_same(column(part), VALUES)


@both_versions
def test_text_is_decoded_once_for_many_batches(tmp_path, http_server, version):
    text = np.array([f"é{k}" * (k + 1) for k in range(40)], np.dtypes.StringDType())
    write(tmp_path / "a", text, chunks=(20,), zarr_format=version)
    part = array_at(http_server.url("a"), http_server).part(0)
    assert (part.dtype, part.fallback.library) == (object, "zarr-python")
    http_server.clear()
    for row in (3, 25, 7, 39):
        (values,) = part.fallback.read([(slice(row, row + 1),)])
        assert values.tolist() == [text[row]]
    assert len(http_server.requests) == 2
    with stoker.Loader(OneArray(part), 8, shuffle=True, ids=True) as loader:
        assert all(batch["x"].tolist() == text[batch["_id"]].tolist() for batch in loader)


@pytest.mark.parametrize(
    ("dtype", "is_tuned"),
    [("<M8[s]", True), (">M8[s]", False), ("<f2", True), ([("a", ">i2"), ("b", "<f8")], True)],
)
def test_rarer_types(tmp_path, dtype, is_tuned):
    values = VALUES.astype(dtype)
    part = array_at(write(tmp_path / "a", values, zarr_format=2)).part(0)
    assert bool(part.index) == is_tuned
    (found,) = part.fallback.read([(slice(0, 40),)])
    assert_same(found, values)
    if not values.dtype.names:
        assert_same(column(part), values)


def test_shards_in_shards_and_compressed_shards_are_left_to_zarr_python(tmp_path):
    inner = zarr.codecs.ShardingCodec(chunk_shape=(2, 3))
    nested = write(tmp_path / "a", shards=(8, 6), serializer=inner, compressors=None)
    compressed = write(tmp_path / "b", serializer=inner)
    for part in (array_at(nested).part(0), array_at(compressed).part(0)):
        assert part.index is None
        assert_same(column(part), VALUES)


@pytest.mark.parametrize("place", ["folder", "stored zip", "s3"])
def test_a_shard_may_have_its_chunks_in_any_order_with_gaps(tmp_path, http_server, place):
    index = [{"name": "bytes", "configuration": {"endian": "big"}}]
    folder = write(tmp_path / "a", shards=(40, 6), compressors=None, fill_value=-1)
    document = json.loads((folder / "zarr.json").read_text())
    document["codecs"][0]["configuration"]["index_codecs"] = index
    (folder / "zarr.json").write_text(json.dumps(document))
    shard, entries = b"", np.full((10, 2), 2**64 - 1, ">u8")
    for number in (7, 0, 9, 3, 1, 8, 2, 6, 4):
        shard += b"gap"
        entries[number] = len(shard), 96
        shard += VALUES[4 * number :][:4].tobytes()
    (folder / "c/0/0").write_bytes(shard + entries.tobytes())
    array = array_at(put(folder, place, http_server), http_server)
    assert array.absent == (1, 10)
    for found in both_routes(array.part(0)):
        assert_same(found, np.where(np.arange(40)[:, None] // 4 == 5, np.int32(-1), VALUES))


def test_chunks_that_resizing_left_behind_are_ignored(tmp_path):
    folder = write(tmp_path / "a")
    shutil.copytree(folder / "c/3", folder / "c/10")
    shutil.copytree(folder / "c/3", folder / "c/04")
    assert_same(column(array_at(folder).part(0)), VALUES)


@pytest.mark.parametrize(
    ("place", "shards", "trips"),
    [("s3", (8, 6), 2), ("http", (8, 6), 2), ("s3", None, 2), ("http", None, 1)],
)
def test_opening_many_stores_takes_few_round_trips(tmp_path, http_server, place, shards, trips):
    urls = [put(write_group(tmp_path / x, shards=shards), place, http_server) for x in "ab"]
    wanted = ["x9", "inner/y"]
    for _ in ("without", "with") if shards else ("without",):  # What the cache holds.
        storage = Storage(http_server.storage_options, tmp_path / "cache")
        with http_server.round_trips() as counted:
            stores = open_stores(urls, storage, wanted)
            arrays = [store.node(path) for store in stores for path in wanted]
            index_all(arrays)
            parts = [array.part(0) for array in arrays]
        assert counted.count == trips
    assert shards or not [x for x in http_server.requests if "/c/" in x.key]
    assert_same(column(parts[-1]), VALUES)


def test_a_huge_array_is_not_listed(tmp_path, http_server):
    zarr.create_array(tmp_path / "a", shape=(10**6, 6), chunks=(4, 6), dtype="i4")[:40] = VALUES
    array = array_at(http_server.s3_url("a"), http_server)
    source = OneArray(array.part(0))
    assert {x.method for x in http_server.requests} == {"GET"}
    assert_same(source.subset(slice(40)).column("x"), VALUES)


@both_versions
def test_a_store_that_forbids_listing_and_absent_keys(tmp_path, http_server, version):
    folder = write_group(tmp_path / "a.zarr", version, consolidated=True)
    (folder / "x9" / ("c/2/0" if version == 3 else "2.0")).unlink()
    http_server.misbehave(status=403, when=lambda x: not (tmp_path / x.key).is_file())
    store = store_at(http_server.s3_url(folder), http_server)
    assert store.node("").children() == ["inner", "x9", "x10"]
    assert store.node("z") is None
    assert_same(column(store.node("x10").part(0)), VALUES)
    part = store.node("x9").part(0)
    with pytest.raises(stoker.DataError, match="403"):
        column(part)
    assert "403" in str(*part.fallback.read([(slice(8, 12),)]))


@pytest.mark.parametrize(
    ("keys", "status"), [("*", 403), ("*/x9/.zarray", 403), ("*/x9/.zattrs", 403), ("*/x9/*", 500)]
)
def test_a_document_that_is_refused_is_not_absent(tmp_path, http_server, keys, status):
    url = http_server.s3_url(write_group(tmp_path / "a.zarr", 2))
    http_server.misbehave(keys, status=status)
    with pytest.raises(stoker.DataError, match=f"answers {status}"):
        array_at(url, http_server, "x9")


def test_an_array_that_cannot_be_read_is_not_in_the_way_of_others(tmp_path):
    folder = write_group(tmp_path / "a.zarr", 2)
    (folder / "x9/.zarray").write_text('{"zarr_format": 2}')
    store = store_at(folder)
    assert store.node("").children() == ["inner", "x9", "x10"]
    assert isinstance(store.node("x9"), ZarrArray)
    with pytest.raises(stoker.DataError, match=r"'x9' in .* lacks 'shape'"):
        store.node("x9").part(0)
