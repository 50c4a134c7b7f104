"""Four files, 40,000 photo-like uint8 (3, 32, 32) rows, gzip 4: shuffle, batch 512.

h5-gzip has 64-row chunks and h5-auto those that h5py picks. Streaming gives the loader a quarter
of the decoded size, so that every epoch decodes everything.
"""

import warnings
from collections.abc import Sequence
from pathlib import Path

import h5py
import imagecodecs
import numpy as np

import stoker
from benchmarks import h5py_peers, measure
from benchmarks.datasets import photo_like, write_hdf5
from benchmarks.suites.h5_plain import gather_from_ram
from benchmarks.threads import beside_python, epochs, on_all_cores

BATCH = 512
STREAMING, LIMIT = "Stoker, streaming", "Limit: libdeflate alone"


def run(folder: Path) -> None:
    warnings.simplefilter("ignore", stoker.StokerWarning)
    data = photo_like(40_000)
    for name, chunks in (("h5-gzip", (64, 3, 32, 32)), ("h5-auto", True)):
        paths = write_hdf5(folder / name, data, chunks=chunks, compression=4)
        _streaming(name, paths, data)
        _beside_python(name, paths, data.nbytes // 4)
    paths = sorted((folder / "h5-gzip").iterdir())
    contenders = {
        "Stoker": epochs(_loader(paths)),
        "Limit: NumPy gather from RAM": gather_from_ram(data, BATCH),
    }
    cached, gathered = measure.race("h5-gzip, cached", contenders).values()
    measure.verdict("share of the gather from RAM", cached / gathered, at_least=0.9)


def _loader(paths: list[Path], **options: object) -> stoker.Loader:
    return stoker.Loader(stoker.HDF5(paths), BATCH, shuffle=True, **options)


def _streaming(name: str, paths: list[Path], data: np.ndarray) -> None:
    first, opening = "Stoker, first epoch", "Stoker, opening the files and first epoch"
    source = stoker.HDF5(paths)
    contenders = {
        STREAMING: epochs(_loader(paths, memory=data.nbytes // 4)),
        first: lambda: epochs(stoker.Loader(source, BATCH, shuffle=True))(),
        opening: lambda: epochs(_loader(paths))(),
        h5py_peers.CAFFE: h5py_peers.caffe_way(paths, BATCH),
        "DataLoader": h5py_peers.data_loader(paths, BATCH),
        LIMIT: inflate_alone(paths, ["data"], len(data)),
    }
    rates = measure.race(name, contenders)
    caffe = rates[h5py_peers.CAFFE]
    measure.verdict("streaming, share of the limit", rates[STREAMING] / rates[LIMIT], at_least=0.92)
    measure.verdict("streaming, times Caffe's way", rates[STREAMING] / caffe, at_least=3.5)
    measure.verdict("first epoch, times Caffe's way", rates[first] / caffe, at_least=3)
    measure.verdict("the same, with opening", rates[opening] / caffe, at_least=3)


def _beside_python(name: str, paths: list[Path], memory: int) -> None:
    contenders = {
        "Stoker, while Python runs flat out": beside_python(epochs(_loader(paths, memory=memory))),
        "Stoker, one worker, undisturbed": epochs(_loader(paths, memory=memory, threads=1)),
    }
    busy, calm = measure.race(f"{name}, streaming beside Python", contenders).values()
    measure.verdict("share of one undisturbed worker", busy / calm, at_least=0.6)


def inflate_alone(paths: list[Path], names: list[str], rows: int) -> measure.Contender:
    """The datasets' chunks are in memory already, and are decoded into one reused buffer."""
    chunks, size = [], 0
    for path in paths:
        with h5py.File(path) as file:
            for dataset in map(file.get, names):
                corners = [tuple(x.start for x in box) for box in dataset.iter_chunks()]
                chunks += [dataset.id.read_direct_chunk(corner)[1] for corner in corners]
                size = max(size, np.prod(dataset.chunks) * dataset.dtype.itemsize)

    def inflate(share: Sequence[bytes]) -> int:
        out = np.empty(size, np.uint8)
        for chunk in share:
            imagecodecs.deflate_decode(chunk, out=out)
        return len(share)

    decode_all = on_all_cores(inflate, lambda: chunks)
    return lambda: decode_all() / len(chunks) * rows
