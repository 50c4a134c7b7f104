"""Stores that are damaged, incomplete or hostile, or that change after opening."""

import base64
import json
import os
import pickle
import shutil
import zipfile

import numpy as np
import pytest

import stoker
from stoker.sources.formats.zarr import folders
from tests.prefetch.fake_groups import enter_container
from tests.sources.formats.zarr.support import (
    PLACES,
    VALUES,
    OneArray,
    array_at,
    assert_same,
    both_routes,
    column,
    put,
    quiet_writers,
    store_at,
    write,
    zipped,
)

pytestmark = quiet_writers


def edit(folder, **changes):
    path = next(x for x in (folder / "zarr.json", folder / ".zarray") if x.exists())
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return folder


def flip(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 1
    path.write_bytes(data)


def fails_by_both_routes(part, match):
    with pytest.raises(stoker.DataError, match=match):
        column(part)
    with pytest.raises(stoker.DataError, match=match):
        raise next(part.fallback.read([(slice(0, part.shape[0]),)]))


def grid(*sides):
    return {"name": "regular", "configuration": {"chunk_shape": sides}}


def shards(*sides, codecs=("bytes",)):
    listed = [{"name": x, "configuration": {"endian": "little"}} for x in codecs]
    return [{"name": "sharding_indexed", "configuration": {"chunk_shape": sides, "codecs": listed}}]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shape": [10**15, 6]}, "250,000,000,000,000 chunks; the limit"),
        ({"shape": [10**30, 0]}, "chunks; the limit"),
        ({"shape": [-1, 6]}, "zarr-python refuses"),
        ({"shape": [40]}, "zarr-python refuses"),
        ({"chunk_grid": grid(10**9, 10**9)}, "bytes; they must have from 1 to"),
        ({"chunk_grid": grid(0, 6)}, "cannot have chunks|zarr-python refuses"),
        ({"chunk_grid": grid(10**9, 6), "codecs": shards(1, 1)}, "chunks a shard; the limit"),
        ({"codecs": shards(3, 6)}, "zarr-python refuses"),
        ({"codecs": shards(0, 6)}, "cannot have chunks|zarr-python refuses"),
        ({"codecs": shards(4, 6, codecs=["numcodecs.pickle"])}, "is pickled"),
        ({"codecs": shards(4, 6, codecs=["bytes", "os.system"])}, "needs the codec 'os.system'"),
        ({"codecs": []}, "zarr-python refuses"),
        ({"codecs": 3}, "zarr-python refuses"),
        ({"chunk_grid": {"name": "rectilinear"}}, "chunk_grid 'rectilinear'"),
        (
            {"chunk_key_encoding": {"name": "default", "configuration": {"separator": "/../"}}},
            "refuses",
        ),
        ({"storage_transformers": [{"name": "any"}]}, "storage transformers"),
        ({"data_type": "int7"}, "zarr-python refuses"),
        ({"fill_value": "a"}, "zarr-python refuses"),
        ({"unknown": {"must_understand": True}}, "zarr-python refuses"),
        ({"node_type": "other"}, "describes no array or group"),
        ({"zarr_format": 4}, "describes no array or group"),
        ({"attributes": [1]}, "attributes are no JSON object"),
    ],
)
def test_bad_metadata_is_refused(tmp_path, changes, message):
    with pytest.raises(stoker.DataError, match=message):
        array_at(edit(write(tmp_path / "a"), **changes)).part(0)


@pytest.mark.parametrize("options", [{}, {"shards": (8, 6)}])
def test_a_shape_whose_index_cannot_fit_in_memory_is_refused(tmp_path, monkeypatch, options):
    folder = edit(write(tmp_path / "a", **options), shape=[2**28, 6])
    enter_container(monkeypatch, tmp_path / "root", {"memory.max": 2**31})
    with pytest.raises(stoker.DataError, match=r"\(268435456, 6\), and so 67,108,864 chunks"):
        stoker.Zarr(folder)


@pytest.mark.parametrize("dtype", ["|S2000000000", "<U500000000", "|V2000000000"])
def test_an_absurd_type_is_refused_before_its_fill_value_is_made(tmp_path, dtype):
    folder = edit(write(tmp_path / "a", zarr_format=2), dtype=dtype, chunks=[1, 1], fill_value=None)
    with pytest.raises(stoker.DataError, match=r"items of [\d,]+ bytes; the limit"):
        array_at(folder).part(0)


@pytest.mark.parametrize("text", ["", "{", "[]", "[" * 100_000, "\udcff"], ids=range(5))
def test_a_document_that_is_no_json_object_is_named(tmp_path, text):
    (write(tmp_path / "a") / "zarr.json").write_bytes(text.encode(errors="surrogateescape"))
    with pytest.raises(stoker.DataError, match=r"a/zarr.json is damaged: it is no JSON"):
        array_at(tmp_path / "a")


class Payload:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("dtype", ["|O", "<i4"])
@pytest.mark.parametrize("key", ["filters", "compressor"])
def test_nothing_is_unpickled(tmp_path, dtype, key):
    folder = write(tmp_path / "a", zarr_format=2, compressors=None)
    (folder / "0.0").write_bytes(pickle.dumps(Payload(tmp_path / "ran")))
    edit(folder, dtype=dtype, **{key: [{"id": "pickle"}] if key == "filters" else {"id": "pickle"}})
    for read in (lambda x: x.part(0), lambda x: x.read()):
        with pytest.raises(stoker.DataError, match="is pickled"):
            read(array_at(folder))
    assert not (tmp_path / "ran").exists()


def test_paths_outside_the_store_are_refused(tmp_path):
    write(tmp_path / "secret")
    folder = write(tmp_path / "a", name="x", zarr_format=2)
    with pytest.raises(stoker.DataError, match="does not lie inside the store"):
        store_at(folder).node("x/../../secret")
    (folder / ".zmetadata").write_text(json.dumps({"metadata": {"../secret/.zarray": {}}}))
    with pytest.raises(stoker.DataError, match="does not lie inside the store"):
        store_at(folder)


@pytest.mark.parametrize(
    ("dtype", "fill", "expected"),
    [
        ("<f4", "NaN", np.nan),
        (">f8", "-Infinity", -np.inf),
        (">i2", 258, 258),
        ("<i4", None, 0),
        ("|S2", base64.b64encode(b"ab").decode(), "ab"),
    ],
)
def test_an_absent_chunk_is_the_fill_value(tmp_path, dtype, fill, expected):
    folder = edit(write(tmp_path / "a", VALUES.astype(dtype), zarr_format=2), fill_value=fill)
    (folder / "1.0").unlink()
    assert array_at(folder).absent == (1, 10)
    for found in both_routes(array_at(folder).part(0)):
        np.testing.assert_array_equal(found[4:8], np.full((4, 6), expected))


def test_a_fill_value_may_be_a_bit_pattern(tmp_path):
    folder = edit(write(tmp_path / "a", VALUES.astype("f4")), fill_value="0x7fc00001")
    (folder / "c/0/0").unlink()
    assert column(array_at(folder).part(0)).view("u4")[0, 0] == 0x7FC00001


def test_chunks_that_prove_absent_over_http_are_counted_by_both_routes(tmp_path, http_server):
    shutil.rmtree(write(tmp_path / "a") / "c/3")
    for read in (column, lambda part: next(part.fallback.read([(slice(0, 40),)]))):
        with pytest.warns(stoker.StokerWarning, match="1 of the 10 .*a/c/3/0"):
            assert not read(array_at(http_server.url("a"), http_server).part(0))[12:16].any()


@pytest.mark.parametrize("place", ["folder", "stored zip", "s3"])
def test_a_store_without_chunks_and_a_wrong_separator_are_named(tmp_path, http_server, place):
    shutil.rmtree(write(tmp_path / "none") / "c")
    edit(write(tmp_path / "flat", zarr_format=2), dimension_separator="/")
    edit(write(tmp_path / "nested"), chunk_key_encoding={"name": "v2"})
    for name, message in [
        ("none", "has no chunk at all"),
        ("flat", r"another separator: '\d\.0' is there.* such as '0/0'. So 10 of 10"),
        ("nested", r"another separator: 'c.*' is there.* such as '0\.0'"),
    ]:
        with pytest.warns(stoker.StokerWarning, match=message):
            array_at(put(tmp_path / name, place, http_server), http_server).part(0)


@pytest.mark.parametrize("key", ["c/3/0", "c/3", "c"])
@pytest.mark.parametrize("harm", ["broken link", "loop", "other kind"])
def test_only_no_such_file_is_an_absent_chunk(tmp_path, key, harm):
    path = write(tmp_path / "a") / key
    was_file = path.is_file()
    path.rename(tmp_path / "moved")
    if harm != "other kind":
        path.symlink_to(path if harm == "loop" else tmp_path / "nothing")
    else:
        path.mkdir() if was_file else path.touch()
    with pytest.raises(stoker.DataError, match=f"a/{key}"):
        array_at(tmp_path / "a").part(0)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("size", [0, 20])
def test_a_chunk_that_is_cut_off_fails_alone(tmp_path, http_server, place, size):
    os.truncate(write(tmp_path / "a") / "c/3/0", size)
    part = array_at(put(tmp_path / "a", place, http_server), http_server).part(0)
    fails_by_both_routes(part, "rows 12 to 15 is damaged|cannot decode the chunk .*c/3/0")
    assert_same(OneArray(part).subset(slice(16, 40)).column("x"), VALUES[16:])


@pytest.mark.parametrize("place", ["folder", "deflated zip", "s3", "http"])
@pytest.mark.parametrize("size", [95, 97])
def test_a_plain_chunk_of_the_wrong_size_is_refused(tmp_path, http_server, place, size):
    os.truncate(write(tmp_path / "a", compressors=None) / "c/3/0", size)
    with pytest.raises(stoker.DataError, match=f"c/3/0 is damaged.* {size} bytes"):
        column(array_at(put(tmp_path / "a", place, http_server), http_server).part(0))


def test_a_chunk_of_absurd_size_is_refused(tmp_path):
    os.truncate(write(tmp_path / "a") / "c/3/0", 1 << 36)
    with pytest.raises(stoker.DataError, match="c/3/0 is damaged"):
        array_at(tmp_path / "a").part(0)


def test_checksums_are_verified(tmp_path):
    flip(write(tmp_path / "a", compressors=[{"name": "crc32c"}]) / "c/3/0", 5)
    fails_by_both_routes(array_at(tmp_path / "a").part(0), "checksum")
    archive = zipped(write(tmp_path / "b"))
    flip(archive, archive.read_bytes().index((tmp_path / "b/c/3/0").read_bytes()) + 30)
    fails_by_both_routes(array_at(archive).part(0), "checksum mismatch|Bad CRC-32")


@pytest.mark.parametrize("place", ["folder", "stored zip", "http"])
@pytest.mark.parametrize("location", ["start", "end"])
def test_a_damaged_shard_is_never_fill(tmp_path, http_server, place, location):
    folder = write(tmp_path / "a", shards={"shape": (8, 6), "index_location": location})
    shard = folder / "c/1/0"
    good = shard.read_bytes()

    def read():
        column(array_at(put(folder, place, http_server), http_server).part(0))

    flip(shard, 3 if location == "start" else -9)
    with pytest.raises(stoker.DataError, match=r"c/1/0 is damaged.*checksum of its index"):
        read()
    for size in (0, 35, len(good) - 1):
        shard.write_bytes(good[:size])
        with pytest.raises(stoker.DataError, match=r"c/1/0 (is damaged or cut off|ends before)"):
            read()


@pytest.mark.parametrize("entry", [(0, 97), (2**64 - 1, 96), (0, 2**64 - 1), (2**63 - 1, 96)])
def test_an_index_that_points_outside_its_shard_is_refused(tmp_path, entry):
    codecs = shards(4, 6)
    codecs[0]["configuration"]["index_codecs"] = codecs[0]["configuration"]["codecs"]
    folder = edit(write(tmp_path / "a", VALUES[:4]), codecs=codecs)
    (folder / "c/0/0").write_bytes(bytes(96) + np.array(entry, "<u8").tobytes())
    with pytest.raises(stoker.DataError, match="puts a chunk outside it"):
        array_at(folder).part(0)


def test_no_damage_to_a_zip_gives_other_values(tmp_path):
    archive = zipped(write(tmp_path / "a", VALUES[:8], zarr_format=2), zipfile.ZIP_DEFLATED)
    good = archive.read_bytes()
    for position in range(0, len(good), 5):
        archive.write_bytes(good)
        flip(archive, position)
        try:
            array = array_at(archive)
            if getattr(array, "absent", (1,))[0] == 0:  # A changed name is an absent entry.
                assert_same(column(array.part(0)), VALUES[:8])
        except stoker.DataError:
            continue
    archive.write_bytes(good[:-30])
    with pytest.raises(stoker.DataError, match="is no zip file, or is damaged or cut off"):
        array_at(archive)


def replace_file(path, data):
    path.with_name("new").write_bytes(data)
    os.utime(path.with_name("new"), ns=(0, 0))
    path.with_name("new").replace(path)


CHANGES = {
    "deleted": (lambda path: path.unlink(), "No such file"),
    "grown": (lambda path: path.write_bytes(path.read_bytes() + b"1"), "grew"),
    "cut": (lambda path: os.truncate(path, 9), "truncated"),
    "replaced": (lambda path: replace_file(path, path.read_bytes()[::-1]), "rewritten"),
    "rewritten": (lambda path: flip(path, 5), "rewritten"),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("options", [{}, {"compressors": None}, {"shards": (8, 6)}], ids=str)
def test_a_file_that_changes_after_opening_is_noticed(tmp_path, options, change):
    part = array_at(write(tmp_path / "a", **options)).part(0)
    harm, message = CHANGES[change]
    with stoker.Loader(OneArray(part), 8) as loader:
        harm(tmp_path / "a/c/3/0")
        fails_by_both_routes(part, message)
        with pytest.raises(stoker.DataError, match=message):
            part.objects[0].check()
        with pytest.raises(stoker.DataError, match=message):
            list(loader)


def test_kept_text_is_not_given_for_a_file_that_has_changed(tmp_path):
    part = array_at(write(tmp_path / "a", VALUES.astype("U3"), zarr_format=2)).part(0)
    column(part)
    flip(tmp_path / "a/3.0", 5)
    fails_by_both_routes(part, "rewritten")


def test_a_touch_of_files_that_can_be_compared_is_nothing(tmp_path):
    part = array_at(write(tmp_path / "a")).part(0)
    stamp = part.objects[0].check()
    replace_file(tmp_path / "a/c/3/0", (tmp_path / "a/c/3/0").read_bytes())
    assert_same(column(part), VALUES)
    assert part.objects[0].check() >= stamp


@pytest.mark.parametrize("route", [column, both_routes, lambda part: part.objects[0].check()])
def test_among_many_files_a_touch_is_a_doubt(tmp_path, monkeypatch, route):
    monkeypatch.setattr(folders, "_MOST_CHECKSUMS", 9)
    part = array_at(write(tmp_path / "a")).part(0)
    os.utime(tmp_path / "a/c/3/0", ns=(1, 1))
    with pytest.warns(stoker.StokerWarning, match="c/3/0 was touched or written to"):
        route(part)
    replace_file(tmp_path / "a/c/4/0", (tmp_path / "a/c/4/0").read_bytes())
    with pytest.raises(stoker.DataError, match="rewritten"):
        route(part)


@pytest.mark.parametrize("shards", [None, (8, 6)])
@pytest.mark.parametrize("change", ["deleted", "replaced"])
def test_an_object_that_changes_after_opening_is_noticed(tmp_path, http_server, shards, change):
    write(tmp_path / "a", shards=shards)
    part = array_at(http_server.s3_url("a"), http_server).part(0)
    CHANGES[change][0](tmp_path / "a/c/3/0")
    fails_by_both_routes(part, f"c/3/0 was {change} after opening")
