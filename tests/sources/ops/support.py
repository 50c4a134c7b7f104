import contextlib
import warnings

import h5py
import numpy as np

import stoker


def write(path, chunks=None, **arrays):
    """An HDF5 file of `arrays`. Those with as many axes as `chunks` are compressed in them."""
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            chunked = chunks and np.ndim(values) == len(chunks)
            storage = {"compression": "gzip", "compression_opts": 1} if chunked else {}
            shape = tuple(np.minimum(chunks, values.shape)) if chunked else None
            file.create_dataset(name, data=values, chunks=shape, **storage)
    return path


def joined(batches):
    batches = list(batches)
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def epoch(source, batch_size=16, **options):
    with stoker.Loader(source, batch_size, ids=True, **options) as loader:
        return joined(loader)


def crop(values, origin, shape):
    return values[(..., *(slice(at, at + side) for at, side in zip(origin, shape, strict=True)))]


@contextlib.contextmanager
def tolerating(*messages):
    with warnings.catch_warnings():
        for message in messages:
            warnings.filterwarnings("ignore", f".*{message}", stoker.StokerWarning)
        yield


class OwnSource(stoker.Source):
    """A user's own source, which records the most rows that it was asked for at once."""

    def __init__(self, arrays):
        self.arrays, self.most_rows = arrays, 0
        self.fields = {name: stoker.Field(x.shape[1:], x.dtype) for name, x in arrays.items()}

    def __len__(self):
        return len(next(iter(self.arrays.values())))

    def read(self, ids, out):
        self.most_rows = max(self.most_rows, len(ids))
        for name, values in self.arrays.items():
            out[name][...] = values[ids]
