"""The twins that only `from_torchvision` makes, because Stoker's users have no need of them."""

from typing import Any

import numpy as np

from stoker.errors import ConfigError
from stoker.native.numbers import is_float
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.compiler.transform import Transform
from stoker.transforms.ops.arguments import image_size
from stoker.transforms.ops.borders import Pad
from stoker.transforms.ops.by_field import Fill, is_mask
from stoker.transforms.ops.values import ToFloat
from stoker.units import parse_count


class ToDtype(Transform):
    """Convert an image as torchvision's does, and a mask to `mask`. None leaves either as it is."""

    _accepts_ragged = _moves_nothing = True

    def __init__(self, image: str | None, scale: bool = False, mask: str | None = None) -> None:
        self._image, self._scale, self._mask = image, scale, mask

    def _extend(self, chain: Chain, salt: int) -> None:
        stored, is_image = chain.field.dtype, not is_mask(chain)
        name = self._image if is_image else self._mask
        if name in (None, stored.name):
            return
        if "float" in name:
            if is_image and self._scale:
                ToFloat(name)._extend(chain, salt)
            else:
                chain.cast(ToFloat(name)._dtype)
        elif (is_image and self._scale) or is_float(stored) or not np.can_cast(stored, name):
            raise ConfigError(f"Stoker does not scale or narrow to {name}; use PerSample for that")
        else:
            chain.cast(np.dtype(name))


class PadIfSmaller(Pad):
    """Pad below and on the right up to `size`, as the reference segmentation pipeline does."""

    def __init__(self, size: Any, fill: Fill = 0) -> None:
        super().__init__(0, fill)
        self._size = parse_count(size, "size")
        self._ops = [op._replace(size=self._size) for op in self._ops]

    def _extend(self, chain: Chain, salt: int) -> None:
        if chain.varying:
            super()._extend(chain, salt)
        else:
            below, right = (max(self._size - side, 0) for side in image_size(chain))
            Pad((0, 0, right, below), self._fill)._extend(chain, salt)
