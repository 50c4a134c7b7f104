"""Which races and figures the speed page shows, by the name of their place on it."""

from benchmarks.page.run import Figure, Race

CIFAR = Race("cifar", "cifar", "cifar")
GZIP = Race("h5-gzip", "h5_gzip", "h5-gzip")
JPEG = Race("jpeg", "jpeg", "jpeg")
IMAGENET = Race("ImageNet, with `RandAugment`", "imagenet", "RandAugment")
ZARR = Race("zarr-rows", "zarr", "zarr-rows, plain")
REMOTE_ZARR = Race("zarr-rows", "remote", "zarr-rows at 30 ms, plain")
REMOTE_TAR = Race("10,000 photos in tar shards", "shards", "shards at 30", "Stoker, at 30")

PANELS = {
    "Full ImageNet recipe, from JPEG files": IMAGENET,
    "CIFAR-10: crop, flip, normalise": CIFAR,
    "gzip HDF5, four times the memory": GZIP,
    "Zarr, zstd": ZARR,
    "Zarr over HTTP, 30 ms away": REMOTE_ZARR,
    "JPEG tar shards over HTTP, 30 ms away": REMOTE_TAR,
}

RACES = {
    "arrays": [
        CIFAR,
        Race("h5-plain", "h5_plain", "h5-plain"),
        Race("h5-plain, beyond `memory`", "h5_plain", "h5-plain", "Stoker, mapped"),
        Race("The same, `mmap=False`", "h5_plain", "h5-plain", "Stoker, mmap"),
        GZIP,
        Race("h5-gzip, once it is all in `memory`", "h5_gzip", "h5-gzip, cached"),
        Race("h5-auto", "h5_gzip", "h5-auto"),
        ZARR,
        Race("zarr-rows, sharded", "zarr", "zarr-rows, sharded"),
        Race("zarr-weather", "zarr", "zarr-weather"),
        Race("parquet, 1 MB row groups", "parquet", "Parquet rows, in row groups of 1,024"),
        Race("parquet, 17 MB row groups", "parquet", "Parquet rows, in row groups of 16,384"),
        Race("Batches of 8", "overhead", "Batches of 8"),
    ],
    "images": [
        IMAGENET,
        Race("ImageNet, with `TrivialAugmentWide`", "imagenet", "TrivialAugmentWide"),
        JPEG,
        Race("jpeg, in later epochs if kept", "kept_images", "kept", "Later", against=None),
        Race("photos", "jpeg", "real photos"),
        Race("photos, in tar shards", "shards", "shards", "Stoker, tar"),
        Race("photos, in Parquet", "shards", "shards", "Stoker, Parquet shards", "Hugging"),
        Race("photos, in a deflated zip", "shards", "shards", "Stoker, a deflated", None),
        Race("Segmentation", "scale_jitter", "scale jitter"),
        Race("Warped volumes", "warps", "Warped patches"),
    ],
    "remote": [
        REMOTE_ZARR,
        Race("zarr-rows, sharded", "remote", "zarr-rows at 30 ms, sharded"),
        Race("h5-gzip", "remote", "h5-gzip at 30 ms"),
        REMOTE_TAR,
    ],
    "samples": [
        Race("Windows of frames", "samples", "Windows of 16 frames"),
        Race("Windows of sensors", "samples", "Windows of 16 sensors"),
        Race("Patches, 8 a volume", "samples", "Patches"),
        Race("cells", "cells", "cells"),
        Race("episodes, as float32", "episodes", "Three cameras as float32"),
        Race("episodes, as uint8", "episodes", "Three cameras as uint8"),
        Race("ragged", "ragged", "Ragged rows"),
    ],
    "streams": [
        *(
            Race(f"{use}: {shape}", "streams", f"{title}: {shape}")
            for use, title in [("Training", "Training windows"), ("Serving", "Live steps")]
            for shape in ["7 fields, depth 96", "100 fields, depth 512"]
        ),
        Race("Training: 10,000 series", "panels", "Training windows: 1 field", "Stoker, 10,000"),
        Race("Ticks to minute bars, from Parquet", "panels", "Ticks to bars, from Parquet"),
    ],
    "rendering": [Race("Frames of 640 x 480", "volume", "640x480", "resident", "VTK")],
}

_STARTS = "with kernels cached", "with no kernel compiled"
_GIL, _FED = "microseconds of the GIL for a batch", "cores that this feeds"
_SERIAL = {"cifar": 0, "h5-plain": 1, "h5-gzip": 3, "zarr-rows": 5, "photos, in tar shards": 9}


def _both(suite: str, name: str, unit: str) -> list[Figure]:
    return [Figure(suite, name, unit, place) for place in (0, 1)]


# Each table's first row is its heading.
TABLES: dict[str, list[list[str | Figure]]] = {
    "start": [
        ["From the start of a process to its first batch", "Kernels cached", "First run ever"],
        *(
            [label, *(Figure(suite, name, "s") for name in _STARTS)]
            for label, suite in [(CIFAR.label, "overhead"), (IMAGENET.label, "imagenet")]
        ),
    ],
    "opening": [
        ["100,000 HDF5 files", "With an empty `cache=`", "From the cache"],
        *(
            [name.capitalize(), *_both("opening", name, "s")]
            for name in ("opening", "then the first batch")
        ),
    ],
    "mixing": [
        ["Test accuracy, in %", "The lowest of four seeds", "The highest"],
        *(
            [
                name.capitalize(),
                *(Figure("training", f"{name}, {x}") for x in ("lowest", "highest")),
            ]
            for name in ("full shuffle", "10% of the rows in the window")
        ),
    ],
    "entropy": [
        ["Ten classes in sorted rows, with 256 of 6,250 row groups mixed", "Result"],
        [
            "A batch's label entropy, as a share of a full shuffle's",
            Figure("training", "label entropy, as a share of a full shuffle's", "%"),
        ],
    ],
    "cores": [
        ["Workload", "The GIL's time for a batch", "Cores that one process could use"],
        *(
            [label, Figure("serial", _GIL, "µs", place), Figure("serial", _FED, "", place)]
            for label, place in _SERIAL.items()
        ),
    ],
    "ranks": [
        ["Eight ranks, as a multiple of one", "Result"],
        ["Bytes decoded", Figure("ranks", "decoding, times one's")],
        ["The loaders' memory", Figure("ranks", "memory, times one's")],
    ],
    "adapters": [
        ["Adapter", "Adds to a batch"],
        ['`output="torch"`', Figure("frameworks", 'output="torch"', "µs")],
        ["`as_dataloader()`", Figure("frameworks", "as_dataloader()", "µs")],
        ["`as_keras()`, on PyTorch", Figure("frameworks", "as_keras(), on torch", "µs")],
        ['`output="jax"`', Figure("frameworks", 'output="jax"', "µs")],
        ["A `Sharding` of four", Figure("frameworks", "a Sharding over four devices", "µs")],
    ],
    "networks": [
        ["", "MobileNetV2, 160 x 160", "ResNet-18, 224 x 224"],
        [
            "Top-1 as PyTorch's",
            *_both("networks", "top-1 equal to PyTorch's, on 70 other photos", "%"),
        ],
        ["Import and calibration", *_both("networks", "seconds to import and calibrate", "s")],
        ["The first frame", *_both("networks", "seconds of the first frame", "s")],
        ["A later frame", *_both("networks", "seconds of a frame", "s")],
        ["Python's share of it", *_both("networks", "Python's share of a frame", "%")],
    ],
    "volumes": [
        ["Measure", "Result"],
        ["The temple: reconstruction", Figure("volume", "temple at 320x240, seconds", "s")],
        ["The temple: PSNR when held out", Figure("volume", "held-out PSNR, dB", "dB")],
        ["The same in colour", Figure("volume_quality", "temple in colour, dB", "dB")],
        ["The castle: reconstruction", Figure("volume_quality", "castle at 177x133, seconds", "s")],
        [
            "The castle: PSNR when held out",
            Figure("volume_quality", "castle as rendered, dB", "dB"),
        ],
        [
            "A generated scene's mesh: % of its area within one cell of the truth",
            Figure("volume_quality", "mesh within a leaf, %"),
        ],
        [
            "Rendering the temple on two devices, times one",
            Figure("volume", "two devices against one"),
        ],
        [
            "Rendering it with a quarter in memory, share of the full rate",
            Figure("volume", "a quarter against resident", "%"),
        ],
    ],
}


def suites() -> list[str]:
    cells = [cell for table in TABLES.values() for row in table for cell in row]
    shown = [*(x for races in RACES.values() for x in races), *cells]
    return list(dict.fromkeys(x.suite for x in shown if not isinstance(x, str)))


def headline() -> str:
    return (
        f"On two cores, Stoker runs the full ImageNet recipe {IMAGENET.lead} times as fast as the "
        f"better of torchvision and\nDALI on CPU. It reads gzip HDF5 {GZIP.lead} times as fast as "
        "h5py, "
        f"and local Zarr {ZARR.lead} times as fast as TensorStore.\nOver HTTP, it has "
        f"{REMOTE_TAR.lead} times WebDataset's rate on tar shards, and {REMOTE_ZARR.lead} times "
        "TensorStore's on Zarr."
    )
