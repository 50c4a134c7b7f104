"""One data set in each of the ways that ranks fill shared memory."""

import contextlib
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr

import stoker
from tests.loader.support import WIDTH, checked_ids, flat, rows_of

ROWS, CHUNK_ROWS = 640, 16
IDS = np.arange(ROWS)
_CHUNKS = {"chunks": (CHUNK_ROWS, WIDTH)}
HDF5_STORAGE = {
    "gzip": _CHUNKS | {"compression": 1},
    "narrow chunks": {"chunks": (50, 7), "compression": 1, "shuffle": True},
    "contiguous": {},
    "h5py": _CHUNKS | {"scaleoffset": 0},
}
ZARR_STORAGE = {
    "zarr": _CHUNKS,
    "shards": _CHUNKS | {"shards": (8 * CHUNK_ROWS, WIDTH)},
    "zarr-python": _CHUNKS | {"compressors": {"name": "numcodecs.bz2", "configuration": {}}},
}
KINDS = [*HDF5_STORAGE, *ZARR_STORAGE, "parquet"]


def write(folder: Path, kind: str, values=None) -> Path:
    """Counting data, unless `values` stand in for "x"."""
    values = rows_of(IDS) if values is None else values
    if kind in HDF5_STORAGE:
        with h5py.File(path := folder / f"{kind}.h5", "w") as file:
            file.create_dataset("x", data=values, **HDF5_STORAGE[kind])
            file["y"] = IDS
    elif kind in ZARR_STORAGE:
        group = zarr.open_group(path := folder / f"{kind}.zarr", mode="w")
        group.create_array("x", data=values, **ZARR_STORAGE[kind])
        group.create_array("y", data=IDS)
    else:
        rows = pa.FixedSizeListArray.from_arrays(values.ravel(), WIDTH)
        path = folder / "rows.parquet"
        pq.write_table(pa.table({"x": rows, "y": IDS}), path, row_group_size=4 * CHUNK_ROWS)
    return path


def rank_of(source, rank=0, world_size=2, **options):
    source = stoker.open(source) if isinstance(source, Path) else source
    options = {"shuffle": True, "threads": 2, "shard": (rank, world_size)} | options
    return stoker.Loader(source, 20, **options)


def epoch(loader):
    """The ids of an epoch of counting data, whose values must be right."""
    return flat(map(checked_ids, loader))


def kept_buffer(loader, name="x"):
    """The loader must have begun an epoch."""
    readers = loader._engine._pipeline.reader._columns
    return next(x.buffer for x in readers if x.span.column.name == name)


def segments_of(process="self"):
    """The descriptors of the segments that a process has open."""
    found = []
    for link in Path(f"/proc/{process}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # It was closed meanwhile.
            if str(link.readlink()).startswith("/memfd:stoker-"):
                found.append(link)
    return found
