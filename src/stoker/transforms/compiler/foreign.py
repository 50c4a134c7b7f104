"""Recognises torchvision's transforms, and says what to do with one."""

import functools
from collections.abc import Iterator
from typing import Any

from stoker.errors import ConfigError, warn

TORCHVISION_ADVICE = (
    'translate it with from_torchvision(), or else run it in PerSample(..., as_type="torch")'
)
# What torchvision's reference scripts hold their pipelines in.
REFERENCE_PRESETS = {
    f"{task}Preset{use}" for task in ("Classification", "Segmentation") for use in ("Train", "Eval")
}


def is_from_torchvision(transform: Any) -> bool:
    """Whether it is one of its functions or transforms, a subclass's, or a pipeline with one."""
    return _derives(transform) or any(map(is_from_torchvision, held_by(transform)))


def doubt_on_batches(function: Any, label: str) -> None:
    """Refuse a pipeline that gives NumPy batches to torchvision, and warn of one that may."""
    leaves = list(_leaves(function))
    doubted = [x for x in leaves if _derives(x) and type(x).__name__ not in ("Lambda", "Identity")]
    message = (
        f"{label}: torchvision's transforms skip NumPy arrays, and draw once for a whole batch of "
        f"tensors; {TORCHVISION_ADVICE}"
    )
    if doubted and doubted[0] is leaves[0] and _is_own(leaves[0]):
        raise ConfigError(message)
    if doubted:
        warn(message)


def held_by(transform: Any) -> list[Any]:
    """The members of a container, in order."""
    kind = type(transform)
    if isinstance(transform, functools.partial):
        return [transform.func]
    if kind.__name__ == "Sequential" and kind.__module__.startswith("torch."):
        return list(transform)
    if kind.__name__ in REFERENCE_PRESETS:
        return [transform.transforms]
    return list(getattr(transform, "transforms", ())) if _derives(transform) else []


def _leaves(transform: Any) -> Iterator[Any]:
    if not (members := held_by(transform)):
        yield transform
    for member in members:
        yield from _leaves(member)


def _derives(transform: Any) -> bool:
    return any(map(_is_own, (transform, *type(transform).__mro__)))


def _is_own(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).startswith("torchvision.")
