"""HDF5 files, Zarr stores, what the two share, and the cache of their bytes and indexes."""

import contextlib
import random
import re
import shutil
import zipfile
from functools import partial

import h5py
import hdf5plugin
import numcodecs
import numpy as np
import scipy.sparse
import zarr

import stoker
from stoker.io.cache import database
from tests.sources.formats.hdf5.support import chunk_places, write
from tests.stress.damage.harms import in_bytes, in_json, within
from tests.stress.damage.places import locate
from tests.stress.damage.trials import COUNT, ROWS, UNKNOWN, Specimen, numbers, read_source

X = numbers(6, 8)
TEXT = np.array([f"row {k} é" * (k % 5) for k in range(ROWS)], object)
_DOCUMENTS = ("zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata")


def _reader(kind, path, folder, *arguments, remote=False, **options):
    def read(dice):
        place, access = locate(path, folder, remote)
        return read_source(kind(place, *arguments, **options, **access), dice)

    return read


def _marked(path, marks, size):
    return [(x.start(), size) for x in re.finditer(marks, path.read_bytes())]


def hdf5_chunks(folder, checked=False, **filters):
    path = write(folder / "a.h5", {"x": X}, chunks=(ROWS // 3, 6, 8), **filters)
    harms = {path: within(chunk_places(path, "x"))}
    reference = None if checked else partial(h5py.File, path)
    return Specimen(harms, _reader(stoker.HDF5, path, folder), reference)


def hdf5_tree(folder, remote=False, **filters):
    """The first kind of chunk index, which has no checksum."""
    path = write(folder / "a.h5", {"x": X}, chunks=(2, 6, 5), **filters)
    read = _reader(stoker.HDF5, path, folder, remote=remote)
    return Specimen({path: within(_marked(path, b"TREE\1", 600))}, read, partial(h5py.File, path))


def hdf5_latest(folder, remote=False):
    """Fixed and extensible arrays, a B-tree of version 2 and a fractal heap, all with checksums."""
    limits = {"fixed": None, "growing": (None, 6, 8), "tree": (None, None, 8)}
    with h5py.File(path := folder / "a.h5", "w", libver="latest") as file:
        for name, most in limits.items():
            file.create_dataset(name, data=X, chunks=(2, 6, 8), maxshape=most, compression=1)
        file.update({f"alias {k}": h5py.SoftLink("/fixed") for k in range(9)})
    marks = b"FAHD|FADB|EAHD|EAIB|EASB|EADB|BTHD|BTIN|BTLF|FRHP|FHDB|OHDR"
    read = _reader(stoker.HDF5, path, folder, list(limits), remote=remote)
    return Specimen({path: in_bytes(marks, reach=40)}, read)


def hdf5_headers(folder):
    """Of the first kind, without checksums: types, shapes, layouts, filters and attributes."""
    path = write(folder / "a.h5", {"x": X}, chunks=(ROWS // 3, 6, 8), compression=1, shuffle=True)
    with h5py.File(path, "a") as file:
        file["y"] = numbers(dtype="f4")
        file["y"].attrs.update(units=np.bytes_("K"), missing_value=-1.0)
        headers = [h5py.h5o.get_info(x.id) for x in file.values()]
    harm = within([(x.addr, x.hdr.space.total) for x in headers])
    read = _reader(stoker.HDF5, path, folder, ["x", "y"])
    return Specimen({path: harm}, read, partial(h5py.File, path))


def hdf5_heap(folder, remote=False):
    """h5py cannot be the reference: HDF5 loops for ever over a heap with a run of zeros."""
    with h5py.File(path := folder / "a.h5", "w") as file:
        file.create_dataset("text", data=TEXT, dtype=h5py.string_dtype())
        rows = file.create_dataset("ragged", (ROWS,), h5py.vlen_dtype("<i2"))
        rows[:] = [np.arange(k % 7, dtype="i2") for k in range(ROWS)]
        starts = {name: file[name].id.get_offset() for name in file}

    def reference():
        data = path.read_bytes()
        return {
            "text": _Rows(lambda k: _heap_object(data, starts["text"] + 16 * k, 1).split(b"\0")[0]),
            "ragged": _Rows(
                lambda k: np.frombuffer(_heap_object(data, starts["ragged"] + 16 * k, 2), "<i2")
            ),
        }

    spans = [(x, 16 * ROWS) for x in starts.values()] + 2 * _marked(path, b"GCOL", 1500)
    read = _reader(stoker.HDF5, path, folder, remote=remote)
    return Specimen({path: within(spans)}, read, reference)


def _heap_object(data, reference, itemsize):
    def word(at, size):
        assert at + size <= len(data)
        return int.from_bytes(data[at : at + size], "little")

    size, collection = word(reference, 4) * itemsize, word(reference + 4, 8)
    if not size or not collection:
        return b""
    at, found = collection + 16, []
    while at + 16 <= min(collection + word(collection + 8, 8), len(data)) and word(at, 2):
        if word(at, 2) == word(reference + 12, 4) and word(at + 8, 8) == size:
            found.append(data[at + 16 : at + 16 + size])
        at += 16 + -(-word(at + 8, 8) // 8) * 8
    return found[0]


class _Rows:
    def __init__(self, row, count=ROWS):
        self._row, self.shape = row, (count,)

    def __getitem__(self, k):
        return self._row(k)


def _files_in(store):
    files = sorted(x for x in store.rglob("*") if x.is_file())
    return [x for x in files if x.name in _DOCUMENTS], [
        x for x in files if x.name not in _DOCUMENTS
    ]


def _write_zarr(folder, version=3, values=X, **options):
    group = zarr.open_group(path := folder / "a.zarr", mode="w", zarr_format=version)
    group.create_array("x", data=values, chunks=(ROWS // 4, *values.shape[1:]), **options)
    return path


def _zarr(path, folder, harms, checked=False, remote=False):
    read = _reader(stoker.Zarr, path, folder, "x", remote=remote)

    def reference():
        store = zarr.storage.ZipStore(path) if path.is_file() else path
        if path.is_file() or (path / ".zmetadata").exists():
            return zarr.open_group(store, mode="r")
        return {"x": zarr.open_array(store, path="x", mode="r")}

    return Specimen(harms, read, None if checked else reference)


def zarr_chunks(folder, checked=False, remote=False, **options):
    path = _write_zarr(folder, **options)
    return _zarr(path, folder, dict.fromkeys(_files_in(path)[1], in_bytes()), checked, remote)


def zarr_shards(folder, location, checked, remote=False):
    plain, crc = zarr.codecs.BytesCodec(), [zarr.codecs.Crc32cCodec()] * checked
    sharding = zarr.codecs.ShardingCodec(
        chunk_shape=(ROWS // 12, 3, 8),
        codecs=[plain, zarr.codecs.ZstdCodec(), *crc],
        index_codecs=[plain, *crc],
        index_location=location,
    )
    return zarr_chunks(folder, checked, remote, serializer=sharding, compressors=None)


def zarr_metadata(folder, consolidated=False, **options):
    path = _write_zarr(folder, **options)
    if consolidated:
        zarr.consolidate_metadata(path)
        for name in (".zarray", ".zattrs"):  # They would come first.
            (path / "x" / name).unlink()
    documents = [path / ".zmetadata"] if consolidated else _files_in(path / "x")[0]
    return _zarr(path, folder, {x: in_json for x in documents if x.name != ".zattrs"})


def zarr_zip(folder, method, remote=False, **options):
    store = _write_zarr(folder, **options)
    with zipfile.ZipFile(path := folder / "a.zip", "w") as archive:
        for file in sorted(x for x in store.rglob("*") if x.is_file()):
            archive.writestr(
                zipfile.ZipInfo(str(file.relative_to(store))), file.read_bytes(), method
            )
    harm = in_bytes(b"PK", reach=50)
    if options:  # Plain chunks are read where they lie, without the zip's checksums.
        harm = within([(archive.start_dir, path.stat().st_size - archive.start_dir)])
    return _zarr(path, folder, {path: harm}, remote=remote)


def zarr_attributes(folder, version):
    """xarray's and OME's, in two stores that are compared. Few odd ones have an agreed meaning."""
    import xarray

    times = ("time", np.arange(ROWS), {"units": "hours since 2000-01-01", "calendar": "standard"})
    packing = {"scale_factor": 0.5, "add_offset": 1.0, "missing_value": 3, "units": "K"}
    flags = {"flag_values": [*range(9)], "flag_meanings": "a b c d e f g h i"}
    levels = [{"axes": [{"name": "time"}], "datasets": [{"path": "unused"}]}]
    variables = {"x": (("time", "v", "u"), X, packing), "code": ("time", numbers(), flags)}
    for name in ("a.zarr", "b.zarr"):
        dataset = xarray.Dataset(variables, {"time": times}, {"multiscales": levels, "run": 7})
        dataset.to_zarr(folder / name, zarr_format=version, consolidated=False)
    options = {"decode": True, "constants": {"run": "@run"}}
    read = _reader(stoker.Zarr, folder, folder, ["x", "code", "time"], **options)
    documents = [x for x in _files_in(folder)[0] if x.name in ("zarr.json", ".zattrs")]
    return Specimen(dict.fromkeys(documents, in_json), read, UNKNOWN)


def _write_cells(root, create):
    matrix = scipy.sparse.csr_array((X[:, 0] > 5) * X[:, 1])
    arrays = {"X/data": matrix.data, "X/indices": matrix.indices, "X/indptr": matrix.indptr}
    arrays |= {"kind/codes": numbers(dtype="i1") - 2, "kind/categories": np.arange(7) * 10}
    arrays |= {"hits": X.ravel(), "starts": np.cumsum([0, *numbers()])}
    for name, values in arrays.items():
        create(name, data=values)
    root["X"].attrs.update({"encoding-type": "csr_matrix", "shape": [ROWS, 8]})
    root["kind"].attrs["encoding-type"] = "categorical"
    return [x for x in arrays if x != "kind/categories"]


def _cells_in(root):
    def between(values, starts, k):
        first, last = root[starts][k : k + 2]
        assert 0 <= first <= last <= root[values].shape[0]
        return root[values][first:last]

    def dense(k):
        data, indices = (between(f"X/{x}", "X/indptr", k) for x in ("data", "indices"))
        shape = 1, root["X"].attrs["shape"][1]
        return scipy.sparse.coo_array((data, (0 * indices, indices)), shape).toarray()[0]

    return {
        "X": _Rows(dense),
        "kind": root["kind/codes"],
        "hits": _Rows(partial(between, "hits", "starts")),
    }


_CELLS = {"fields": ["X", "kind", "hits"], "offsets": {"hits": "starts"}}


def hdf5_cells(folder):
    """A CSR matrix, a categorical, and ragged rows by their offsets."""
    with h5py.File(path := folder / "a.h5", "w") as file:
        names = _write_cells(file, file.create_dataset)
        spans = [(file[x].id.get_offset(), file[x].nbytes) for x in names]

    @contextlib.contextmanager
    def reference():
        with h5py.File(path) as file:
            yield _cells_in(file)

    return Specimen({path: within(spans)}, _reader(stoker.HDF5, path, folder, **_CELLS), reference)


def zarr_cells(folder):
    root = zarr.open_group(path := folder / "a.zarr", mode="w")
    _write_cells(root, partial(root.create_array, compressors=None))
    documents, chunks = _files_in(path)
    harms = dict.fromkeys(documents, in_json) | dict.fromkeys(chunks, in_bytes())
    read = _reader(stoker.Zarr, path, folder, **_CELLS)
    return Specimen(harms, read, lambda: _cells_in(zarr.open_group(path, mode="r")))


def cache(folder, remote):
    """It holds fetched bytes, or what opening found out. Damage to it must cost only time."""
    for name in ("a.h5", "b.h5"):
        write(folder / name, {"x": X}, chunks=(4, 6, 8), compression=1)
    kept = folder / "cache"
    read_cached = _reader(stoker.HDF5, folder, folder, remote=remote, cache=kept)

    read_cached(random.Random(0))
    database.close_connections()
    shutil.copytree(kept, folder / "sound")

    def read(dice):
        found = read_cached(dice)
        database.close_connections()
        shutil.rmtree(kept)  # It has mended itself, and the next trial must not depend on how.
        shutil.copytree(folder / "sound", kept)
        assert len(found) == found["x", COUNT] + 1, "rows were masked"
        return found

    entries = sorted(kept.rglob("*.entry"), key=lambda x: x.stat().st_size)
    harms = {next(kept.rglob(database.LEDGER_NAME)): in_bytes(b"[0-9a-f]{32}", b"CREATE")}
    return Specimen(harms | dict.fromkeys(entries, in_bytes()), read, may_refuse=False)


_BLOSC = zarr.codecs.BloscCodec
_SHARDED = {"shards": (ROWS // 2, 6, 8), "filters": [zarr.codecs.TransposeCodec(order=(1, 0, 2))]}
KINDS = {
    "hdf5 gzip": partial(hdf5_chunks, checked=True, compression="gzip", shuffle=True),
    "hdf5 fletcher32": partial(hdf5_chunks, fletcher32=True),
    "hdf5 lzf": partial(hdf5_chunks, compression="lzf"),
    "hdf5 zstd": partial(hdf5_chunks, **hdf5plugin.Zstd()),
    "hdf5 lz4": partial(hdf5_chunks, **hdf5plugin.LZ4(nbytes=500)),
    "hdf5 blosc": partial(hdf5_chunks, **hdf5plugin.Blosc("blosclz")),
    "hdf5 blosc2": partial(hdf5_chunks, **hdf5plugin.Blosc2("lz4")),
    "hdf5 bitshuffle": partial(hdf5_chunks, **hdf5plugin.Bitshuffle(64)),
    "hdf5 tree": hdf5_tree,
    "hdf5 tree of gzip": partial(hdf5_tree, compression=1, shuffle=True),
    "hdf5 tree at a URL": partial(hdf5_tree, remote=True, compression=1),
    "hdf5 latest": hdf5_latest,
    "hdf5 latest at a URL": partial(hdf5_latest, remote=True),
    "hdf5 headers": hdf5_headers,
    "hdf5 heap": hdf5_heap,
    "hdf5 heap at a URL": partial(hdf5_heap, remote=True),
    "hdf5 cells": hdf5_cells,
    "zarr plain": partial(zarr_chunks, compressors=None),
    "zarr zstd": zarr_chunks,
    "zarr gzip": partial(zarr_chunks, checked=True, compressors=zarr.codecs.GzipCodec()),
    "zarr blosc": partial(zarr_chunks, compressors=_BLOSC(cname="lz4", shuffle="bitshuffle")),
    "zarr delta and lz4": partial(
        zarr_chunks, version=2, compressors=numcodecs.LZ4(), filters=numcodecs.Delta("<i4")
    ),
    "zarr text": partial(zarr_chunks, values=TEXT.astype("T"), compressors=None),
    "zarr shards": partial(zarr_shards, location="end", checked=True),
    "zarr shards unchecked": partial(zarr_shards, location="start", checked=False),
    "zarr shards at a URL": partial(zarr_shards, location="end", checked=False, remote=True),
    "zarr metadata": partial(zarr_metadata, compressors=_BLOSC()),
    "zarr metadata of shards": partial(zarr_metadata, **_SHARDED),
    "zarr metadata 2": partial(zarr_metadata, version=2, filters=numcodecs.Shuffle(4)),
    "zarr metadata consolidated": partial(zarr_metadata, version=2, consolidated=True),
    "zarr attributes": partial(zarr_attributes, version=3),
    "zarr attributes 2": partial(zarr_attributes, version=2),
    "zarr cells": zarr_cells,
    "zarr zip": partial(zarr_zip, method=zipfile.ZIP_STORED),
    "zarr zip of plain chunks": partial(zarr_zip, method=zipfile.ZIP_STORED, compressors=None),
    "zarr zip at a URL": partial(zarr_zip, method=zipfile.ZIP_DEFLATED, remote=True),
    "cache of indexes": partial(cache, remote=False),
    "cache of bytes": partial(cache, remote=True),
}
