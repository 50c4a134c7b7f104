"""NVIDIA DALI without a GPU, with its fused decode-and-crop and crop-mirror-normalise."""

import functools
from collections.abc import Callable, Iterator

import numpy as np
from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.auto_aug import rand_augment as rand
from nvidia.dali.auto_aug import trivial_augment as trivial

from benchmarks.peers import workloads as w


def cifar(setting: w.Setting) -> w.Epoch:
    images, labels = w.read_cifar(setting.data)
    # Padded once beforehand, which lets one operator do all the rest.
    images = np.pad(images, [(0, 0), *[(w.CIFAR_PADDING, w.CIFAR_PADDING)] * 2, (0, 0)])
    generator = np.random.default_rng(0)

    def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        order = generator.permutation(len(labels))
        for first in range(0, len(order) - w.CIFAR_BATCH + 1, w.CIFAR_BATCH):
            ids = order[first : first + w.CIFAR_BATCH]
            yield images[ids], labels[ids]

    def graph() -> tuple:
        image, label = fn.external_source(
            batches, num_outputs=2, cycle="quiet", layout=["HWC", ""], batch=True
        )
        y, x = (fn.random.uniform(range=(0.0, 1.0)) for _ in range(2))
        return _finish(image, crop=(w.CIFAR_SIDE,) * 2, crop_pos_y=y, crop_pos_x=x), label

    return _epochs(graph, len(labels), w.CIFAR_BATCH, setting)


def jpeg(setting: w.Setting) -> w.Epoch:
    files, labels = w.list_photos(setting.data)

    def graph() -> tuple:
        image, label = _random_crops(files, labels)
        return _finish(image), label

    return _epochs(graph, len(files), w.JPEG_BATCH, setting)


def scale_jitter(setting: w.Setting) -> w.Epoch:
    lists = w.list_pairs(setting.data)

    def graph() -> tuple:
        image, mask = (
            fn.readers.file(files=files, shuffle_after_epoch=True, seed=0)[0] for files in lists
        )
        side = w.JITTER_SIDE * fn.random.uniform(range=w.JITTER_SCALES)
        image = fn.resize(fn.decoders.image(image, device="cpu"), resize_longer=side)
        mask = fn.decoders.image(mask, device="cpu", output_type=types.GRAY)
        mask = fn.resize(mask, resize_longer=side, interp_type=types.INTERP_NN, antialias=False)
        y, x = (fn.random.uniform(range=(0.0, 1.0)) for _ in range(2))
        crop = {"crop": (w.JITTER_SIDE,) * 2, "crop_pos_y": y, "crop_pos_x": x}
        crop |= {"out_of_bounds_policy": "pad", "mirror": fn.random.coin_flip()}
        mask = fn.crop_mirror_normalize(mask, dtype=types.UINT8, fill_values=w.IGNORED, **crop)
        return _finish(image, **crop), mask

    return _epochs(graph, len(lists[0]), w.JITTER_BATCH, setting)


def rand_augment(setting: w.Setting) -> w.Epoch:
    sides = (w.JPEG_SIDE,) * 2
    return _imagenet(setting, functools.partial(rand.rand_augment, n=2, m=9, shape=sides))


def trivial_augment(setting: w.Setting) -> w.Epoch:
    return _imagenet(setting, trivial.trivial_augment_wide)


def _imagenet(setting: w.Setting, policy: Callable) -> w.Epoch:
    """DALI has no MixUp, so that is put together from its operators."""
    files, labels = w.list_photos(setting.data)
    before = np.roll(np.arange(w.JPEG_BATCH), 1).tolist()

    def graph() -> tuple:
        image, label = _random_crops(files, labels, interp_type=types.INTERP_CUBIC)
        image = _finish(policy(image, fill_value=0, interp_type=types.INTERP_NN))
        if fn.random.coin_flip(probability=w.ERASED):
            sides = fn.random.uniform(range=(0.14, 0.57), shape=2)
            corner = fn.random.uniform(range=(0.0, 1.0), shape=2) * (1 - sides)
            image = fn.erase(image, anchor=corner, shape=sides, axis_names="HW", normalized=True)
        share = fn.random.beta(alpha=w.MIXUP_ALPHA, beta=w.MIXUP_ALPHA)
        label = fn.one_hot(label, num_classes=w.IMAGENET_CLASSES)
        return tuple(
            x * share + fn.permute_batch(x, indices=before) * (1 - share) for x in (image, label)
        )

    return _epochs(graph, len(files), w.JPEG_BATCH, setting, enable_conditionals=True)


def _random_crops(files: list[str], labels: list[int], **resizing: object) -> tuple:
    encoded, label = fn.readers.file(files=files, labels=labels, shuffle_after_epoch=True)
    image = fn.decoders.image_random_crop(
        encoded, device="cpu", random_area=w.SCALE, random_aspect_ratio=w.RATIO
    )
    return fn.resize(image, size=(w.JPEG_SIDE,) * 2, **resizing), label


def _finish(image: object, **crop: object) -> object:
    return fn.crop_mirror_normalize(
        image,
        mean=w.BYTE_MEAN,
        std=w.BYTE_STD,
        dtype=types.FLOAT,
        output_layout="CHW",
        **{"mirror": fn.random.coin_flip()} | crop,
    )


def _epochs(
    graph: Callable[[], tuple], samples: int, batch_size: int, setting: w.Setting, **options: object
) -> w.Epoch:
    make = pipeline_def(graph, **options)
    pipeline = make(batch_size=batch_size, num_threads=setting.cores, device_id=None, seed=0)
    pipeline.build()
    return lambda: sum(len(pipeline.run()[0]) for _ in range(samples // batch_size))
