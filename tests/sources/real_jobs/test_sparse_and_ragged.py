import collections
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse
import zarr

import stoker
from tests.sources.real_jobs import files
from tests.sources.real_jobs.support import (
    AMPLE,
    assert_each_once,
    cook,
    ids_of,
    kept_and_streamed,
    padded,
    samples_of,
    two_epochs,
)


def dense(group):
    arrays = tuple(group[name][:] for name in ("data", "indices", "indptr"))
    return scipy.sparse.csr_matrix(arrays, tuple(group.attrs["shape"])).toarray()


@kept_and_streamed("2500kB")
def test_single_cells(memory):
    files.atlas()
    kinds = {}
    for path in sorted(Path("atlas").iterdir()):
        with h5py.File(path) as file:
            label = file["obs/cell_type"]
            names = label["categories"].asstr()[:][label["codes"][:]]
            kinds |= zip((row.tobytes() for row in dense(file["X"])), names, strict=True)

    job = cook("Single cells", memory, 16)
    assert sorted(job["names"]) == sorted(set(kinds.values()))
    held_out = [row.tobytes() for row in job["held_out"].column("counts")]
    for batches in two_epochs(job["loader"], memory):
        cells = [(x["counts"].tobytes(), job["names"][x["label"]]) for x in samples_of(batches)]
        assert sorted([*cells, *((row, kinds[row]) for row in held_out)]) == sorted(kinds.items())
    counts = collections.Counter(kinds[row] for row in held_out)
    for name, count in collections.Counter(kinds.values()).items():
        assert abs(counts[name] - count / 10) <= 1


@pytest.mark.parametrize(
    ("name", "matrix", "label"),
    [
        ("anndata_0.7.0.h5ad", "X", "obs_cat"),
        ("anndata_0.7.0.zarr.zip", "raw/X", "obs_cat"),
        ("pbmc68k_reduced.zarr.zip", "layers/counts", "bulk_labels"),
    ],
)
def test_cells_that_anndata_wrote(shared_data, name, matrix, label):
    path = shared_data / "cells" / name
    if name.endswith(".zip"):
        with zipfile.ZipFile(path) as archive:
            archive.extractall("unpacked")
        # This zarr-python cannot open the root, whose consolidated metadata has a newer type.
        source, node = stoker.Zarr, lambda key: zarr.open(f"unpacked/{key}", mode="r")
    else:
        source, node = stoker.HDF5, h5py.File(path).get
    old = "0.7.0" in name
    codes = node(f"obs/{label}" if old else f"obs/{label}/codes")[:]
    names = node(f"obs/__categories/{label}" if old else f"obs/{label}/categories")[:]

    cells = source(path, {"counts": matrix, "label": f"obs/{label}"})
    assert list(cells.categories["label"]) == [x.decode() if type(x) is bytes else x for x in names]
    expected = [{"counts": x, "label": y} for x, y in zip(dense(node(matrix)), codes, strict=True)]
    loader = stoker.Loader(cells, 16, shuffle=True, ids=True)
    assert_each_once(two_epochs(loader, AMPLE, compressed=False), expected)


def assert_padded(epochs, name, rows, labels, multiple=1):
    """`labels` is a dict of the other fields. Returns the largest share of padding in an epoch."""
    for batches in epochs:
        assert sorted(ids_of(batches)) == list(range(len(rows)))
        for batch in batches:
            chosen = [rows[k] for k in batch["_id"]]
            lengths = [len(row) for row in chosen]
            longest = -(-max(lengths) // multiple) * multiple
            expected = np.array([padded(row, (longest, *row.shape[1:])) for row in chosen])
            np.testing.assert_array_equal(batch[name], expected, strict=True)
            assert batch[f"{name}_size"].ravel().tolist() == lengths
            for key, values in labels.items():
                np.testing.assert_array_equal(batch[key], values[batch["_id"]], strict=True)
    delivered = max(sum(batch[name].size for batch in batches) for batches in epochs)
    return 1 - sum(row.size for row in rows) / delivered


@kept_and_streamed("1200kB")
def test_particles(memory):
    files.particles()
    with h5py.File("events.h5") as file:
        rows = np.split(file["hits"][:], file["hit_offsets"][1:-1])
        labels = {"label": file["label"][:]}
    epochs = two_epochs(cook("Particles", memory, 8)["loader"], memory)
    assert assert_padded(epochs, "hits", rows, labels) < 0.2


@kept_and_streamed("1MB")
def test_audio(memory):
    files.speech()
    with h5py.File("speech.h5") as file:
        rows, labels = list(file["wave"][:]), {"speaker": file["speaker"][:]}
    epochs = two_epochs(cook("Audio", memory, 8)["loader"], memory, compressed=False)
    assert assert_padded(epochs, "wave", rows, labels, multiple=160) < 0.2
