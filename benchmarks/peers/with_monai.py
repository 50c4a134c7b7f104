"""MONAI under PyTorch's DataLoader, with the volumes in memory and one resampling of each."""

import numpy as np
import torch
from monai import transforms
from monai.data import set_track_meta
from torch.utils.data import DataLoader, Dataset, Subset

from benchmarks.peers import workloads as w

_SIZE = (w.PATCH_SIDE,) * 3
_MODES = ("bilinear", "nearest")
_AFFINE = {"rotate_range": [np.radians(w.DEGREES)] * 3, "scale_range": [np.subtract(w.ZOOM, 1)] * 3}


class _Patches(Dataset):
    def __init__(self, setting: w.Setting, warp) -> None:
        set_track_meta(False)
        self._volumes, self._warp = w.read_volumes(setting.data), warp

    def __len__(self) -> int:
        return len(self._volumes[0]) * w.PATCHES_EACH

    def __getitem__(self, index: int) -> list[torch.Tensor]:
        patches = w.random_patches(self._volumes, index, np.random.default_rng())
        image, mask = self._warp(*map(torch.from_numpy, patches))
        return [image, mask.to(torch.uint8)]


def warps(setting: w.Setting) -> w.Epoch:
    """The same spline as Stoker's, through MONAI's grids: faster than its own elastic transform."""
    affine, resample = transforms.RandAffineGrid(**_AFFINE), transforms.Resample(None, "zeros")
    places = torch.as_tensor(transforms.create_grid(_SIZE, dtype=np.float32))

    def warp(*patches: torch.Tensor) -> list[torch.Tensor]:
        grid = places.clone()
        grid[:3] += torch.from_numpy(w.random_displacements(np.random.default_rng()))
        grid = affine(grid=grid)
        return [resample(x, grid, mode) for x, mode in zip(patches, _MODES, strict=True)]

    return _epochs(_Patches(setting, warp), setting)


def own_warps(setting: w.Setting) -> w.Epoch:
    """As its users write it. It blurs noise of the patch's own size."""
    keys = ("image", "mask")
    elastic = transforms.Rand3DElasticd(
        keys, (5, 8), (100, 200), prob=1, mode=_MODES, padding_mode="zeros", **_AFFINE
    )

    def warp(*patches: torch.Tensor) -> list[torch.Tensor]:
        return list(elastic(dict(zip(keys, patches, strict=True))).values())

    # It is so slow that a turn is one batch from each worker.
    return _epochs(Subset(_Patches(setting, warp), range(setting.cores * w.PATCH_BATCH)), setting)


def _epochs(dataset: Dataset, setting: w.Setting) -> w.Epoch:
    loader = DataLoader(
        dataset, w.PATCH_BATCH, shuffle=True, num_workers=setting.cores, persistent_workers=True
    )
    return lambda: sum(len(images) for images, _ in loader)
