"""All that serving must share with training, and its file."""

import json
import os
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from stoker.choices import parse_choice
from stoker.errors import ConfigError, DataError, StokerError
from stoker.io.writing import replace_file
from stoker.streams.feeds.ids import plain_id
from stoker.streams.gaps import parse_max_gap
from stoker.streams.known import KnownFields
from stoker.streams.names import parse_names
from stoker.streams.stages import saved
from stoker.streams.stages.calendar import Calendar
from stoker.streams.stages.stage import Stage
from stoker.units import parse_count

_FORMAT, _VERSION = "stoker.streams recipe", 1


@dataclass(frozen=True)
class Recipe:
    """How rows become a model's input."""

    fields: tuple[str, ...]
    depth: int
    stages: tuple[Stage, ...]
    horizon: int = 0
    known: KnownFields = field(default_factory=KnownFields)
    static: tuple[str, ...] = ()
    nan: str = "keep"
    dtype: str = "float32"
    max_gap: int | None = None
    # The rest is what training found.
    has_ids: bool = False
    categories: tuple[Hashable, ...] | None = None  # The ids, if batches hold their places.
    step: int | None = None  # Between rows, if it is always the same, gaps aside.
    usual_step: int | None = None  # If most are about the same.
    past_fields: tuple[str, ...] | None = None
    history: int | None = None

    def save(self, path: str | os.PathLike[str]) -> None:
        known = {
            "names": self.known.names,
            "calendars": list(map(saved.describe, self.known.calendars)),
        }
        content = {"format": _FORMAT, "version": _VERSION} | vars(self)
        content |= {"stages": list(map(saved.describe, self.stages)), "known": known}
        text = json.dumps(content, allow_nan=False) + "\n"
        try:
            replace_file(Path(path).expanduser(), text.encode())
        except OSError as error:
            raise StokerError(f"{path} cannot be written: {error.strerror}") from None

    @staticmethod
    def load(path: str | os.PathLike[str], custom_stages: list[Stage]) -> "Recipe":
        try:
            content = json.loads(Path(path).expanduser().read_bytes())
        except OSError as error:
            raise DataError(f"{path} cannot be read: {error.strerror}") from None
        except (ValueError, RecursionError):
            content = None
        if not isinstance(content, dict) or content.get("format") != _FORMAT:
            raise DataError(f"{path} is no recipe that Windows.save wrote, or is cut off")
        if content.get("version") != _VERSION:
            raise DataError(
                f"{path} is a recipe of version {content.get('version')!r}, and this release reads "
                f"version {_VERSION}; upgrade Stoker"
            )
        try:
            return _parse(content, custom_stages)
        except ConfigError as error:
            raise ConfigError(f"{path}: {error}") from None
        except (DataError, LookupError, OverflowError, TypeError, ValueError) as error:
            raise DataError(f"{path} is damaged: {error!r}") from None


def _parse(content: dict[str, Any], custom_stages: list[Stage]) -> Recipe:
    calendars = map(saved.restore, content["known"]["calendars"])
    return Recipe(
        parse_names(content["fields"], "fields"),
        parse_count(content["depth"], "depth"),
        tuple(saved.restore_all(content["stages"], custom_stages)),
        parse_count(content["horizon"], "horizon", minimum=0),
        KnownFields(content["known"]["names"], [x for x in calendars if isinstance(x, Calendar)]),
        parse_names(content["static"], "static") if content["static"] else (),
        parse_nan(content["nan"]),
        parse_dtype(content["dtype"]),
        parse_max_gap(content["max_gap"]),
        bool(content["has_ids"]),
        None if content["categories"] is None else tuple(map(_parse_id, content["categories"])),
        parse_max_gap(content["step"]),
        parse_max_gap(content["usual_step"]),
        parse_names(content["past_fields"], "past_fields"),
        parse_count(content["history"], "history", minimum=0),
    )


def _parse_id(saved: Any) -> Hashable:
    return plain_id(tuple(saved) if isinstance(saved, list) else saved)


def parse_nan(nan: str) -> str:
    return str(parse_choice(nan, ("keep", "drop"), "nan"))


def parse_dtype(dtype: Any) -> str:
    name = np.dtype(dtype).name if isinstance(dtype, type | np.dtype) else dtype
    return parse_choice(name, ("float32", "float64"), "dtype")
