"""FFCV, after conversion to its own format, which is not timed."""

import numpy as np
from ffcv import transforms
from ffcv.fields import IntField, RGBImageField, decoders
from ffcv.loader import Loader, OrderOption
from ffcv.writer import DatasetWriter
from torchvision import datasets

from benchmarks.peers import workloads as w


def cifar(setting: w.Setting) -> w.Epoch:
    samples = list(zip(*w.read_cifar(setting.data), strict=True))
    geometry = [decoders.SimpleRGBImageDecoder(), transforms.RandomTranslate(w.CIFAR_PADDING)]
    return _epochs(samples, RGBImageField("raw"), geometry, w.CIFAR_BATCH, setting)


def jpeg(setting: w.Setting) -> w.Epoch:
    geometry = [decoders.RandomResizedCropRGBImageDecoder((w.JPEG_SIDE,) * 2, w.SCALE, w.RATIO)]
    field = RGBImageField("jpg", jpeg_quality=90)
    return _epochs(datasets.ImageFolder(setting.data), field, geometry, w.JPEG_BATCH, setting)


def _epochs(
    samples: object, field: RGBImageField, geometry: list, batch_size: int, setting: w.Setting
) -> w.Epoch:
    converted = str(setting.scratch / "converted.beton")
    fields = {"image": field, "label": IntField()}
    DatasetWriter(converted, fields, num_workers=setting.cores).from_indexed_dataset(samples)
    image = [
        *geometry,
        transforms.RandomHorizontalFlip(),
        transforms.NormalizeImage(np.array(w.BYTE_MEAN), np.array(w.BYTE_STD), np.float32),
        transforms.ToTensor(),
        transforms.ToTorchImage(),
    ]
    pipelines = {"image": image, "label": [decoders.IntDecoder(), transforms.ToTensor()]}
    loader = Loader(
        converted,
        batch_size,
        num_workers=setting.cores,
        order=OrderOption.RANDOM,
        os_cache=True,
        drop_last=False,
        pipelines=pipelines,
    )
    return lambda: sum(len(images) for images, _ in loader)
