"""Generated data for the loader's workloads."""

import itertools
import os
import shutil
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

import stoker

CLASSES = 10
REAL_CIFAR = Path(__file__).resolve().parents[2] / "shared" / "data" / "cifar10" / "from-jpeg"


def made(folder: Path, write: Callable[[Path], object]) -> Path:
    """`folder`, filled by `write`. If STOKER_BENCH_DATA names a folder, it is made there, once."""
    if kept := os.environ.get("STOKER_BENCH_DATA"):
        folder = Path(kept, folder.name)
    if not (folder / ".complete").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        write(folder)
        (folder / ".complete").touch()
    return folder


def write_gzip(group: h5py.Group, name: str, values: np.ndarray, chunks: object) -> None:
    """What h5py writes with `compression="gzip"`, on all cores. Chunks hold whole rows."""
    dataset = group.create_dataset(name, values.shape, values.dtype, chunks=chunks, compression=4)
    firsts = range(0, len(values), dataset.chunks[0])
    shape = dataset.chunks

    def compress(first: int) -> bytes:
        return zlib.compress(np.resize(values[first : first + shape[0]], shape), 4)

    with ThreadPoolExecutor() as pool:
        for first, chunk in zip(firsts, pool.map(compress, firsts), strict=True):
            dataset.id.write_direct_chunk((first, *[0] * (values.ndim - 1)), chunk)


def write_repeated(
    group: h5py.Group, name: str, shape: tuple[int, ...], chunks: Sequence[np.ndarray]
) -> None:
    """A large gzip dataset in little time: it holds `chunks` over and over."""
    first = chunks[0]
    dataset = group.create_dataset(name, shape, first.dtype, chunks=first.shape, compression=4)
    compressed = itertools.cycle([zlib.compress(chunk.tobytes(), 4) for chunk in chunks])
    for box in dataset.iter_chunks():
        dataset.id.write_direct_chunk([axis.start for axis in box], next(compressed))


def photo_like(count: int, seed: int = 0) -> np.ndarray:
    """uint8 (count, 3, 32, 32): smooth shading with grain, which gzip packs as it does photos."""
    random = np.random.default_rng(seed)
    grey = random.normal(120, 32, (count * 8, 8, 1))
    coarse = (grey + random.normal(0, 12, (count * 8, 8, 3))).clip(0, 255).astype(np.uint8)
    smooth = np.asarray(Image.fromarray(coarse).resize((32, count * 32), Image.Resampling.BICUBIC))
    grainy = smooth + random.integers(-3, 4, (count * 32, 32, 1), np.int16)
    images = grainy.clip(0, 255).astype(np.uint8).reshape(count, 32, 32, 3)
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2))


def cifar_images(count: int) -> np.ndarray:
    """Real ones, repeated to make the count. zstd treats generated ones quite differently."""
    if not REAL_CIFAR.is_dir():
        print(f"Generated images stand in for CIFAR-10, which is not in {REAL_CIFAR}")
        return photo_like(count)
    images = stoker.Cifar(REAL_CIFAR).column("image")
    return images[np.arange(count) % len(images)]


def write_cifar(folder: Path, count: int = 50_000) -> Path:
    folder.mkdir()
    for number in range(1, 6):
        images = photo_like(count // 5, number).reshape(count // 5, -1)
        labels = np.random.default_rng(number).integers(CLASSES, size=(count // 5, 1), dtype="u1")
        np.hstack([labels, images]).tofile(folder / f"data_batch_{number}.bin")
    return folder


def write_hdf5(folder: Path, data: np.ndarray, files: int = 4, **storage: object) -> list[Path]:
    """Datasets `data`, stored as `storage` says, and `label`."""
    folder.mkdir(exist_ok=True)
    labels = np.random.default_rng(0).integers(CLASSES, size=len(data))
    paths = [folder / f"part_{number}.h5" for number in range(files)]
    for path, rows in zip(paths, np.array_split(np.arange(len(data)), files), strict=True):
        with h5py.File(path, "w") as file:
            file.create_dataset("data", data=data[rows], **storage)
            file["label"] = labels[rows]
    return paths


def write_zarr_rows(path: Path, data: np.ndarray, *, sharded: bool) -> Path:
    """Version 3: `data` in 64-row chunks of zstd 3, in shards of 4,096 rows or not, and `label`."""
    import zarr

    group, row = zarr.open_group(path, mode="w"), data.shape[1:]
    layout = {"chunks": (64, *row), "shards": (4096, *row) if sharded else None}
    group.create_array("data", data=data, compressors=zarr.codecs.ZstdCodec(level=3), **layout)
    labels = np.random.default_rng(0).integers(CLASSES, size=len(data))
    group.create_array("label", data=labels, chunks=labels.shape)
    return path


def write_zarr_weather(path: Path, names: list[str], steps: int = 2000) -> Path:
    """Smooth float32 (steps, 128, 256) fields, a step to a chunk, in Blosc LZ4."""
    import zarr

    group, random = zarr.open_group(path, mode="w"), np.random.default_rng(0)
    blosc = zarr.codecs.BloscCodec(cname="lz4", shuffle="shuffle")
    for name in names:
        coarse = Image.fromarray(random.normal(280, 15, (steps * 8, 16)).astype(np.float32))
        values = np.asarray(coarse.resize((256, steps * 128), Image.Resampling.BICUBIC))
        values = values.reshape(steps, 128, 256)
        group.create_array(name, data=values, chunks=(1, 128, 256), compressors=blosc)
    return path
