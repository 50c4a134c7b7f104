"""The twins that only `from_torchvision` makes, because Stoker's users have no need of them."""

from typing import Any

import numpy as np

from stoker.errors import ConfigError, warn
from stoker.fields import VARIES
from stoker.native.numbers import is_float
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.compiler.repeating import RepeatingStage
from stoker.transforms.compiler.transform import Transform
from stoker.transforms.ops.arguments import image_size, looks_channels_last
from stoker.transforms.ops.borders import Pad
from stoker.transforms.ops.by_field import Fill, is_mask
from stoker.transforms.ops.jitter_kernels import count_channels
from stoker.transforms.ops.values import ToFloat
from stoker.units import parse_count


class ConvertImageDtype(ToFloat):
    """Convert to floats as torchvision does, which also scales signed integers."""

    def _extend(self, chain: Chain, salt: int) -> None:
        _warn_if_channels_last(chain)
        if chain.field.dtype.kind == "i":
            chain.cast(self._dtype, int(np.iinfo(chain.field.dtype).max))
        else:
            super()._extend(chain, salt)


class ToTensor(ToFloat):
    """As torchvision's, it scales only uint8, and gives a grey image its one channel."""

    def _extend(self, chain: Chain, salt: int) -> None:
        _warn_if_channels_last(chain)
        if len(chain.field.shape) == 2 and VARIES not in chain.field.shape:
            chain.append(RepeatingStage(chain.field, 1))
        if chain.field.dtype == np.uint8 or chain.field.dtype.hasobject:
            super()._extend(chain, salt)


class RGB(Transform):
    """Give a grey image three equal channels."""

    _keeps_targets = True

    def _extend(self, chain: Chain, salt: int) -> None:
        if count_channels(chain.field) == 1:
            chain.repeat_first_channel(3)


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
                ConvertImageDtype(name)._extend(chain, salt)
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


def _warn_if_channels_last(chain: Chain) -> None:
    if looks_channels_last(chain.field.shape):
        warn(
            f"field {chain.name!r} of shape {chain.field.shape} looks channels-last, and a "
            "translation does not move its channels; put ChannelsFirst() before all of it"
        )
