"""100,000 x 20,000 CSR counts, 1,500 a row, in a gzip `.h5ad`: shuffle, dense batches of 512.

`memory` is a quarter of the sparse rows' decoded size. `make peers ONLY=cells` installs the peers.
"""

from pathlib import Path

import h5py
import numpy as np

import stoker
from benchmarks import measure
from benchmarks.datasets import CLASSES, made, write_gzip
from benchmarks.peers import harness
from benchmarks.peers import workloads as w
from benchmarks.suites.h5_gzip import LIMIT, inflate_alone
from benchmarks.threads import epochs

CELLS, VALUES = 100_000, 1500
MEMORY = CELLS * VALUES * 8 // 4
_LEADS = {"annbatch": 1, "scdataset": 3}


def run(folder: Path) -> None:
    data = made(folder / "cells", write_cells)
    path = data / "cells.h5ad"
    source = stoker.HDF5(path, {"x": "X", "label": "obs/cell_type"})
    loader = stoker.Loader(source, w.CELLS_BATCH, shuffle=True, memory=MEMORY)
    limit = inflate_alone([path], ["X/data", "X/indices"], CELLS)
    with harness.contenders("cells", data, harness.CELL_PEERS) as peers:
        rates = measure.race("cells", {"Stoker": epochs(loader), **peers, LIMIT: limit}, rounds=3)
    measure.verdict("share of the limit", rates["Stoker"] / rates[LIMIT], at_least=0.6)
    for peer, name in harness.CELL_PEERS.items():
        if name in rates:
            measure.verdict(f"times {name}", rates["Stoker"] / rates[name], at_least=_LEADS[peer])


def write_cells(folder: Path) -> None:
    """As AnnData writes them, in the chunks that h5py picks."""
    random = np.random.default_rng(0)
    indices = np.empty((CELLS, VALUES), np.int32)
    for row in indices:
        row[:] = np.sort(random.choice(w.GENES, VALUES, replace=False, shuffle=False))
    counts = np.concatenate([random.geometric(0.5, CELLS).astype("f4") for _ in range(VALUES)])
    with h5py.File(folder / "cells.h5ad", "w") as file:
        _encoded(file, "anndata", "0.1.0")
        rows = _encoded(file.create_group("X"), "csr_matrix", "0.1.0", shape=(CELLS, w.GENES))
        write_gzip(rows, "data", counts, chunks=True)
        write_gzip(rows, "indices", indices.ravel(), chunks=True)
        write_gzip(rows, "indptr", np.arange(CELLS + 1, dtype=np.int32) * VALUES, chunks=True)
        _frame(file, "var", w.GENES, [])
        labels = _frame(file, "obs", CELLS, ["cell_type"]).create_group("cell_type")
        _encoded(labels, "categorical", "0.2.0", ordered=False)
        codes = random.integers(CLASSES, size=CELLS, dtype=np.int8)
        _encoded(labels.create_dataset("codes", data=codes), "array", "0.2.0")
        _names(labels, "categories", CLASSES)


def _frame(file: h5py.File, name: str, count: int, columns: list[str]) -> h5py.Group:
    frame = _encoded(file.create_group(name), "dataframe", "0.2.0", _index="_index")
    frame.attrs["column-order"] = columns
    _names(frame, "_index", count)
    return frame


def _names(group: h5py.Group, name: str, count: int) -> None:
    names = group.create_dataset(name, data=[f"n{number}" for number in range(count)])
    _encoded(names, "string-array", "0.2.0")


def _encoded(node: h5py.HLObject, kind: str, version: str, **attributes: object) -> h5py.HLObject:
    node.attrs.update({"encoding-type": kind, "encoding-version": version}, **attributes)
    return node
