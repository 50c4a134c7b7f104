"""scDataset on the `.h5ad` itself, under a DataLoader with lasting workers."""

import functools

import anndata
import h5py
import numpy as np
import scipy.sparse
import torch
from scdataset import BlockShuffling, scDataset
from torch.utils.data import DataLoader

from benchmarks.peers import workloads as w

# All workers together hold about what Stoker's window does. Blocks of 16 rows are its default, but
# they are shorter than a chunk, and much slower.
_BLOCK_ROWS, _MIXED_BATCHES = 64, 32


class _Cells:
    """Each worker opens the file once."""

    def __init__(self, setting: w.Setting) -> None:
        self._path = setting.data / "cells.h5ad"
        with h5py.File(self._path) as file:
            self._labels = file["obs/cell_type/codes"][...]

    @functools.cached_property
    def _rows(self) -> anndata.abc.CSRDataset:
        return anndata.io.sparse_dataset(h5py.File(self._path)["X"])

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, ids: np.ndarray) -> tuple[scipy.sparse.csr_matrix, np.ndarray]:
        return self._rows[ids], self._labels[ids]


def _batch(fetched: tuple, ids: np.ndarray) -> list[torch.Tensor]:
    """Rows leave the workers sparse, which is faster than dense through shared memory."""
    rows, labels = (field[ids] for field in fetched)
    return [torch.from_numpy(x) for x in (rows.data, rows.indices, rows.indptr, labels)]


def cells(setting: w.Setting) -> w.Epoch:
    fetch_factor = max(_MIXED_BATCHES // setting.cores, 1)
    dataset = scDataset(
        _Cells(setting),
        BlockShuffling(block_size=_BLOCK_ROWS),
        w.CELLS_BATCH,
        fetch_factor=fetch_factor,
        batch_callback=_batch,
    )
    loader = DataLoader(
        dataset,
        batch_size=None,
        num_workers=setting.cores,
        prefetch_factor=fetch_factor + 1,
        persistent_workers=True,
    )
    dense = np.empty((w.CELLS_BATCH, w.GENES), np.float32)

    def epoch() -> int:
        count = 0
        for *arrays, labels in loader:
            rows = scipy.sparse.csr_matrix(tuple(x.numpy() for x in arrays), (len(labels), w.GENES))
            count += len(rows.toarray(out=dense[: len(labels)]))
        return count

    return epoch
