"""PyTorch's DataLoader with torchvision: uint8 tensors, v2 transforms, lasting workers."""

import functools
from collections.abc import Callable

import torch
from torch.utils.data import DataLoader, Dataset, default_collate
from torchvision import datasets, io, tv_tensors
from torchvision.transforms import v2

from benchmarks.peers import workloads as w

_FINISH = [
    v2.RandomHorizontalFlip(),
    v2.ToDtype(torch.float32, scale=True),
    v2.Normalize(w.MEAN, w.STD, inplace=True),
]
_AUGMENT = v2.Compose([v2.RandomResizedCrop(w.JPEG_SIDE, w.SCALE, w.RATIO), *_FINISH])


class _Cifar(Dataset):
    def __init__(self, setting: w.Setting) -> None:
        images, self._labels = w.read_cifar(setting.data)
        self._images = torch.from_numpy(images).permute(0, 3, 1, 2).contiguous()
        self._transform = v2.Compose([v2.RandomCrop(w.CIFAR_SIDE, w.CIFAR_PADDING), *_FINISH])

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self._transform(self._images[index]), int(self._labels[index])


class _Segmentation(Dataset):
    def __init__(self, setting: w.Setting, *sizing: v2.Transform) -> None:
        self._images, self._masks = w.list_pairs(setting.data)
        self._geometry, self._values = v2.Compose([*sizing, _FINISH[0]]), v2.Compose(_FINISH[1:])

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        mask = tv_tensors.Mask(io.decode_image(self._masks[index]))
        image, mask = self._geometry(_decode(self._images[index]), mask)
        return self._values(image), mask.as_subclass(torch.Tensor)


def cifar(setting: w.Setting) -> w.Epoch:
    return _epochs(_Cifar(setting), w.CIFAR_BATCH, setting)


def jpeg(setting: w.Setting) -> w.Epoch:
    dataset = datasets.ImageFolder(setting.data, _AUGMENT, loader=_decode)
    return _epochs(dataset, w.JPEG_BATCH, setting)


png = jpeg


def _imagenet(policy: v2.Transform, with_pillow: bool, setting: w.Setting) -> w.Epoch:
    """MixUp runs on the workers, as in torchvision's reference."""
    crop = v2.RandomResizedCrop(w.JPEG_SIDE, w.SCALE, w.RATIO, v2.InterpolationMode.BICUBIC)
    to_tensor = [v2.PILToTensor()] if with_pillow else []
    erase = v2.RandomErasing(w.ERASED, inplace=True)
    steps = v2.Compose([crop, _FINISH[0], policy, *to_tensor, *_FINISH[1:], erase])
    decode = datasets.folder.pil_loader if with_pillow else _decode
    mix = v2.MixUp(alpha=w.MIXUP_ALPHA, num_classes=w.IMAGENET_CLASSES)
    dataset = datasets.ImageFolder(setting.data, steps, loader=decode)
    return _epochs(dataset, w.JPEG_BATCH, setting, lambda batch: mix(*default_collate(batch)))


rand_augment = functools.partial(_imagenet, v2.RandAugment(), False)
rand_augment_pillow = functools.partial(_imagenet, v2.RandAugment(), True)
trivial_augment = functools.partial(_imagenet, v2.TrivialAugmentWide(), False)
trivial_augment_pillow = functools.partial(_imagenet, v2.TrivialAugmentWide(), True)


def segmentation(setting: w.Setting) -> w.Epoch:
    crop = v2.RandomResizedCrop(w.JPEG_SIDE, w.SCALE, w.RATIO)
    return _epochs(_Segmentation(setting, crop), w.JPEG_BATCH, setting)


def scale_jitter(setting: w.Setting) -> w.Epoch:
    jitter = v2.ScaleJitter((w.JITTER_SIDE,) * 2, w.JITTER_SCALES)
    fill = {tv_tensors.Mask: w.IGNORED, "others": 0}
    crop = v2.RandomCrop(w.JITTER_SIDE, pad_if_needed=True, fill=fill)
    return _epochs(_Segmentation(setting, jitter, crop), w.JITTER_BATCH, setting)


def augment_encoded(data: bytes) -> torch.Tensor:
    """For the loaders of shards, whose own decoding through Pillow is slower."""
    encoded = torch.frombuffer(data, dtype=torch.uint8)
    return _AUGMENT(io.decode_image(encoded, io.ImageReadMode.RGB))


def _decode(path: str) -> torch.Tensor:
    return io.decode_image(io.read_file(path), io.ImageReadMode.RGB)


def _epochs(
    dataset: Dataset, batch_size: int, setting: w.Setting, collate: Callable = default_collate
) -> w.Epoch:
    loader = DataLoader(
        dataset,
        batch_size,
        shuffle=True,
        num_workers=setting.cores,
        persistent_workers=True,
        collate_fn=collate,
    )
    return lambda: sum(len(images) for images, _ in loader)
