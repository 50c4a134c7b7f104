"""Each format: how its own library writes given arrays, and how Stoker opens them.

`write(folder, files, rng)` takes a dict of arrays for each file, and gives what `open` needs.
`open(written, names, at, **options)` passes each path through `at`, which may make it a URL.
"""

import io
import json
import shutil
import tarfile
from dataclasses import dataclass
from functools import partial

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse
import zarr
from PIL import Image

import stoker
from tests.sources.ops.support import OwnSource

NUMBERS = ("a", "b", "mask", "label")
# "kind" is the number of a row's file, so formats that cannot be opened in part may have it.
CONVENTIONS = (*NUMBERS, "name", "hits", "genes", "kind", "cell")
CELLS = np.array(["B", "T", "NK", "other"], object)
PLACES = ("local", "mapped", "http", "s3")


@dataclass(frozen=True)
class Format:
    write: object
    open: object
    fields: tuple
    places: tuple = PLACES
    is_one_file: bool = False  # To `windows` and `group_ids`.
    has_equal_files: bool = False
    opens_in_part: bool = True  # Whether what `write` gave is a list with an entry for each file.
    takes_volumes: bool = False
    boxes_volumes: bool = False  # As Python objects, since their shapes differ.


def some_chunks(rng, shape, times=1):
    longest = (9 if len(shape) > 2 else 200, *[9] * len(shape))
    sides = zip(shape, longest, strict=False)
    return tuple(min(times * int(rng.integers(2, most + 1)), n) for n, most in sides)


def fill_group(group, arrays, create, rng):
    """With ragged rows flat, and AnnData's sparse matrices and categoricals."""
    arrays, notes = dict(arrays), {}
    if "hits" in arrays:
        arrays["hit_offsets"] = np.cumsum([0, *map(len, arrays["hits"])])
        arrays["hits"] = np.concatenate(arrays["hits"].tolist())
        matrix = scipy.sparse.csr_matrix(arrays.pop("genes"))
        arrays |= {f"genes/{x}": getattr(matrix, x) for x in ("data", "indices", "indptr")}
        notes["genes"] = {"encoding-type": "csr_matrix", "shape": list(matrix.shape)}
        group.attrs["kind"] = kind = int(arrays.pop("kind")[0])
        order = rng.permutation(len(CELLS)) if kind else np.arange(len(CELLS))
        arrays["cell/codes"] = order.argsort().astype("i1")[arrays.pop("cell")]
        arrays["cell/categories"] = CELLS[order]
        notes["cell"] = {"encoding-type": "categorical"}
    for name, values in arrays.items():
        create(group, name, values, rng)
    for name, attributes in notes.items():
        group[name].attrs.update(attributes)


def conventions(names, volumes):
    return {
        "fields": [x for x in names if x != "kind"],
        "sample_axis": None if volumes else 0,
        "offsets": {"hits": "hit_offsets"} if "hits" in names else None,
        "constants": {"kind": "@kind"} if "kind" in names else None,
    }


def create_dataset(group, name, values, rng, **filters):
    """Every dataset of every file gets chunks of its own."""
    chunks, dtype = some_chunks(rng, values.shape), None
    if not filters and rng.random() < 0.8:
        chunks = (*chunks[:1], *values.shape[1:]) if rng.random() < 0.5 else None
    if values.dtype == object:
        dtype = h5py.vlen_dtype(np.int64) if name == "tokens" else h5py.string_dtype()
        filters.pop("fletcher32", None)
    options = {"chunks": chunks, **filters} if values.ndim else {}
    group.create_dataset(name, data=values, dtype=dtype, **options)


def write_hdf5(folder, files, rng, **filters):
    for number, arrays in enumerate(files):
        with h5py.File(folder / f"{number}.h5", "w") as file:
            fill_group(file, arrays, partial(create_dataset, **filters), rng)
    return [folder / f"{number}.h5" for number in range(len(files))]


def open_arrays_of(kind, paths, names, at, volumes=False, **options):
    return kind([*map(at, paths)], **conventions(names, volumes), **options)


def write_groups(folder, files, rng):
    create = partial(create_dataset, compression="lzf", shuffle=True, fletcher32=True)
    with h5py.File(folder / "runs.h5", "w") as file:
        for number, arrays in enumerate(files):
            fill_group(file.create_group(f"run_{number}"), arrays, create, rng)
    return [(folder / "runs.h5", f"run_{number}") for number in range(len(files))]


def open_groups(groups, names, at, volumes=False, **options):
    options |= conventions(names, volumes)
    return stoker.HDF5(at(groups[0][0]), groups=[name for _, name in groups], **options)


def write_unusual(folder, files, rng):
    """Packed, through a filter that only h5py reads, along the last axis, and big-endian."""
    for number, arrays in enumerate(files):
        with h5py.File(folder / f"{number}.h5", "w") as file:
            scale, offset = np.float32(2.0 ** -(6 + number % 3)), np.float32(number)
            packed = ((arrays["a"] - offset) / scale).astype("i2")
            create_dataset(file, "a", packed, rng, compression="gzip")
            file["a"].attrs.update({"scale_factor": scale, "add_offset": offset})
            create_dataset(file, "b", arrays["b"], rng, scaleoffset=0)
            create_dataset(file, "mask", np.moveaxis(arrays["mask"], 0, -1), rng, shuffle=True)
            file["label"] = arrays["label"].astype(">i8")
    return [folder / f"{number}.h5" for number in range(len(files))]


def open_unusual(paths, names, at, **options):
    axes = {name: -1 if name == "mask" else 0 for name in names}
    return stoker.HDF5([*map(at, paths)], names, sample_axis=axes, decode=True, **options)


def write_group_axis(folder, files, rng):
    stacked = {name: np.stack([x[name] for x in files]) for name in files[0]}
    with h5py.File(folder / "runs.h5", "w") as file:
        create_dataset(file, "a", stacked["a"], rng, compression="gzip")
        file["b"], file["kind"] = stacked["b"], stacked["kind"][:, 0]
        table = np.empty(stacked["label"].shape, [("label", "i8"), ("mask", "u1", (11, 13))])
        table["label"], table["mask"] = stacked["label"], stacked["mask"]
        create_dataset(file, "table", table, rng, compression="gzip")
    return folder / "runs.h5"


def open_group_axis(path, names, at, **options):
    fields = {x: f"table.{x}" if x in ("label", "mask") else x for x in names}
    return stoker.HDF5(at(path), fields, group_axis=0, **options)


def write_zarr(folder, files, rng, version=3, sharded=False, zipped=False):
    def create(group, name, values, rng):
        # Each chunk costs a millisecond to write, so they are larger here.
        chunks = some_chunks(rng, values.shape, times=4)
        options = {"chunks": chunks, "config": {"write_empty_chunks": True}}
        if sharded and values.ndim:
            options["shards"] = tuple(side * int(rng.integers(1, 4)) for side in chunks)
        if values.dtype != object and rng.random() < 0.3:
            options["compressors"] = None
        dtype = str if values.dtype == object else values.dtype
        group.create_array(name, shape=values.shape, dtype=dtype, **options)[...] = values

    paths = [folder / f"{number}.zarr" for number in range(len(files))]
    for path, arrays in zip(paths, files, strict=True):
        fill_group(zarr.open_group(path, mode="w", zarr_format=version), arrays, create, rng)
    return [folder / shutil.make_archive(x, "zip", x) for x in paths] if zipped else paths


def encoded(name, value):
    stream = io.BytesIO()
    if name == "photo":
        Image.fromarray(value.pixels.transpose(1, 2, 0)).save(stream, "PNG")
    elif name in ("name", "label"):
        stream.write(str(value).encode())
    elif name == "tokens":
        stream.write(json.dumps({"tokens": value.tolist()}).encode())
    else:
        np.save(stream, value)
    return stream.getvalue()


def arrow(name, values):
    if name == "photo":
        return pa.array([{"bytes": encoded(name, x), "path": None} for x in values])
    if name in ("hits", "tokens"):
        flat = arrow("", np.concatenate(values.tolist()))
        return pa.ListArray.from_arrays(np.cumsum([0, *map(len, values)]), flat)
    column = pa.array(values.ravel())
    for length in reversed(values.shape[1:]):
        column = pa.FixedSizeListArray.from_arrays(column, length)
    return column


def write_parquet(folder, files, rng):
    for number, arrays in enumerate(files):
        table = pa.table({name: arrow(name, x) for name, x in arrays.items()})
        pq.write_table(table, folder / f"{number}.parquet", row_group_size=rng.integers(3, 20))
    return [folder / f"{number}.parquet" for number in range(len(files))]


def open_parquet(paths, names, at, **options):
    return stoker.Parquet([*map(at, paths)], names, **options)


def extension(name):
    known = {"photo": "png", "name": "txt", "label": "cls", "tokens": "json"}
    return known.get(name, f"{name}.npy")


def members(arrays):
    """The field, the file's name and the bytes of each value."""
    if not arrays["label"].ndim:  # One volume.
        arrays = {name: x[np.newaxis] for name, x in arrays.items()}
    for row in range(len(arrays["label"])):
        for name, values in arrays.items():
            yield name, f"{row}.{extension(name)}", encoded(name, values[row])


def write_tar(folder, files, rng, compression=""):
    paths = [folder / f"{number}.tar{compression and '.gz'}" for number in range(len(files))]
    for path, arrays in zip(paths, files, strict=True):
        with tarfile.open(path, f"w:{compression}", format=tarfile.USTAR_FORMAT) as tar:
            for _, name, data in members(arrays):
                info = tarfile.TarInfo(name)
                info.size = len(data)
                tar.addfile(info, io.BytesIO(data))
    return paths


def open_tar(paths, names, at, volumes=False, **options):
    fields = {x: "json.tokens" if x == "tokens" else extension(x) for x in names}
    return stoker.Tar([*map(at, paths)], fields, **options)


def write_files(folder, files, rng):
    written = [[] for _ in files]
    for number, arrays in enumerate(files):
        for field, name, data in members(arrays):
            (path := folder / f"{number}-{name}").write_bytes(data)
            written[number].append((field, path))
    return written


def open_files(written, names, at, volumes=False, **options):
    paths = {x: [at(path) for each in written for y, path in each if y == x] for x in names}
    return stoker.Files(paths, **options)


def write_image_folder(folder, files, rng, archive=None):
    for number, arrays in enumerate(files):
        (classes := folder / "photos" / f"{number:03}").mkdir(parents=True)
        for row, photo in enumerate(arrays["photo"]):
            (classes / f"{row:05}.png").write_bytes(encoded("photo", photo))
    root = folder / "photos"
    return folder / shutil.make_archive(root, archive, root) if archive else root


def open_image_folder(root, names, at, **options):
    source = stoker.ImageFolder(at(root), **options)
    return source.select({x: "image" if x == "photo" else "label" for x in names})


def whole(folder, files, rng):
    return {name: np.concatenate([x[name] for x in files]) for name in files[0]}


def write_npy(folder, files, rng):
    for name, values in whole(folder, files, rng).items():
        np.save(folder / f"{name}.npy", values)
    return folder


def open_npy(folder, names, at, **options):
    return stoker.Arrays({name: at(folder / f"{name}.npy") for name in names}, **options)


def open_arrays(arrays, names, at):
    forms = {"hits": list, "tokens": list, "genes": scipy.sparse.csr_matrix}
    return stoker.Arrays({name: forms.get(name, np.asarray)(arrays[name]) for name in names})


def open_dataset(arrays, names, at):
    return stoker.from_dataset(list(zip(*(arrays[name] for name in names), strict=True)), names)


def open_own(arrays, names, at):
    return OwnSource({name: arrays[name] for name in names})


_hdf5 = partial(Format, fields=(*CONVENTIONS, "tokens"), takes_volumes=True)
_open_hdf5 = partial(open_arrays_of, stoker.HDF5)
_zarr = partial(Format, open=partial(open_arrays_of, stoker.Zarr), fields=CONVENTIONS)
_tar = partial(Format, open=open_tar, fields=(*NUMBERS, "name", "photo", "tokens"))
_one = partial(Format, is_one_file=True, opens_in_part=False)
_photos = partial(_one, open=open_image_folder, fields=("photo", "kind"))
_in_memory = partial(_one, whole, fields=(*NUMBERS, "name", "hits", "genes", "tokens"), places=())

FORMATS = {
    "HDF5, gzip": _hdf5(partial(write_hdf5, compression="gzip"), _open_hdf5),
    "HDF5, plain": _hdf5(write_hdf5, _open_hdf5),
    "HDF5, groups": _hdf5(write_groups, open_groups),
    "HDF5, unusual": Format(write_unusual, open_unusual, NUMBERS),
    "HDF5, group axis": Format(
        write_group_axis,
        open_group_axis,
        (*NUMBERS, "kind"),
        has_equal_files=True,
        opens_in_part=False,
    ),
    "Zarr 2": _zarr(partial(write_zarr, version=2)),
    "Zarr 3": _zarr(write_zarr),
    "Zarr, sharded": _zarr(partial(write_zarr, sharded=True), takes_volumes=True),
    "Zarr, zipped": _zarr(partial(write_zarr, zipped=True)),
    "Parquet": Format(
        write_parquet, open_parquet, (*NUMBERS, "name", "hits", "genes", "tokens", "photo")
    ),
    "Tar": _tar(write_tar, takes_volumes=True, boxes_volumes=True),
    "Tar, gzip": _tar(partial(write_tar, compression="gz")),
    "Files": Format(
        write_files,
        open_files,
        (*NUMBERS, "name", "photo"),
        is_one_file=True,
        takes_volumes=True,
        boxes_volumes=True,
    ),
    "ImageFolder": _photos(write_image_folder, places=("local", "mapped", "s3")),
    "ImageFolder, zip": _photos(partial(write_image_folder, archive="zip")),
    "ImageFolder, tar": _photos(partial(write_image_folder, archive="tar")),
    "Arrays of .npy": _one(write_npy, open_npy, (*NUMBERS, "genes")),
    "Arrays": _in_memory(open_arrays),
    "from_dataset": _in_memory(open_dataset),
    "Source": _in_memory(open_own),
}
