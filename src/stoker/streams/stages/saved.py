"""Stages as JSON's values. Only built-in ones can be made again from those."""

import json
from typing import Any, TypeGuard

from stoker.errors import ConfigError
from stoker.streams.stages import builtin
from stoker.streams.stages.calendar import Calendar
from stoker.streams.stages.fill import Fill
from stoker.streams.stages.stage import Provided, Stage
from stoker.streams.stages.standardize import Standardize

_BUILT_IN: dict[str, type[Stage]] = {
    kind.__name__: kind
    for kind in (
        builtin.Diff,
        builtin.EMA,
        builtin.LogReturn,
        builtin.MinMax,
        builtin.RollingMax,
        builtin.RollingMean,
        builtin.RollingMin,
        builtin.RollingStd,
        builtin.ZScore,
        Calendar,
        Fill,
        Standardize,
    )
}
_CUSTOM = "custom"


def _is_built_in(stage: Stage) -> TypeGuard[Provided]:
    """A subclass is the user's own."""
    return type(stage) in _BUILT_IN.values()


def describe(stage: Stage) -> dict[str, Any]:
    if _is_built_in(stage):
        described = {"stage": type(stage).__name__, **stage._arguments}
    else:
        described = {"stage": _CUSTOM, "name": repr(stage), "rescales": bool(stage.rescales)}
    return dict(json.loads(json.dumps(described)))


def restore(described: dict[str, Any]) -> Stage:
    arguments = dict(described)
    return _BUILT_IN[arguments.pop("stage")](**arguments)


def restore_all(saved: list[dict[str, Any]], given: list[Stage]) -> list[Stage]:
    """`given` are the user's own stages in their order, with or without the built-in ones."""
    own = [stage for stage in given if not _is_built_in(stage)]
    wanted = [entry for entry in saved if entry["stage"] == _CUSTOM]
    if len(own) != len(wanted):
        names = ", ".join(entry["name"] for entry in wanted) or "none"
        raise ConfigError(
            f"a recipe holds no code, so its custom stages ({names}) must be passed again as "
            f"stages=[...]; it has {len(wanted)}, and {len(own)} were given"
        )
    for stage, entry in zip(own, wanted, strict=True):
        if bool(stage.rescales) != entry["rescales"]:
            raise ConfigError(f"{stage} differs in `rescales` from the recipe's {entry['name']}")
    if len(given) > len(own):
        pairs = zip(map(describe, given), saved, strict=False)
        if len(given) != len(saved) or any(
            x != y and {x["stage"], y["stage"]} != {_CUSTOM} for x, y in pairs
        ):
            raise ConfigError("stages= differs from the recipe's stages; pass only the custom ones")
    return [own.pop(0) if entry["stage"] == _CUSTOM else restore(entry) for entry in saved]
