"""The public source, through loaders: its arguments, methods, warnings and checkpoints."""

import itertools
import pickle
import shutil
import sys
import zipfile

import numcodecs
import numpy as np
import pytest
import zarr

import stoker
from tests.sources.formats.zarr.support import (
    PLACES,
    VALUES,
    assert_same,
    both_versions,
    epoch,
    is_streamed,
    loaded,
    put,
    quiet_writers,
    source_at,
    write,
    write_arrays,
    zipped,
)

pytestmark = [quiet_writers, pytest.mark.filterwarnings("ignore:only .* row groups")]

X = np.arange(1, 1 + 40 * 6 * 8, dtype=np.int32).reshape(40, 6, 8)
Y = np.arange(1, 41)
NAMES = np.array([f"é{k}" for k in Y], np.dtypes.StringDType())


@pytest.fixture(params=["local", "s3"])
def three(request, tmp_path, http_server):
    """A source of stores that differ in all but their meaning. One more has no rows."""
    for name, rows, version, chunk_rows, dtype in [
        ("p2.zarr", slice(10), 2, 4, ">i2"),
        ("p3.zarr", slice(0), 3, 4, "i4"),
        ("p9", slice(10, 17), 2, 9, "i4"),
        ("p10.zarr", slice(17, 40), 3, 5, "u2"),
    ]:
        arrays = {"x": X[rows].astype(dtype), "y": Y[rows], "name": NAMES[rows]}
        write_arrays(tmp_path / "all" / name, version, chunk_rows, **arrays)
    zipped(tmp_path / "all/p9").rename(tmp_path / "all/p9.zip")
    shutil.rmtree(tmp_path / "all/p9")
    path = tmp_path / "all" if request.param == "local" else http_server.s3_url("all/p*")
    return stoker.Zarr(path, storage_options=http_server.storage_options)


def test_several_stores_are_one_source_with_every_method(three):
    for source in (three, pickle.loads(pickle.dumps(three))):
        found = loaded(source)
        assert list(found) == ["name", "x", "y"]
        assert_same(found["x"], X), assert_same(found["y"], Y)
        assert (found["name"].dtype, found["name"].tolist()) == (object, NAMES.tolist())
    assert three.fields["x"] == stoker.Field((6, 8), np.int32)
    assert repr(three).startswith("<Zarr of 40 samples; ")
    assert three.name(12).endswith("all/p9.zip, row 2")
    assert three[-1]["name"] == "é40"
    assert_same(three.column("x"), X)
    three.read(np.array([30, 2]), out := {"x": np.empty_like(X[:2])})
    assert_same(out["x"], X[[30, 2]])
    np.testing.assert_allclose(three.moments("x", 0), (X.mean((0, 2)), X.std((0, 2))))
    assert_same(loaded(three.subset([39, 3, 3, 12]))["x"], X[[39, 3, 3, 12]])

    parts = [loaded(part)["y"].tolist() for part in three.split([0.5, 0.5])]
    assert (len(parts[0]), sorted(parts[0] + parts[1])) == (20, Y.tolist())
    for part in three.split([0.5, 0.5], by="file"):
        assert len(part) in (10, 7, 23, 17, 33, 30)
    assert_same(loaded(three.select({"two": ["x", "x"]}))["two"], np.stack([X, X], 1))

    x = three.select("x")
    for across, starts in [(True, range(38)), (False, [*range(8), *range(10, 15), *range(17, 38)])]:
        found = loaded(x.windows(3, across_files=across))["x"]
        assert_same(found, X[np.add.outer(starts, range(3))])
    for patches in (x.patches((3, 5), per_sample=2), x.patches((3, 4), stride=(3, 4))):
        found, each = loaded(patches), len(patches) // 40
        for k, (top, left) in enumerate(found["_origin"]):
            assert_same(found["x"][k], X[k // each, top:, left:][:3, : found["x"].shape[2]])


@pytest.mark.parametrize("place", ["folder", "http"])
def test_volumes_of_any_shape_give_patches(tmp_path, http_server, place):
    volumes = [X, X[:9, :5, :7] * 2]
    write(tmp_path / "a.zarr", volumes[0], chunks=(4, 3, 3), shards=(8, 6, 6))
    write(tmp_path / "b.zarr", volumes[1], chunks=(2, 2, 7), zarr_format=2, order="F")
    paths = [put(tmp_path / x, place, http_server) for x in ("a.zarr", "b.zarr")]
    source = stoker.Zarr(paths, sample_axis=None)
    assert_same(source[1]["a"], volumes[1])
    found = loaded(source.patches((4, 4, 4), per_sample=6))
    for k, origin in enumerate(found["_origin"]):
        assert_same(found["a"][k], volumes[k // 6][tuple(map(slice, origin, origin + 4))])


def test_each_field_has_its_own_sample_axis(tmp_path):
    write_arrays(tmp_path / "a", x=X.transpose(1, 2, 0), y=Y)
    with pytest.raises(stoker.ConfigError, match=r"'x' \(6, 8, 40\), 'y' \(40,\)"):
        stoker.Zarr(tmp_path / "a")
    with pytest.raises(stoker.DataError, match="'x' has 6 but 'y' has 40"):
        stoker.Zarr(tmp_path / "a", ["x", "y"])
    for axes in ([-1, 0], {"x": 2}):
        assert_same(loaded(stoker.Zarr(tmp_path / "a", sample_axis=axes, mmap=False))["x"], X)


@pytest.mark.parametrize("place", ["folder", "deflated zip", "s3", "http"])
def test_groups_act_as_stores(tmp_path, http_server, place):
    arrays = {"data/demo_10/x": X[9:], "data/demo_9/x": X[:9], "data/other/x": X}
    zarr.consolidate_metadata(write_arrays(tmp_path / "a.zarr", 2, **arrays))
    source = source_at(tmp_path / "a.zarr", place, http_server, groups="data/demo_*")
    assert_same(loaded(source)["x"], X)
    assert source.name(9).endswith(":/data/demo_10, row 0")
    with pytest.raises(stoker.ConfigError, match=r"no group like 'z\*'; it has data/demo_9/x \("):
        source_at(tmp_path / "a.zarr", place, http_server, groups="z*")


def test_plain_http_needs_names_without_wildcards(tmp_path, http_server):
    url = http_server.url(write_arrays(tmp_path / "a.zarr", **{"g/x": X}))
    assert_same(loaded(stoker.Zarr(url, "x", groups="g"))["x"], X)
    for arguments in ({}, {"fields": "x", "groups": "*"}):
        with pytest.raises(stoker.DataError, match="cannot be listed"):
            stoker.Zarr(url, **arguments)


@both_versions
@pytest.mark.parametrize("text", [[], [("s", "S3"), ("u", "U3")]], ids=["numbers", "text"])
def test_members_of_a_structured_type(tmp_path, version, text):
    table = np.zeros(40, [("a", ">i2" if version == 2 else "<i2"), ("b", "<f8"), *text])
    for k, name in enumerate(table.dtype.names):
        table[name] = Y + k
    write_arrays(tmp_path / "a", version, table=table)
    found = loaded(stoker.Zarr(tmp_path / "a"))
    assert list(found) == [f"table.{name}" for name in table.dtype.names]
    for name in table.dtype.names:
        assert_same(found[f"table.{name}"], table[name].astype(str) if name > "b" else table[name])
    assert_same(loaded(stoker.Zarr(tmp_path / "a", {"b": "table.b"}))["b"], table["b"])


@both_versions
@pytest.mark.parametrize("dtype", ["S3", "<U3", ">U3", "T"])
def test_text_of_every_kind_is_str(tmp_path, version, dtype):
    text = VALUES.astype("U3")
    found = loaded(stoker.Zarr(write(tmp_path / "a", text.astype(dtype), zarr_format=version)))["a"]
    assert {type(x) for x in found.flat} == {str}
    assert_same(found, text)


def test_a_store_that_is_one_array_is_named_after_the_first(tmp_path):
    paths = [zipped(write(tmp_path / "b", X[:9])).rename(tmp_path / "images.zarr.zip")]
    paths.append(write(tmp_path / "more.zarr", X[9:]))
    for fields, name in [(None, "images"), ("images", "images"), ({"x": "/"}, "x")]:
        assert_same(loaded(stoker.Zarr(paths, fields))[name], X)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"z": X}, r"b has no array 'x'; it has z \(40, 6, 8\)"),
        ({"x/z": X}, "b: 'x' is a group, not an array"),
        ({"x": X[:, 5]}, r"shape \(6, 8\) in .*a but \(8,\) in .*b"),
        ({"x": X.astype("u8")}, "no type holds all of that"),
    ],
)
def test_stores_that_disagree_are_refused(tmp_path, arrays, message):
    paths = [write_arrays(tmp_path / "a", x=X), write_arrays(tmp_path / "b", **arrays)]
    with pytest.raises(stoker.DataError, match=message):
        stoker.Zarr(paths)


def test_a_source_without_rows_is_refused(tmp_path):
    with pytest.raises(stoker.DataError, match="has no rows to give"):
        stoker.Zarr(write(tmp_path / "a", X[:0]))


def test_without_zarr_python_one_line_says_how_to_install_it(tmp_path, monkeypatch):
    path = write(tmp_path / "a")
    monkeypatch.setitem(sys.modules, "zarr", None)
    with pytest.raises(stoker.ConfigError, match=r"\Azarr cannot be .*pip install .*\[zarr\].*\Z"):
        stoker.Zarr(path)


@pytest.mark.parametrize("shards", [None, (20, 6)])
@pytest.mark.parametrize("place", PLACES)
def test_absent_chunks_are_the_fill_value_and_are_counted(tmp_path, http_server, place, shards):
    values = VALUES.copy()
    values[4:8] = values[20:] = -1
    write(tmp_path / "a", values, fill_value=-1, shards=shards)
    message = "6 of 10 chunks of .* are absent"
    if shards and place == "deflated zip":
        message = "1 of 2 chunks of .* are absent"
    elif not shards and place == "http":
        message = "chunks are missing"
    with pytest.warns(stoker.StokerWarning, match=message) as caught:
        assert_same(loaded(source_at(tmp_path / "a", place, http_server, {"x": "/"}))["x"], values)
    assert sum(x.category is stoker.StokerWarning for x in caught) == 1


def test_one_warning_counts_the_absent_chunks_of_all_stores(tmp_path):
    for name, key in [("a", "x/c/1/0/0"), ("a", "y/c/2"), ("b", "x/c/9/0/0")]:
        if not (tmp_path / name).exists():
            write_arrays(tmp_path / name, x=X, y=Y)
        (tmp_path / name / key).unlink()
    with pytest.warns(stoker.StokerWarning, match="3 of 30 chunks of 'x' in .*a and 2 more") as all:
        stoker.Zarr(tmp_path / "*")
    assert len(all) == 1


@pytest.mark.parametrize("place", ["folder", "http"])
@pytest.mark.parametrize("compressor", ["zstd", "bz2"])
def test_a_damaged_chunk_is_named_or_masked(tmp_path, http_server, place, compressor):
    write(tmp_path / "a", name="x", zarr_format=2, compressors={"id": compressor})
    (tmp_path / "a/x/3.0").write_bytes(b"no chunk")
    source = source_at(tmp_path / "a", place, http_server, "x")
    with stoker.Loader(source, 12) as loader:
        assert_same(next(batches := iter(loader))["x"], VALUES[:12])
        with pytest.raises(stoker.DataError, match="a, row 12, field 'x'"):
            next(batches)
    found, is_valid = loaded(source, on_error="mask"), np.arange(40) // 4 != 3
    assert_same(found["_valid"], is_valid)
    assert_same(found["x"], VALUES * is_valid[:, None])


@pytest.mark.parametrize("memory", ["1GB", "1MB"])
@pytest.mark.parametrize("options", [{}, {"shards": (400, 256)}, {"compressors": None}], ids=str)
def test_a_checkpoint_moves_between_places(tmp_path, http_server, options, memory):
    values = np.arange(1600 * 256, dtype=np.int32).reshape(-1, 256)
    if memory == "1MB" and "compressors" in options:
        memory, values = "2MB", np.concatenate([values, -values])
    folder = write(tmp_path / "a.zarr", values, "x", chunks=(50, 256), **options)
    places = [x for x in PLACES if not (x == "deflated zip" and options)]

    def loader_at(place):
        source = source_at(folder, place, http_server, "x")
        return stoker.Loader(source, 20, shuffle=True, ids=True, memory=memory, threads=2)

    ids, state = [], None
    for place, steps in [*((x, 9) for x in places), ("folder", None)]:
        with loader_at(place) as loader:
            assert is_streamed(loader) == (memory != "1GB") or "compressors" in options
            if state:
                loader.load_state_dict(state)
            for batch in itertools.islice(loader, steps):
                assert_same(batch["x"], values[batch["_id"]])
                ids += batch["_id"].tolist()
            state = loader.state_dict()
    assert sorted(ids) == list(range(len(values)))
    if memory == "1GB":
        assert ids == [k for batch in loader_at("folder") for k in batch["_id"].tolist()]
    zarr.open_array(folder / "x")[:50] = 5
    with pytest.raises(stoker.ConfigError, match="from other data"):
        loader_at("folder").load_state_dict(state)


@pytest.mark.filterwarnings("ignore:.*put in that order")
@pytest.mark.parametrize(
    ("method", "options", "axes"),
    [
        (zipfile.ZIP_DEFLATED, {"compressors": None}, "tab"),
        (zipfile.ZIP_DEFLATED, {"shards": (8, 6, 6)}, "tab"),
        (zipfile.ZIP_DEFLATED, {"shards": (8, 6, 6)}, "tba"),
        (zipfile.ZIP_BZIP2, {}, "tab"),
    ],
)
def test_no_checkpoint_moves_to_a_zip_with_other_row_groups(tmp_path, method, options, axes):
    first = write(tmp_path / "a", X[..., :6], "x", dimension_names=[*"tab"])
    folder = write(tmp_path / "b", X[..., :6], "x", dimension_names=[*axes], **options)
    plain, packed = (
        stoker.Loader(stoker.Zarr([first, x], decode=True), 4)
        for x in (folder, zipped(folder, method))
    )
    with pytest.raises(stoker.ConfigError, match="from other data"):
        packed.load_state_dict(plain.state_dict())


def v3(name, **configuration):
    return {"name": name, "configuration": configuration}


BLOSC = {"clevel": 1, "blocksize": 0}
TUNED = {
    **{
        f"2 {x}": {"compressors": {"id": x}}
        for x in ["zstd", "gzip", "zlib", "lz4", "crc32c", "fletcher32"]
    },
    **{
        f"2 blosc {x}": {"compressors": {"id": "blosc", "cname": x, "shuffle": k % 3} | BLOSC}
        for k, x in enumerate(["blosclz", "lz4", "lz4hc", "zlib", "zstd"])
    },
    "2 shuffle": {"filters": [numcodecs.Shuffle(4)]},
    "2 delta": {"filters": [numcodecs.Delta("<f4")], "order": "F"},
    "2 bitround": {"filters": [numcodecs.BitRound(3)]},
    "3 zstd": {"compressors": v3("zstd", level=1, checksum=True)},
    "3 gzip": {"compressors": v3("gzip", level=1)},
    "3 crc32c": {"compressors": {"name": "crc32c"}},
    "3 blosc": {"compressors": v3("blosc", cname="zstd", shuffle="shuffle", typesize=4, **BLOSC)},
    **{
        f"3 numcodecs.{x}": {"compressors": v3(f"numcodecs.{x}")}
        for x in ["zstd", "gzip", "zlib", "lz4", "blosc", "crc32c", "fletcher32", "shuffle"]
    },
    "3 delta": {"filters": [v3("numcodecs.delta", dtype="<f4")]},
    "3 bitround": {"filters": [v3("numcodecs.bitround", keepbits=3)], "shards": (8, 6)},
    "3 big-endian": {"serializer": v3("bytes", endian="big")},
    "3 transpose": {"filters": [v3("transpose", order=[1, 0])]},
}


@pytest.mark.parametrize("name", TUNED)
def test_each_listed_codec_is_decoded_by_kernels(tmp_path, name):
    path = write(tmp_path / "a", VALUES.astype("f4"), zarr_format=int(name[0]), **TUNED[name])
    found, loader = epoch(stoker.Zarr(path))
    assert_same(found["a"], zarr.open_array(path)[...])
    assert (loader.stats().fallbacks, loader.stats().decoded_chunks) == ((), 10)


def test_another_codec_is_left_to_zarr_python_which_is_reported(tmp_path):
    found, loader = epoch(stoker.Zarr(write(tmp_path / "a", compressors=v3("numcodecs.lzma"))))
    assert_same(found["a"], VALUES)
    assert "zarr-python" in loader.stats().fallbacks[0]


def write_image(path, version, scale):
    axes = [{"name": name, "type": "space"} for name in "zyx"]
    image = {"multiscales": [{"axes": axes, "datasets": [{"path": "0"}, {"path": "half"}]}]}
    for name in ("", "labels/nuclei"):
        attributes = image if version == 2 else {"ome": image}
        zarr.open_group(path, path=name, zarr_format=version, attributes=attributes)
    levels = {
        "0": X % 5 * scale,
        "half": X[::2, ::2, ::2] % 5,
        "labels/nuclei/0": (X % 3).astype("u1"),
    }
    for name, values in levels.items():
        axes = {"attributes": {"_ARRAY_DIMENSIONS": [*"zyx"]}}
        axes = axes if version == 2 else {"dimension_names": [*"zyx"]}
        write(path, values, name, zarr_format=version, fill_value=0, **axes)
    return levels


@both_versions
def test_ome_levels_are_fields_and_their_zeros_are_not_missing(tmp_path, http_server, version):
    levels = write_image(tmp_path / "a.ome.zarr", version, 1)
    with pytest.raises(stoker.ConfigError, match="OME-Zarr image: fields='0' is the finest"):
        stoker.Zarr(tmp_path / "a.ome.zarr")
    for decode, place in [(False, "folder"), (True, "http")]:
        options = {"sample_axis": None, "decode": decode}
        found = loaded(source_at(tmp_path / "a.ome.zarr", place, http_server, **options))
        assert list(found) == ["0", "half"]
        fields = {"mask": "labels/nuclei/0"}
        found |= loaded(source_at(tmp_path / "a.ome.zarr", place, http_server, fields, **options))
        for values, expected in zip(found.values(), levels.values(), strict=True):
            assert_same(values[0], expected)


def test_the_images_of_a_plate_are_groups(tmp_path):
    for name in ("", "A", "A/1", "A/2"):
        zarr.open_group(tmp_path / "plate" / name)
    images = [write_image(tmp_path / f"plate/A/{k}/0", 3, k)["0"] for k in (1, 2)]
    wells = stoker.Zarr(tmp_path / "plate", "0", groups="*/*/*", sample_axis=None)
    assert_same(loaded(wells)["0"], np.stack(images))
