"""Makes the data files. They are committed, because a state's digest hashes their stored bytes."""

import gzip
import io
import math
import struct

import h5py
import hdf5plugin
import numpy as np
from PIL import Image

from tests.loader.order.version_1.cases import DATA

ROWS = 240
GZIP = {"compression": "gzip", "shuffle": True}


def make_missing():
    for name, make in MAKERS.items():
        if not (DATA / name).exists():
            make(DATA / name)


def counting(*shape, first=0, dtype="<i4"):
    """No two elements are equal, so a wrong row, flip or crop changes a batch."""
    return (first + np.arange(math.prod(shape))).reshape(shape).astype(dtype)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def encoded(pixels, kind):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, kind)
    return stream.getvalue()


def create(path):
    return h5py.File(path, "w", libver=("v110", "v110"))


def make_rows(path):
    with create(path) as file:
        x = counting(ROWS, 8, 8)
        file.create_dataset("x", data=x, chunks=(4, 8, 8), **GZIP)
        file.create_dataset("zstd", data=x, chunks=(6, 8, 8), shuffle=True, **hdf5plugin.Zstd())
        file.create_dataset("label", data=counting(ROWS), chunks=(40,), **GZIP)
        file.create_dataset("wide_label", data=counting(ROWS, 4), chunks=(40, 4), **GZIP)
        file.create_dataset("plain_label", data=counting(ROWS))
        table = np.zeros(ROWS, [("a", "<i4", (48,)), ("b", ">i2"), ("name", "S6")])
        table["a"], table["b"] = counting(ROWS, 1), counting(ROWS)
        table["name"] = [f"r{row}" for row in range(ROWS)]
        file.create_dataset("table", data=table, chunks=(5,), **GZIP)


def make_objects(path):
    """Text and ragged rows in each layout, with a numeric field to stream beside them."""
    count = 72
    ragged = [counting(row % 5, first=row) for row in range(count)]
    words = ["é" * (row % 3) + str(row) for row in range(count)]
    layouts = {"contiguous": {}, "chunked": {"chunks": (10,)}}
    layouts["gzip"] = {"chunks": (10,), "compression": "gzip"}
    with create(path) as file:
        file.create_dataset("x", data=counting(count, 16, 16), chunks=(2, 16, 16), **GZIP)
        for layout, storage in layouts.items():
            group = file.create_group(layout)
            add_ragged(group, "ragged", ragged, "<i4", storage)
            group.create_dataset("text", data=words, dtype=h5py.string_dtype(), **storage)
            group.create_dataset("fixed", data=np.char.encode(words), **storage)


def make_image_rows(path):
    count = 12
    # Flat blocks keep the files small, and still show where a crop lies.
    pixels = [noise(3, 3 + row % 2, seed=row).repeat(2, 0).repeat(2, 1) for row in range(count)]
    layouts = {"contiguous": {}, "chunked": {"chunks": (5,)}}
    layouts["gzip"] = {"chunks": (5,), "compression": "gzip"}
    with create(path) as file:
        x = np.broadcast_to(counting(count, 1), (count, 1024))
        file.create_dataset("x", data=x, chunks=(1, 1024), **GZIP)
        for layout, storage in layouts.items():
            group = file.create_group(layout)
            for kind in ("png", "jpeg"):
                rows = [np.frombuffer(encoded(image, kind), np.uint8) for image in pixels]
                add_ragged(group, kind, rows, np.uint8, storage)


def add_ragged(group, name, rows, dtype, storage):
    dataset = group.create_dataset(name, (len(rows),), h5py.vlen_dtype(dtype), **storage)
    for number, row in enumerate(rows):
        dataset[number] = row


def make_parts(folder):
    """Files that differ in length and in their chunks."""
    folder.mkdir()
    for number, (rows, chunk_rows) in enumerate([(50, 4), (31, 3), (64, 4), (45, 6)]):
        with create(folder / f"{number}.h5") as file:
            x = counting(rows, 8, 8, first=number << 16)
            file.create_dataset("x", data=x, chunks=(chunk_rows, 8, 8), **GZIP)
            file.create_dataset("label", data=counting(rows, first=100 * number))


def make_groups(path):
    with create(path) as file:
        for number, rows in enumerate([40, 27, 52, 33, 45]):
            x = counting(rows, 8, 8, first=number << 16)
            file.create_dataset(f"demo_{number}/x", data=x, chunks=(4, 8, 8), **GZIP)


def make_maps(path):
    """Rows that span several chunks, and volumes that are one sample each."""
    with create(path) as file:
        x = counting(12, 32, 32)
        file.create_dataset("x", data=x, chunks=(2, 16, 16), **GZIP)
        for number, depth in enumerate([12, 16, 10, 14, 12, 16]):
            x = counting(depth, 16, 16, first=number << 16)
            file.create_dataset(f"volume_{number}/x", data=x, chunks=(8, 8, 16), **GZIP)


def make_tiles(path):
    """Chunks so small that a patch touches only some of its row's. Two rows are written."""
    with create(path) as file:
        x = file.create_dataset("x", (24, 24, 24), "<i4", chunks=(2, 4, 4), **GZIP)
        x[4:6] = counting(2, 24, 24)


def make_mixed(folder):
    """A gzip file, and plain ones that are long enough to be read in slabs but hardly written."""
    folder.mkdir()
    with create(folder / "gzip.h5") as file:
        file.create_dataset("x", data=counting(40, 512), chunks=(8, 512), **GZIP)
        file.create_dataset("turned", data=counting(512, 16), chunks=(512, 8), **GZIP)
    with create(folder / "plain.h5") as file:
        file.create_dataset("x", (1500, 512), "<i4", chunks=(1, 512), fillvalue=7)[700] = 9
        file.create_dataset("turned", (512, 9000), "<i4", chunks=(512, 2000), fillvalue=7)
    with create(folder / "unwritten.h5") as file:
        file.create_dataset("x", (900, 512), "<i4")


def make_odd(path):
    """Datasets that only h5py reads."""
    with create(path) as file:
        x = counting(120, 12, 12) % 13 + counting(120, 1, 1)
        file.create_dataset("scaled", data=x, chunks=(3, 12, 12), scaleoffset=0, compression=9)
        gzipped = file.create_dataset("gzip", data=counting(60, 8, 8), chunks=(4, 8, 8), **GZIP)
        layout = h5py.VirtualLayout((240, 8, 8), "<i4")
        for first in range(0, 240, 60):
            layout[first : first + 60] = h5py.VirtualSource(".", "gzip", gzipped.shape)
        file.create_virtual_dataset("virtual", layout)
        plain = file.create_dataset("plain", data=counting(1, 1024))
        layout = h5py.VirtualLayout((900, 1024), "<i4")
        for row in (0, 450):
            layout[row : row + 1] = h5py.VirtualSource(".", "plain", plain.shape)
        file.create_virtual_dataset("virtual_plain", layout, fillvalue=5)


def make_large(path):
    """600 MB, of which two chunks are written."""
    with create(path) as file:
        x = file.create_dataset("x", (150_000, 1024), "<i4", chunks=(256, 1024), **GZIP)
        x[0], x[70_000] = 1, 2


def make_cifar(folder):
    folder.mkdir()
    for number, count in [(1, 3), (2, 2)]:
        records = noise(count, 3073, seed=number)
        records[:, 0] %= 10
        (folder / f"data_batch_{number}.bin").write_bytes(records.tobytes())


def make_mnist(folder):
    """The training files are plain, and the test files gzipped."""
    folder.mkdir()
    count = 11
    images = (
        struct.pack(">4I", 0x803, count, 28, 28)
        + (counting(count, 784) % 251).astype("u1").tobytes()
    )
    labels = struct.pack(">2I", 0x801, count) + (noise(count) % 10).tobytes()
    for name, content in [("images-idx3-ubyte", images), ("labels-idx1-ubyte", labels)]:
        (folder / f"train-{name}").write_bytes(content)
        (folder / f"t10k-{name}.gz").write_bytes(gzip.compress(content, mtime=0))


def make_images(folder, kind, count):
    """The digest reads only the start of some files, so the first is long."""
    for number in range(count):
        side = 40 if number == 0 else 6 + number % 3
        path = folder / "ab"[number % 2] / f"{number}.{kind}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encoded(noise(side, side, 3, seed=number), kind))


def make_series(path):
    """Hourly rows, with one gap."""
    hours = np.delete(np.arange(160), np.s_[90:100])
    times = np.datetime64("2024-01-01T00:00:00") + hours * np.timedelta64(1, "h")
    lines = [f"{time},{row},{row * row % 17}" for row, time in enumerate(times)]
    path.write_text("\n".join(["time,a,b", *lines, ""]))


MAKERS = {
    "rows.h5": make_rows,
    "objects.h5": make_objects,
    "image_rows.h5": make_image_rows,
    "parts": make_parts,
    "groups.h5": make_groups,
    "maps.h5": make_maps,
    "tiles.h5": make_tiles,
    "mixed": make_mixed,
    "odd.h5": make_odd,
    "large.h5": make_large,
    "x.npy": lambda path: np.save(path, counting(36, 8, 8)),
    "cifar": make_cifar,
    "mnist": make_mnist,
    "png": lambda folder: make_images(folder, "png", 20),
    "jpeg": lambda folder: make_images(folder, "jpeg", 7),
    "series.csv": make_series,
}
