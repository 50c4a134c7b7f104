"""Strings and ragged rows, read without h5py and compared with it."""

import gc
import shutil
import tracemalloc

import h5py
import numpy as np
import pytest
from h5py import h5t
from hypothesis import given
from hypothesis import strategies as st

import stoker
from stoker import transforms as T
from stoker.io.file import File
from stoker.loader.report.explanation import Explanation
from stoker.sources.formats.hdf5.fallback import H5pyFallback
from stoker.sources.text import as_strings
from tests.codecs.images.support import encode, photo
from tests.sources.formats.hdf5.support import assert_reads, assert_same, epoch, flip, write

JPEG = encode(photo(45, 70))
STORAGE = {
    "contiguous": {},
    "chunked": {"chunks": True},
    "gzip": {"compression": "gzip"},
    "shuffled lzf": {"compression": "lzf", "shuffle": True},
}


@pytest.fixture(autouse=True)
def without_h5py_reads(monkeypatch, request):
    if "h5py" not in request.node.name:
        monkeypatch.setattr(H5pyFallback, "read", lambda *_: pytest.fail("h5py read values"))


def ragged(lengths, dtype, seed=0):
    random, rows = np.random.default_rng(seed), np.empty(len(lengths), object)
    for row, length in enumerate(lengths):
        rows[row] = random.integers(0, 100, length).astype(dtype)
    return rows


def by_h5py(path, name="x"):
    with h5py.File(path) as file:
        values = file[name][...]
        return as_strings(values) if h5py.check_string_dtype(file[name].dtype) else values


def write_ragged(path, rows, **options):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("x", (len(rows),), h5py.vlen_dtype(rows[0].dtype), **options)
        for number, row in enumerate(rows):
            dataset[number] = row
    return path


@given(
    lengths=st.lists(st.sampled_from([0, 1, 3, 50, 700, 9000, 70_000]), min_size=4, max_size=40),
    dtype=st.sampled_from(["u1", "i2", "f4", "f8", None]),
    storage=st.sampled_from(list(STORAGE)),
    file_options=st.sampled_from([{}, {"libver": "latest"}, {"userblock_size": 1024}]),
    seed=st.integers(0, 99),
)
def test_rows_written_in_any_order_and_rewritten(
    tmp_path_factory, lengths, dtype, storage, file_options, seed
):
    rows, path = ragged(lengths, dtype or "u1", seed), tmp_path_factory.mktemp("rows") / "a.h5"
    if not dtype:
        rows[:] = [
            "é" + "".join(chr(48 + code) for code in row) if len(row) else "" for row in rows
        ]
    kind = h5py.vlen_dtype(dtype) if dtype else h5py.string_dtype()
    random = np.random.default_rng(seed)
    with h5py.File(path, "w", **file_options) as file:
        ours, other = (file.create_dataset(x, rows.shape, kind, **STORAGE[storage]) for x in "xy")
        for row in random.integers(len(rows), size=len(rows)):  # These leave holes in the heap.
            ours[row] = other[row] = rows[random.integers(len(rows))]
        for row in random.permutation(len(rows)):
            ours[row] = rows[row]
    assert_same(by_h5py(path), rows)
    assert_reads({"x": rows}, path, "x")


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("kind", ["S5", h5py.string_dtype()], ids=["fixed", "variable"])
def test_tables_of_strings(tmp_path, storage, axis, kind):
    words = np.array([[f"{row}-{'x' * k}" for k in range(3)] for row in range(40)], "S5")
    path = write(tmp_path / "a.h5", {"x": words.astype(kind)}, **STORAGE[storage])
    assert_reads({"x": np.moveaxis(by_h5py(path), axis, 0)}, path, sample_axis=axis)


@pytest.mark.parametrize("padding", [h5t.STR_NULLTERM, h5t.STR_NULLPAD, h5t.STR_SPACEPAD])
@pytest.mark.parametrize("charset", [h5t.CSET_ASCII, h5t.CSET_UTF8])
def test_each_padding_of_fixed_strings(tmp_path, padding, charset):
    stored = np.array([b"full", b"a\0b\0", b"ab  ", b"a \0\0", b"a\0  ", b"    ", b"", b"\xff x"])
    kind = h5t.C_S1.copy()
    kind.set_size(4), kind.set_strpad(padding), kind.set_cset(charset)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = h5py.h5d.create(file.id, b"x", kind, h5py.h5s.create_simple(stored.shape))
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, stored, kind)
    assert_reads({"x": by_h5py(tmp_path / "a.h5")}, tmp_path / "a.h5")


def test_files_may_store_their_text_in_any_way_that_h5py_reads(tmp_path):
    compact = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    compact.set_layout(h5py.h5d.COMPACT)
    ways = [
        ("S3", {}),
        (h5py.string_dtype(), {}),
        ("S7", {"compression": 1}),
        ("S3", {"dcpl": compact}),
    ]
    paths = [
        write(tmp_path / f"{k}.h5", {"x": np.array([b"%d" % n for n in range(k, 9)], kind)}, **way)
        for k, (kind, way) in enumerate(ways * 2)
    ]
    assert_reads({"x": np.concatenate([by_h5py(path) for path in paths])}, paths)


@pytest.mark.parametrize("fill", [None, "unknown"])
def test_unwritten_rows_are_what_h5py_says(tmp_path, fill):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (9,), h5py.string_dtype(), chunks=(2,), fillvalue=fill)[3] = "one"
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        expected = as_strings(file["x"][...])
    with pytest.warns(stoker.StokerWarning, match="never written"):
        source = stoker.HDF5(tmp_path / "a.h5")
    assert_same(source.subset([2, 3]).column("x"), expected[2:4])
    if not fill:
        assert_same(source.column("x"), expected)


def test_rows_that_fit_are_read_once_and_others_for_each_batch(tmp_path, monkeypatch):
    rows = ragged([5000] * 400, "u1")
    source = stoker.HDF5(write_ragged(tmp_path / "a.h5", rows))
    loaders = {memory: stoker.Loader(source, 16, memory=memory) for memory in (10**7, 10**6)}
    routes = [Explanation(source, 16, memory).read_path("x") for memory in loaders]
    assert routes == ["read once, then kept in memory", "read from the file for each batch"]
    for loader in loaders.values():
        assert_same(epoch(loader)["x"], rows)

    stamp = (tmp_path / "a.h5").stat().st_ctime_ns
    flip(tmp_path / "a.h5", (tmp_path / "a.h5").read_bytes().index(rows[200].tobytes()))
    monkeypatch.setattr(File, "check", lambda _: stamp)  # Or the kept rows would be read again.
    with pytest.warns(stoker.StokerWarning, match="was touched"):
        kept, direct = (epoch(loader)["x"][200][0] for loader in loaders.values())
    assert (kept, direct) == (rows[200][0], rows[200][0] ^ 0xFF)


@pytest.mark.parametrize("memory", ["2GB", "300kB"])
def test_a_damaged_heap_spoils_only_its_own_rows(tmp_path, memory):
    rows = ragged([70_000] * 6, "u1")
    path = write_ragged(tmp_path / "a.h5", rows)
    flip(path, path.read_bytes().index(rows[4].tobytes()) - 32)
    source = stoker.HDF5(path)
    with pytest.raises(stoker.DataError, match=r"a\.h5, row 4, field 'x': it is damaged"):
        list(stoker.Loader(source, 2, memory=memory))
    found = epoch(stoker.Loader(source, 2, memory=memory, on_error="mask"))
    assert found["_valid"].tolist() == [True] * 4 + [False, True]
    assert_same(found["x"][found["_valid"]], rows[found["_valid"]])


def test_no_changed_byte_of_a_heap_crashes_or_spoils_other_rows(tmp_path):
    rows = ragged([3, 0, 17, 8, 40] * 3, "i2")
    sound = write_ragged(tmp_path / "sound.h5", rows)
    with h5py.File(sound) as file:
        references = file["x"].id.get_offset()
    heap, refused = sound.read_bytes().index(b"GCOL"), 0
    for offset in [*range(references, references + 48), *range(heap, heap + 32)]:
        flip(shutil.copy(sound, tmp_path / "a.h5"), offset)
        found = epoch(stoker.Loader(stoker.HDF5(tmp_path / "a.h5"), 15, on_error="mask"))
        assert_same(found["x"][found["_valid"]], rows[found["_valid"]]) if offset not in range(
            references + 16, references + 32
        ) else None
        refused += not found["_valid"].all()
    assert refused > 40


@pytest.mark.parametrize("memory", ["2GB", "200kB"])
def test_jpeg_rows_equal_jpeg_files(tmp_path, memory):
    (tmp_path / "folder").mkdir()
    for number in range(60):
        (tmp_path / "folder" / f"{number}.jpg").write_bytes(JPEG)
    path = write_ragged(tmp_path / "a.h5", [np.frombuffer(JPEG, np.uint8)] * 60, compression=1)
    crop = T.Resize((16, 16))
    rows = stoker.Loader(stoker.HDF5(path), 8, transform={"x": [T.Decode(), crop]}, memory=memory)
    files = stoker.Loader(stoker.ImageFolder(tmp_path / "folder"), 8, transform={"image": crop})
    expected = epoch(files)["image"]
    for _ in range(2):
        np.testing.assert_array_equal(epoch(rows)["x"], expected)


def held_after_epoch(make_loader, *, keep):
    """The bytes that are still allocated after an epoch, with no help from the collector."""
    epoch(make_loader())
    gc.collect()
    gc.disable()
    tracemalloc.start()
    try:
        loader = make_loader()
        epoch(loader)
        if not keep:
            del loader
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()


@pytest.mark.parametrize(("storage", "copies"), [("gzip", 1), ("contiguous", 0)])
def test_the_text_members_of_a_compound_hold_it_once(tmp_path, storage, copies):
    names = [f"s{k}" for k in range(6)]
    table = np.zeros(4000, [("v", "f4", 500), *((name, "S8") for name in names)])
    for name in names:
        table[name] = [f"{name}-{row}" for row in range(len(table))]
    path = write(tmp_path / "a.h5", {"x": table}, **STORAGE[storage])
    source = stoker.HDF5(path).select([f"x.{name}" for name in names])
    found = epoch(stoker.Loader(source, 500))
    assert [found[f"x.{name}"][77] for name in names] == [f"{name}-77" for name in names]
    held = held_after_epoch(lambda: stoker.Loader(source, 500, threads=1), keep=True)
    assert held < (copies + 0.9) * table.nbytes


def test_a_damaged_image_does_not_keep_the_cache_alive(tmp_path):
    png = encode(photo(45, 70), "PNG")
    rows = [JPEG + bytes(100_000)] * 80 + [png[: len(png) // 2]]
    source = stoker.HDF5(write_ragged(tmp_path / "a.h5", [np.frombuffer(x, "u1") for x in rows]))
    options = {"transform": {"x": [T.Decode(), T.Resize((8, 8))]}, "on_error": "mask"}
    assert held_after_epoch(lambda: stoker.Loader(source, 9, **options), keep=False) < 4e6


def test_text_that_h5py_cannot_decode_can_be_checkpointed(tmp_path):
    source = stoker.HDF5(write(tmp_path / "a.h5", {"x": np.array([b"\xff\xfe", b"a"], "S5")}))
    first, second = stoker.Loader(source, 1), stoker.Loader(source, 1)
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert [batch["x"][0] for batch in second] == ["a"]
