"""Any library's transform, run on one sample at a time."""

import contextlib
import copy
import importlib
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from stoker.errors import ConfigError, DataError, warn
from stoker.fields import VARIES, Field
from stoker.transforms.bridges.sample_stage import SampleFunction, SampleStage, field_of_sample
from stoker.transforms.bridges.sample_types import SAMPLE_TYPES, require_convertible
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.compiler.foreign import is_from_torchvision
from stoker.transforms.compiler.loose import common_shape
from stoker.transforms.compiler.transform import Transform
from stoker.transforms.ops.mapping import second_parameter, warn_of_seeds
from stoker.transforms.ragged.boxes import Boxes

# Enough that a function whose results differ in size, or are not repeatable, seldom hides it.
_EXAMPLES = 12
_OWN_DRAWS = (
    "it draws random numbers of its own, so {}; draw from torch, or from the seed in "
    "fn(sample, seed)"
)
_NEEDS_A_TYPE = 'torchvision\'s transforms skip NumPy arrays; pass as_type="torch" or "pil"'


class PerSample(Transform):
    """Run any library's transform on the workers, one sample at a time.

    It may come before images have one size. Inside it, torch's random functions draw from the
    sample's seed. To learn what it gives, the loader calls it two dozen times on opening.

    Args:
        fn: Called as `fn(sample)` or `fn(sample, seed)`. It may change its argument, and may return
            an array, a tensor or a Pillow image.
        as_type: What `fn` gets: `"numpy"` for an array, `"torch"` for a tensor, or `"pil"` for an
            image.
    """

    _accepts_ragged = _takes_objects = _can_be_conditional = True

    def __init__(self, fn: Callable[..., Any], as_type: str = "numpy") -> None:
        if not callable(fn):
            raise ConfigError(f"PerSample needs a function, not {fn!r}")
        if not isinstance(as_type, str) or as_type not in SAMPLE_TYPES:
            raise ConfigError(f"as_type must be one of {SAMPLE_TYPES}, not {as_type!r}")
        if as_type == "numpy" and is_from_torchvision(fn):
            raise ConfigError(f"{self!r}: {_NEEDS_A_TYPE}")
        self._fn, self._as_type = fn, as_type

    def _extend(self, chain: Chain, salt: int) -> None:
        if self._as_type == "torch":
            _import_torch()
        is_image, content = bool(chain.varying), _box(chain)
        takes_seed = second_parameter(self._fn) is not None
        label = f"{self!r} on field {chain.name!r}"
        function = SampleFunction(
            self._fn, takes_seed, self._as_type, chain.is_mask, label, content
        )
        samples = list(itertools.islice(itertools.cycle(_samples(chain, function)), _EXAMPLES))
        if not samples:
            raise ConfigError("none of the samples that were tried is sound")
        require_convertible(samples[0], self._as_type)

        def results() -> list[Any]:
            return [copy.copy(function(copy.copy(x), seed)) for seed, x in enumerate(samples)]

        made = results()
        if not all(map(_are_equal, made, results())):
            if len(chain.shared_shapes) > 1:
                raise ConfigError(_OWN_DRAWS.format("the fields of its key would not stay aligned"))
            if isinstance(made[0], np.ndarray):  # Other objects may differ only by their addresses.
                warn(
                    f"{label}: {_OWN_DRAWS.format('batches will not repeat, even after a restore')}"
                )
        is_doubtful = self._as_type == "numpy" and "torchvision.transforms.v2" in sys.modules
        if is_doubtful and all(map(_are_equal, made, samples)):
            warn(f"{label} returned its first samples unchanged; {_NEEDS_A_TYPE}")

        # Those that a RandomApply leaves out pass as they are.
        output = _common_field(made + samples * bool(chain.conditions))
        may_vary = VARIES in output.shape or (chain.field.dtype.hasobject and bool(output.shape))
        if not (may_vary and chain.is_sized_later):
            if VARIES in output.shape:
                raise ConfigError(
                    f"it gives samples of {output}, where -1 varies; put Resize((height, width)), "
                    "a crop or PadTo after it"
                )
            chain.append(SampleStage(function, chain.conditions, salt, (chain.field, output)))
            return
        is_image |= not chain.field.dtype.hasobject
        fields = chain.field, Field((), object)
        chain.append(SampleStage(function, chain.conditions, salt, fields))
        if is_image and len(output.shape) >= 2:
            chain.boxes = Boxes(Field((*output.shape[:-2], VARIES, VARIES), output.dtype))
        chain.unbox()

    def _check_sharing(self, shapes: Sequence[tuple[int, ...]]) -> None:
        if len(shapes) > 1:
            warn_of_seeds(self, self._fn)


def _import_torch() -> None:
    try:
        importlib.import_module("torch")
    except ImportError:
        raise ConfigError('as_type="torch" needs PyTorch, which cannot be imported') from None


def _box(chain: Chain) -> Field | None:
    """Have samples whose shapes vary come as objects, and say what those are like."""
    if chain.varying or (chain.boxes and chain.ragged):
        chain.rebox()
    chain.refuse_ragged()
    if chain.is_loose:
        chain.require_axes(0)
    return chain.boxes.content if chain.boxes else None


def _samples(chain: Chain, function: SampleFunction) -> Iterator[Any]:
    for batch in chain.examples():
        for index in range(len(batch)):
            with contextlib.suppress(DataError):
                yield function.sample(batch, index)


def _are_equal(one: Any, other: Any) -> bool:
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return one.shape == other.shape and one.tobytes() == other.tobytes()
    return repr(one) == repr(other)


def _common_field(samples: list[Any]) -> Field:
    fields = list(dict.fromkeys(map(field_of_sample, samples)))
    if any(x.dtype.hasobject for x in fields):
        return Field((), object)
    if unlike := [
        x for x in fields if (x.dtype, len(x.shape)) != (fields[0].dtype, len(fields[0].shape))
    ]:
        raise ConfigError(f"it gives samples of both {fields[0]} and {unlike[0]}")
    return Field(common_shape([x.shape for x in fields]), fields[0].dtype)
