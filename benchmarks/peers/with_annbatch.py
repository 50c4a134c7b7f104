"""annbatch, on the shuffled Zarr copy that it makes first, and read through zarrs as it advises."""

import annbatch
import numpy as np
import zarr

from benchmarks.peers import workloads as w

# Its defaults, which hold about what Stoker's window does. Shorter runs mix better, but are slower.
_CHUNK_ROWS, _MIXED_CHUNKS = 512, 32


def cells(setting: w.Setting) -> w.Epoch:
    zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"})
    collection = annbatch.DatasetCollection(setting.data / "annbatch.zarr")
    if collection.is_empty:
        collection.add_adatas([setting.data / "cells.h5ad"])
    loader = annbatch.Loader(
        batch_size=w.CELLS_BATCH,
        chunk_size=_CHUNK_ROWS,
        preload_nchunks=_MIXED_CHUNKS,
        shuffle=True,
        preload_to_gpu=False,
        to=None,
    ).use_collection(collection)
    # One reused buffer is the fastest way to dense rows, though the consumer cannot keep them.
    dense = np.empty((w.CELLS_BATCH, w.GENES), np.float32)
    return lambda: sum(len(x["X"].toarray(out=dense[: len(x["obs"])])) for x in loader)
