"""The same rows and volumes, stored and opened in every way."""

import h5py
import numpy as np
import scipy.sparse
import zarr

import stoker
from tests.sources.ops.model import Model, boxed
from tests.sources.ops.support import OwnSource, joined

ROW_COUNTS = (70, 3, 101, 46)
OTHER_CUTS = [31, 150]
VOLUME_SHAPES = [(9 + k % 3, 12 - k % 4, 10 + k % 5) for k in range(14)]
# These fit no tight budget, and so take the route that they are named after.
TIGHT_ROUTES = ["streamed", "mapped", "unmapped", "zarr", "remote", "joined", "concatenated"]


def arrays_of(rng, leading, shape):
    return {
        "a": rng.random((*leading, 2, *shape), np.float32),
        "b": rng.integers(-999, 999, (*leading, 2, *shape), np.int16),
        "mask": (
            rng.integers(1, 4, (*leading, *shape)) * (rng.random((*leading, *shape)) < 0.02)
        ).astype("u1"),
        "label": rng.integers(0, 1 << 40, leading),
    }


def rows_of(rng, count):
    lengths = rng.integers(0, 60, count) * (rng.random(count) < 0.9)
    return arrays_of(rng, (count,), (11, 13)) | {
        "hits": boxed([rng.random((n, 3), np.float32) for n in lengths]),
        "genes": (rng.random((count, 130)) * (rng.random((count, 130)) < 0.3)).astype("f4"),
        "name": boxed([f"row {x}" for x in rng.integers(999, size=count)]),
    }


def datasets_of(arrays):
    """With ragged rows flat, and the genes sparse."""
    arrays = dict(arrays)
    if "hits" in arrays:
        arrays["hit_offsets"] = np.cumsum([0, *map(len, arrays["hits"])])
        arrays["hits"] = np.concatenate(arrays["hits"].tolist())
    if "genes" in arrays:
        matrix = scipy.sparse.csr_matrix(arrays.pop("genes"))
        arrays |= {f"genes/{x}": getattr(matrix, x) for x in ("data", "indices", "indptr")}
    return arrays


def some_chunks(rng, values):
    longest = (9 if values.ndim > 2 else 200, *[9] * values.ndim)
    sides = zip(values.shape, longest, strict=False)
    return tuple(int(rng.integers((n > 1) + 1, min(n, most) + 1)) for n, most in sides)


def mark_sparse(group, arrays):
    if "genes" in arrays:
        shape = list(arrays["genes"].shape)
        group["genes"].attrs.update({"encoding-type": "csr_matrix", "shape": shape})


def save_hdf5(path, arrays, rng, compression):
    """Every dataset of every file gets chunks of its own."""
    with h5py.File(path, "w") as file:
        for name, values in datasets_of(arrays).items():
            chunks = some_chunks(rng, values)
            if not compression and rng.random() < 0.7:
                chunks = (*chunks[:1], *values.shape[1:]) if rng.random() < 0.5 else None
            options = {"chunks": chunks, "compression": compression} if values.ndim else {}
            dtype = h5py.string_dtype() if values.dtype == object else None
            file.create_dataset(name, data=values, dtype=dtype, **options)
        mark_sparse(file, arrays)
    return path


def save_zarr(path, arrays, rng):
    group = zarr.open_group(path, mode="w")
    for name, values in datasets_of(arrays).items():
        # Each chunk is a file, so they are larger here.
        chunks = tuple(
            min(3 * n, m) for n, m in zip(some_chunks(rng, values), values.shape, strict=True)
        )
        dtype, config = (
            str if values.dtype == object else values.dtype,
            {"write_empty_chunks": True},
        )
        group.create_array(name, shape=values.shape, dtype=dtype, chunks=chunks, config=config)[
            ...
        ] = values
    mark_sparse(group, arrays)
    return path


class Data:
    """Files of rows and of volumes in a folder, which `server` serves."""

    def __init__(self, folder, server):
        rng, self._server = np.random.default_rng(0), server
        rows = [rows_of(rng, count) for count in ROW_COUNTS]
        volumes = [arrays_of(rng, (), shape) for shape in VOLUME_SHAPES]
        cut = {name: np.split(x, OTHER_CUTS) for name, x in joined(rows).items()}
        recut = [{name: x[k] for name, x in cut.items()} for k in range(len(OTHER_CUTS) + 1)]
        self._paths = {}
        for kind, files in (("rows", rows), ("recut", recut), ("volumes", volumes)):
            for how in (None, "gzip"):
                self._paths[kind, how] = [
                    save_hdf5(folder / f"{kind}-{how}-{k}.h5", x, rng, how)
                    for k, x in enumerate(files)
                ]
        self._paths["rows", "zarr"] = [
            save_zarr(folder / f"{k}.zarr", x, rng) for k, x in enumerate(rows)
        ]
        volumes = [{name: np.asarray(x)[np.newaxis] for name, x in v.items()} for v in volumes]
        self._files = {"rows": rows, "recut": recut, "volumes": volumes}

    def open(self, kind, route, rng, names=None, files=slice(None)):
        """A source and its model."""
        if route == "joined":
            return self._joined(kind, rng)
        if route == "concatenated":
            return self._concatenated(kind, rng)
        names = names or list(self._files[kind][0])
        arrays = [{name: x[name] for name in names} for x in self._files[kind][files]]
        if route in ("arrays", "own"):
            whole = joined(arrays)
            if route == "arrays" and "hits" in whole:
                return stoker.Arrays(whole | {"hits": list(whole["hits"])}), Model.of([whole])
            return (stoker.Arrays if route == "arrays" else OwnSource)(whole), Model.of([whole])
        how = {"mapped": None, "unmapped": None, "zarr": "zarr"}.get(route, "gzip")
        paths = self._paths[kind, how][files]
        options = {"sample_axis": None if kind == "volumes" else 0, "mmap": route != "unmapped"}
        if "hits" in names:
            options["offsets"] = {"hits": "hit_offsets"}
        if route == "remote":
            paths = [self._server.url(path.name) for path in paths]
            options["storage_options"] = self._server.storage_options
        kind = stoker.Zarr if route == "zarr" else stoker.HDF5
        return kind(paths, names, **options), Model.of(arrays)

    def _joined(self, kind, rng):
        names = rng.permutation(list(self._files[kind][0])).tolist()
        if kind == "volumes":
            other = self.open(kind, rng.choice(["streamed", "mapped"]), rng, names[2:])
        else:
            route = rng.choice(["streamed", "streamed", "mapped", "remote", "arrays", "own"])
            other = self.open("recut", route, rng, names[2:])
        source, model = self.open(kind, "streamed", rng, names[:2])
        return stoker.join([source, other[0]]), model.join(other[1], in_step=True)

    def _concatenated(self, kind, rng):
        routes = ["streamed", "mapped", "remote"] + ["zarr", "arrays", "own"] * (kind == "rows")
        source, model = self.open(kind, "streamed", rng, files=slice(2))
        other = self.open(kind, rng.choice(routes), rng, files=slice(2, None))
        return stoker.concat([source, other[0]]), model.concat(other[1], len(source))
