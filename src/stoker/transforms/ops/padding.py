"""The transform that brings images and ragged rows to one size by padding them."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import VARIES
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.compiler.fusion import Fusion
from stoker.transforms.compiler.transform import Transform
from stoker.transforms.images.geometry import GeometryKind, to_size
from stoker.transforms.images.varying import VaryingImages
from stoker.transforms.ops.arguments import image_size, parse_size
from stoker.transforms.ops.by_field import Fill, fill_for
from stoker.transforms.ragged.boxes import survey
from stoker.transforms.ragged.padding import Padded, PadStage
from stoker.units import parse_count

_LARGEST_MULTIPLE = 2**31


class PadTo(Transform):
    """Pad images below and on the right, or ragged rows at their ends, to one size.

    The batch gains the int64 field `<field>_size`, with each sample's lengths before that.

    Args:
        size: One length, (height, width), or `"longest"`, which gives each axis that varies the
            batch's longest length. A larger sample is an error.
        fill: The padding's value: a number, one for each channel, or a dict of those by field.
        multiple: With `"longest"`, lengths are rounded up to a multiple of this.
    """

    _sets_size = _accepts_ragged = _moves_nothing = True

    def __init__(
        self,
        size: int | Sequence[int] | Literal["longest"],
        fill: Fill = 0,
        *,
        multiple: int = 1,
    ) -> None:
        self._is_longest = isinstance(size, str)
        if isinstance(size, str) and size != "longest":
            raise ConfigError(f'size must be "longest", one number or two, not {size!r}')
        self._size = (VARIES, VARIES) if isinstance(size, str) else parse_size(size)
        self._is_pair = np.size(size) == 2
        self._fill = fill
        self._multiple = parse_count(multiple, "multiple")
        if self._multiple > (_LARGEST_MULTIPLE if self._is_longest else 1):
            raise ConfigError(
                f'multiple goes with the size "longest", and is at most {_LARGEST_MULTIPLE:,}'
            )

    def _extend(self, chain: Chain, salt: int) -> None:
        if chain.unpadded is not None:
            raise ConfigError("the field is padded already")
        if builder := chain.varying or chain.ragged:
            self._pad_varying(chain, builder)
        else:
            self._pad_fixed(chain)

    def _pad_varying(self, chain: Chain, builder: VaryingImages) -> None:
        fill, shape, boxes = fill_for(self._fill, chain), builder.shape, chain.boxes
        is_ragged = boxes and not boxes.by_file and not self._is_pair
        as_image = chain.varying and not (is_ragged or self._is_longest)
        axes = [k for k, length in enumerate(shape) if length == VARIES]
        axes = [len(shape) - 2, len(shape) - 1] if as_image else axes
        if self._is_pair and len(axes) != 2:
            raise ConfigError(f"its size has two numbers, but {len(axes)} axes vary; give it one")
        chain.unpadded = np.full(builder.stored.outer + (len(axes),) * (len(axes) > 1), VARIES)
        if as_image and not (boxes and builder.is_untouched):
            chain.add_geometry(to_size(GeometryKind.PAD_TO, self._size), self._size, fill=fill)
            return
        padded = chain.field
        values = chain.rebox(leaves_values=True) or Fusion.identity(padded)
        boxes = chain.boxes
        assert boxes
        if self._is_longest and boxes.longest is None:
            boxes = boxes._replace(longest=survey(chain.examples()).longest)
        lengths = self._size if self._is_pair else self._size[:1] * len(axes)
        how = Padded(tuple(axes), lengths, self._multiple, fill)
        chain.append(PadStage(chain.field, boxes, how, values))

    def _pad_fixed(self, chain: Chain) -> None:
        """Data that could vary may happen not to, so "longest" must work here too."""
        chain.require_axes(1)
        shape = chain.field.shape
        as_image = self._is_pair or len(shape) >= 2
        if self._is_longest:
            # Two axes are a sequence of vectors, unless they are the mask of an image.
            as_image &= any(len(x) >= 3 for x in chain.shared_shapes)
        sides = image_size(chain) if as_image else shape[:1]
        chain.unpadded = np.array(sides).squeeze()
        size = [x + -x % self._multiple for x in sides] if self._is_longest else self._size
        lengths = dict(zip((-2, -1) if as_image else (0,), size, strict=False))
        lacking = {axis: length - shape[axis] for axis, length in lengths.items()}
        if min(lacking.values()) < 0:
            advice = "put Resize before it" if as_image else "raise the size"
            raise ConfigError(f"it is larger than {tuple(lengths.values())}; {advice}")
        if any(lacking.values()):
            chain.pad(lacking, "constant", fill_for(self._fill, chain))
            for axis, length in lengths.items():
                chain.crop(axis, length, 0)
