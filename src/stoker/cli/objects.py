"""Finds an object of the user's own by its name, as in `recipe.py:transform`."""

import importlib
import runpy
import sys
from pathlib import Path
from typing import Any

from stoker.errors import ConfigError


class NamedObjects:
    """Runs each file or module once, however many of its objects are asked for."""

    def __init__(self) -> None:
        self._names: dict[str, dict[str, Any]] = {}

    def find(self, text: str, flag: str) -> Any:
        place, _, name = text.rpartition(":")
        is_module = all(part.isidentifier() for part in place.split("."))
        if not (name.isidentifier() and (is_module or place.endswith(".py"))):
            raise ConfigError(
                f"{flag} takes a file or module and a name in it, such as "
                f"recipe.py:{flag.lstrip('-')}, not {text!r}"
            )
        if place not in self._names:
            self._names[place] = _run(place)
        if name not in self._names[place]:
            raise ConfigError(f"{place} has no {name!r} at its top level")
        return self._names[place][name]


def _run(place: str) -> dict[str, Any]:
    """As Python itself would, it lets the code import its neighbours."""
    is_file = place.endswith(".py")
    sys.path.insert(0, str((Path(place).parent if is_file else Path()).resolve()))
    try:
        return runpy.run_path(place) if is_file else vars(importlib.import_module(place))
    except Exception as error:
        raise ConfigError(f"{place} cannot be loaded: {type(error).__name__}: {error}") from error
