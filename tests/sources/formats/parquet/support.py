"""Parquet files whose values are known without reading them."""

import io
import json
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import stoker

ROWS = 1500
X = np.random.default_rng(0).random((ROWS, 6, 40), np.float32)
TEXT = [f"row {row} é" * (row % 90) for row in range(ROWS)]
TOKENS = [np.arange(row, row + row % 7, dtype=np.int32) for row in range(ROWS)]
KEPT_AND_STREAMED = ["2GB", "1.5MB"]


def lists(array):
    """Nested lists of fixed sizes."""
    values = pa.array(array.ravel())
    for length in reversed(array.shape[1:]):
        values = pa.FixedSizeListArray.from_arrays(values, length)
    return values


def write(path, columns, features=None, **options):
    table = pa.table(columns)
    if features:
        notes = json.dumps({"info": {"features": features}})
        table = table.replace_schema_metadata({"huggingface": notes})
    pq.write_table(table, path, **options)
    return path


def write_shards(folder):
    """Files of unequal length, in row groups of unequal length. One has no rows."""
    table = pa.table({"x": lists(X), "row": np.arange(ROWS), "text": TEXT, "tokens": TOKENS})
    random, files = np.random.default_rng(1), [(0, 700), (700, 700), (700, 750), (750, ROWS)]
    for number, (first, end) in enumerate(files):
        with pq.ParquetWriter(folder / f"part{number}.parquet", table.schema) as writer:
            while first < end:
                count = min(int(random.integers(0, 40)), end - first)
                writer.write_table(table.slice(first, count))
                first += count
    return folder


def loader_of(source, memory="2GB", batch_size=16, shuffle=True, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*poorly mixed")
        return stoker.Loader(
            source, batch_size, shuffle=shuffle, ids=True, memory=memory, **options
        )


def checked_epoch(loader):
    """The rows that it delivers, of the shards."""
    rows = []
    for batch in loader:
        np.testing.assert_array_equal(batch["x"], X[batch["row"]], strict=True)
        assert batch["text"].tolist() == [TEXT[row] for row in batch["row"]]
        assert [x.tolist() for x in batch["tokens"]] == [TOKENS[x].tolist() for x in batch["row"]]
        rows += batch["row"].tolist()
    return rows


def png(pixels):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "PNG")
    return stream.getvalue()
