"""Samples that are N-dimensional crops."""

import itertools
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stoker.errors import ConfigError, warn
from stoker.fields import VARIES, Array
from stoker.sources.model.layouts import FieldLayout
from stoker.sources.model.view import ORIGIN, View
from stoker.sources.ops.foreground import Foreground
from stoker.sources.ops.patch_fills import parse_fills
from stoker.sources.ops.patch_places import ForegroundPatches, GridPatches, Patches, RandomPatches
from stoker.units import parse_count, parse_list

_WHICH_AXES = "a size such as (64, 64) crops that many last axes, of every field that has them"
_OWN_ARRAYS = (
    "has an array of its own shape for each sample, which patches leave whole; crop it with a "
    "transform such as RandomCrop, or with PerSample if it is no image"
)


def patches(
    view: View,
    size: int | Sequence[int],
    per_sample: int,
    stride: int | Sequence[int] | None,
    pad: Any = None,
    around: str | None = None,
    p: float = 1.0,
) -> View:
    if ORIGIN in view.layouts:
        raise ConfigError(f"patches add the field {ORIGIN!r}; rename yours with select()")
    view.require_stored_arrays("patches", view.layouts)
    shape = _parse_size(view, size)
    patched = {name: x for name, x in _arrays(view).items() if len(x.element_shape) >= len(shape)}
    _check_croppable(patched, len(shape))
    fills = parse_fills(view, patched, pad)
    slack = _aligned_extents(view, patched, len(shape)) - shape
    is_padded = _check_fit(view, slack, shape, [name for name in patched if name not in fills], pad)
    slack = np.maximum(slack, 0)

    per_sample = parse_count(per_sample, "per_sample")
    if len(view.samples) * per_sample > sys.maxsize:
        raise ConfigError(f"per_sample={per_sample} gives more patches than 63 bits can count")
    share = _parse_share(p, around, stride)
    samples: Patches
    if around is not None:
        foreground = Foreground(view, around, shape)
        samples = RandomPatches(view, slack, per_sample)
        if share:
            samples = ForegroundPatches(view, slack, per_sample, foreground, share)
    elif stride is None:
        samples = RandomPatches(view, slack, per_sample)
    else:
        strides = np.array([parse_count(step, "stride") for step in parse_list(stride, "stride")])
        if per_sample != 1 or len(strides) not in (1, len(shape)) or (strides > shape).any():
            raise ConfigError(
                f"a grid covers everything, so it takes no per_sample, and one stride, or one for "
                f"each axis, of at most the size {shape}; got stride={stride!r}"
            )
        samples = GridPatches(view, slack, strides)

    _warn_of_uncropped_maps(view, patched, shape)
    layouts = dict(view.layouts)
    for name, layout in patched.items():
        element_shape = layout.element_shape[: -len(shape)] + shape
        fill = fills[name] if is_padded else None
        layouts[name] = replace(layout, element_shape=element_shape, patched=True, fill=fill)
    draw = None if view.draw is None else view.draw.for_children(samples.children)
    return replace(view, samples=samples, layouts=layouts, patch=shape, draw=draw)


def _arrays(view: View) -> dict[str, FieldLayout]:
    """The fields that a patch may crop. Ragged rows stay whole."""
    return {name: layout for name, layout in view.layouts.items() if not layout.boxed}


def _parse_share(p: Any, around: str | None, stride: Any) -> float:
    if isinstance(p, bool) or not (isinstance(p, int | float | np.floating) and 0 <= p <= 1):
        raise ConfigError(f"p must be a share from 0 to 1, not {p!r}")
    if around is None and p != 1:
        raise ConfigError("p is the share of patches that lie on foreground, so it needs around=")
    if around is not None and stride is not None:
        raise ConfigError("a grid covers everything, so stride= cannot go with around=")
    return float(p)


def _check_croppable(patched: dict[str, FieldLayout], rank: int) -> None:
    for name, layout in patched.items():
        if any(member.sparse for member in layout.members):
            raise ConfigError(f"field {name!r} is sparse, and has no patches; use slice()")
        if layout.joint and layout.joint.axis >= len(layout.element_shape) - rank:
            raise ConfigError(
                f"field {name!r} was concatenated along an axis that a patch of {rank} axes would "
                f"crop; {_WHICH_AXES}"
            )
        if layout.fill is not None:
            raise ConfigError(f"field {name!r} is padded patches, which have no patches themselves")


def _parse_size(view: View, size: int | Sequence[int]) -> tuple[int, ...]:
    shape = tuple(parse_count(side, "size") for side in parse_list(size, "size"))
    ranks = [len(x.element_shape) for x in _arrays(view).values() if x.element_shape]
    if np.ndim(size) == 0:
        # Beside images, a vector is a label, and a mask may lack their channel axis.
        shape *= len(view.patch) or min((rank for rank in ranks if rank > 1), default=1)
    if not shape or len(shape) > max(ranks, default=0):
        for name, layout in view.layouts.items():
            if layout.content and 0 < len(shape) <= len(layout.content.shape):
                raise ConfigError(f"field {name!r} {_OWN_ARRAYS}")
        fields = {name: layout.element_shape for name, layout in _arrays(view).items()}
        raise ConfigError(f"a patch of {shape} has more axes than any field's rows: {fields}")
    if view.patch and len(view.patch) != len(shape):
        raise ConfigError(f"patches of patches need the same {len(view.patch)} axes, not {shape}")
    return shape


def _aligned_extents(view: View, patched: dict[str, FieldLayout], rank: int) -> Array:
    """The lengths of the last `rank` axes in each part, on which all fields must agree."""
    if view.patch:
        return np.tile(view.patch, (len(view.table.labels), 1))
    members = [(name, member) for name, layout in patched.items() for member in layout.members]
    for name, member in members:
        if member.inner_shape:
            raise ConfigError(f"field {name!r} is an array inside a record, and has no patches")
        extents, found = (
            view.table.shapes_of(m.column)[:, -rank:] for m in (members[0][1], member)
        )
        if (part := _first_in_use(view, (found != extents).any(axis=1))) is not None:
            raise ConfigError(
                f"{view.table.labels[part]}: patches cannot be aligned, because the last axes are "
                f"{tuple(extents[part].tolist())} in {members[0][0]!r} but "
                f"{tuple(found[part].tolist())} in {name!r}; {_WHICH_AXES}"
            )
    return extents


def _check_fit(
    view: View, slack: Array, shape: tuple[int, ...], unfilled: list[str], pad: Any
) -> bool:
    """Returns whether any sample is smaller than a patch."""
    if (part := _first_in_use(view, slack.min(axis=1) < 0)) is None:
        return False
    if view.patch or unfilled:
        advice = f"{_WHICH_AXES}, and pad= fills out small samples"
        if pad is not None:
            advice = "patches are not padded" if view.patch else f"pad has no value for {unfilled}"
        raise ConfigError(
            f"{view.table.labels[part]}: a patch of {shape} is larger than its data, "
            f"which is {tuple((slack[part] + shape).tolist())}; {advice}"
        )
    return True


def _warn_of_uncropped_maps(
    view: View, patched: dict[str, FieldLayout], shape: tuple[int, ...]
) -> None:
    """Warn of each field that stays whole, but seems to span two of the cropped axes."""
    extents = next(iter(patched.values())).element_shape[-len(shape) :]
    cropped_planes = {
        (extents[a], extents[b])
        for a, b in itertools.permutations(range(len(shape)), 2)
        if (extents[a], extents[b]) != (shape[a], shape[b])
    }
    for name, layout in _arrays(view).items():
        if name not in patched and layout.element_shape[-2:] in cropped_planes:
            warn(
                f"field {name!r} has fewer axes than a patch of {shape}, so it is left whole and "
                f"does not line up with the patches; {_WHICH_AXES}"
            )
    for name, layout in view.layouts.items():
        own = layout.content.shape[-len(shape) :] if layout.content else ()
        if len(own) > 1 and all(
            x in (VARIES, y) for x, y in zip(own[::-1], extents[::-1], strict=False)
        ):
            warn(
                f"field {name!r} {_OWN_ARRAYS}, together with the fields that it must line up with"
            )


def _first_in_use(view: View, flagged: Array) -> int | None:
    """One of the `flagged` parts that holds a sample. Those that a subset left out do not count."""
    for _, rows in view.samples.scan() if flagged.any() else ():
        parts = view.table.part_of(rows)
        if (found := parts[flagged[parts]]).size:
            return int(found[0])
    return None
