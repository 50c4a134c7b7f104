"""OME-Zarr: a group that holds one image at several levels of resolution."""

import re
from typing import Any, NamedTuple

from stoker.sources.formats.zarr.metadata import Document

_LEVEL_NAME = re.compile(r"(s|scale)?\d+")


class Pyramid(NamedTuple):
    """The paths of an image's levels, the finest first, and the names of their axes."""

    levels: list[str]
    axes: list[str]


def may_be_level(name: str) -> bool:
    """Whether writers name levels so. The groups of other arrays need not be looked at."""
    return bool(_LEVEL_NAME.fullmatch(name))


def pyramid_of(attrs: Document) -> Pyramid | None:
    """The first that a group's attributes list. Version 0.5 keeps them under "ome"."""
    holder: Any = attrs.get("ome", attrs)
    try:
        image = holder["multiscales"][0]
        levels = [level["path"] for level in image["datasets"]]
        axes = [axis if isinstance(axis, str) else axis["name"] for axis in image.get("axes", ())]
    except (LookupError, TypeError):
        return None
    is_sound = levels and all(isinstance(name, str) and name for name in levels + axes)
    return Pyramid(levels, axes) if is_sound else None
