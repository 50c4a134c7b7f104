"""Writes the same content in each format, and opens it locally or at a URL."""

import warnings

import h5py
import numpy as np
import zarr

import stoker


class Format:
    """Content is a dict by path. "group@name" and "@name" are attributes."""

    def __init__(self, name, folder, server=None):
        self.name, self.folder, self.server = name, folder, server
        self.is_hdf5 = name == "hdf5"

    def write(self, stem, content):
        path = self.folder / f"{stem}.{'h5' if self.is_hdf5 else 'zarr'}"
        (_write_hdf5 if self.is_hdf5 else self._write_zarr)(path, content)
        return path

    def write_all(self, *contents):
        return [self.write("abcdefghijklmnop"[k], x) for k, x in enumerate(contents)]

    def open(self, paths, *arguments, **options):
        paths = paths if isinstance(paths, list) else [paths]
        if self.server:
            paths = [self.server.s3_url(path) for path in paths]
            options["storage_options"] = self.server.storage_options
        return (stoker.HDF5 if self.is_hdf5 else stoker.Zarr)(paths, *arguments, **options)

    def of(self, contents, *arguments, **options):
        return self.open(self.write_all(*contents), *arguments, **options)

    def _write_zarr(self, path, content):
        with warnings.catch_warnings(action="ignore"):
            root = zarr.open_group(path, mode="w", zarr_format=int(self.name[-1]))
            for key, value in content.items():
                holder, at, name = key.partition("@")
                if at:
                    node = root if not holder else root.get(holder)
                    node = root.require_group(holder) if node is None else node
                    node.attrs[name] = np.asarray(value).tolist()
                    continue
                values = np.asarray(value)
                values = values.astype("T") if values.dtype.kind == "U" else values
                options = {"chunks": _chunks(values), "config": {"write_empty_chunks": True}}
                root.create_array(key, data=values, **options)


def _write_hdf5(path, content):
    with h5py.File(path, "w") as file:
        for key, value in content.items():
            holder, at, name = key.partition("@")
            if at:
                node = file[holder or "/"] if (holder or "/") in file else file.create_group(holder)
                node.attrs[name] = value
                continue
            values = np.asarray(value)
            values = values.astype(h5py.string_dtype()) if values.dtype.kind == "U" else values
            options = {"chunks": _chunks(values), "compression": "gzip"}
            file.create_dataset(key, data=values, **options if values.ndim and values.size else {})


def _chunks(values):
    """A few along each axis, with a short one at the end."""
    return tuple(length // 3 + 1 for length in values.shape)


def sparse(path, matrix, index_type="i4"):
    """As AnnData stores a SciPy matrix."""
    return {
        f"{path}/data": matrix.data,
        f"{path}/indices": matrix.indices.astype(index_type),
        f"{path}/indptr": matrix.indptr.astype(index_type),
        f"{path}@encoding-type": f"{matrix.format}_matrix",
        f"{path}@shape": matrix.shape,
    }


def categorical(path, names, codes):
    return {
        f"{path}/codes": np.asarray(codes, "i1"),
        f"{path}/categories": names,
        f"{path}@encoding-type": "categorical",
    }


def genes(names):
    return {"var/gene": list(names), "var@_index": "gene"}


def assert_rows(source, name, expected):
    """Each sample alone, and all of them through a shuffling loader if they make batches."""
    assert len(source) == len(expected)
    for row in {0, len(expected) // 2, len(expected) - 1}:
        np.testing.assert_array_equal(source[row][name], expected[row])
    if -1 in source.fields[name].shape:
        return
    seen = []
    with stoker.Loader(source.select([name]), 4, shuffle=True, ids=True) as loader:
        for batch in loader:
            for row, values in zip(batch["_id"].tolist(), batch[name], strict=True):
                assert np.shape(values) == np.shape(expected[row])
                np.testing.assert_array_equal(values, expected[row])
                seen.append(row)
    assert sorted(seen) == list(range(len(expected)))
