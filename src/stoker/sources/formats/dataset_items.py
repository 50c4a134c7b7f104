"""The items of a dataset's samples: arrays, tensors, numbers, text and Pillow images."""

import contextlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from PIL import Image

from stoker.errors import DataError
from stoker.fields import VARIES, Array, Field

# The keys and positions that lead to an item.
ItemPath: TypeAlias = tuple[Hashable, ...]

_OBJECT = Field((), object)
_COLOURS = {"RGB", "CMYK", "YCbCr"}


class Item(NamedTuple):
    """How one field is taken from a sample."""

    path: ItemPath
    field: Field  # Axes may vary. Anything but numbers is a Python object.
    is_rgb: bool = False  # Whether Pillow images are converted.
    has_palette: bool = False

    @classmethod
    def learn(
        cls, name: str, path: ItemPath, samples: Sequence[Any], declared: Field | None
    ) -> "Item":
        values = []
        for sample in samples:
            with contextlib.suppress(DataError):
                values += [x for x in [_follow(sample, path)] if x is not None]
        modes = {x.mode for x in values if isinstance(x, Image.Image)}
        item = cls(path, _OBJECT, bool(modes & _COLOURS), modes == {"P"})
        if declared:
            return item._replace(field=_OBJECT if declared.dtype.kind in "SU" else declared)
        arrays = []
        for value in values:
            with contextlib.suppress(OSError):  # Pillow decodes only now.
                arrays.append(item._numbers(value))
        # An empty list tells neither its other axes nor its type.
        telling = [x for x in arrays if x is None or x.shape != (0,)]
        if not telling or any(x is None for x in telling):
            return item
        shapes = np.array(_shapes(name, telling))
        shape = np.where((shapes == shapes[0]).all(axis=0), shapes[0], VARIES)
        if len(shape) and (len(telling) < len(arrays) or shape[0] == 0):
            shape[0] = VARIES
        if modes and VARIES in shape[1:]:
            shape[1:] = VARIES
        filled = {x.dtype for x in telling if x is not None and x.size}
        dtype = np.result_type(*filled or {x.dtype for x in telling if x is not None})
        return item._replace(field=Field(tuple(shape), dtype.newbyteorder("=")))

    @property
    def ragged(self) -> Field | None:
        return self.field if VARIES in self.field.shape else None

    @property
    def stored(self) -> Field:
        """Arrays whose shapes vary are Python objects until a transform gives them one."""
        return _OBJECT if self.ragged else self.field

    def take(self, sample: Any) -> Any:
        value, field = _follow(sample, self.path), self.field
        if value is None:
            raise DataError("it is None")
        if field.dtype.hasobject:
            return value
        if (values := self._numbers(value)) is None:
            raise DataError(f"it is a {type(value).__name__}, but the others are {field}")
        if values.shape == (0,) and self.ragged:
            return np.empty([max(length, 0) for length in field.shape], field.dtype)
        sides = zip(values.shape, field.shape, strict=False)
        if values.ndim != len(field.shape) or any(b not in (a, VARIES) for a, b in sides):
            raise DataError(
                f"its shape is {values.shape}, but the others' is {field.shape}; if it may vary, "
                "say so in fields=, with a stoker.Field that has -1 on those axes"
            )
        # A ragged row is held as it is, and the dataset may use its memory again.
        converted = values.astype(field.dtype, "C", copy=bool(self.ragged))
        is_rounding = field.dtype.kind == "f" and values.dtype.kind in "fiub"
        if not (values.dtype == field.dtype or is_rounding or np.array_equal(converted, values)):
            raise DataError(f"it is {values.dtype}, and does not fit the others' {field.dtype}")
        return converted

    def _numbers(self, value: Any) -> Array | None:
        """Images get their channels first."""
        if isinstance(value, Image.Image):
            converts = self.is_rgb and value.mode != "RGB"
            pixels = np.asarray(value.convert("RGB") if converts else value)
            return np.atleast_3d(pixels).transpose(2, 0, 1)
        if hasattr(value, "detach"):
            value = _from_torch(value.detach().cpu())
        try:
            values = np.asarray(value)
        except ValueError:  # Lists of unequal lists.
            return None
        return None if values.dtype.kind in "OSU" else values


def paths_in(sample: Any) -> dict[str, ItemPath]:
    """By name. A tuple's items are called "0", "1" and so on, and a dict's inside it "1.key"."""
    if isinstance(sample, tuple | list) and sample:
        names = getattr(sample, "_fields", range(len(sample)))
        inside = (_walk(str(x), (k,), sample[k]) for k, x in enumerate(names))
    elif isinstance(sample, Mapping) and sample:
        inside = (_walk(str(key), (key,), value) for key, value in sample.items())
    else:
        return {"0": ()}
    return {name: path for found in inside for name, path in found}


def _walk(name: str, path: ItemPath, value: Any) -> Iterator[tuple[str, ItemPath]]:
    if isinstance(value, Mapping) and value:
        for key, inner in value.items():
            yield from _walk(f"{name}.{key}", (*path, key), inner)
    elif isinstance(value, tuple | list) and any(isinstance(x, Image.Image) for x in value):
        for place in range(len(value)):
            yield f"{name}.{place}", (*path, place)
    else:
        yield name, path


def _follow(sample: Any, path: ItemPath) -> Any:
    try:
        for step in path:
            sample = sample[step]
    except (LookupError, TypeError):
        raise DataError("the sample has no such item") from None
    return sample


def _shapes(name: str, arrays: Sequence[Any]) -> list[tuple[int, ...]]:
    shapes = sorted({x.shape for x in arrays}, key=len)
    if len(shapes[0]) != len(shapes[-1]):
        raise DataError(
            f"field {name!r} is {shapes[0]} in one sample, but {shapes[-1]} in another; they must "
            "have as many axes"
        )
    return shapes


def _from_torch(tensor: Any) -> Any:
    """NumPy has no bfloat16 of its own."""
    if str(tensor.dtype) == "torch.bfloat16":
        import ml_dtypes  # It takes half a second to import.

        return tensor.float().numpy().astype(ml_dtypes.bfloat16)
    return tensor.numpy()
