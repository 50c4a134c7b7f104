"""The groups that match a pattern or are listed, in many stores."""

import fnmatch
import glob
from functools import partial

from stoker.errors import ConfigError
from stoker.sources.formats.zarr.lookups import run_ahead
from stoker.sources.formats.zarr.nodes import StoreGroup


def find_groups(roots: list[StoreGroup], pattern: str | list[str]) -> list[StoreGroup]:
    """Those like "data/demo_*", in natural order. Each level of all stores is listed at once."""
    if isinstance(pattern, list):
        places = [(root, path) for root in roots for path in pattern]
        run_ahead((x.lookups for x in roots), (partial(root.get, path) for root, path in places))
        return [_listed(root, path) for root, path in places]
    found = roots
    for segment in filter(None, pattern.split("/")):
        run_ahead((x.lookups for x in found), (partial(_matches, x, segment) for x in found))
        found = [child for group in found for child in _matches(group, segment)]
    matched = {group.lookups for group in found}
    for root in roots:
        if root.lookups not in matched:
            raise ConfigError(f"{root.label} has no group like {pattern!r}; {root.contents()}")
    return found


def _listed(root: StoreGroup, path: str) -> StoreGroup:
    if not isinstance(group := root.get(path), StoreGroup):
        raise ConfigError(f"{root.label} has no group {path!r}; {root.contents()}")
    return group


def _matches(group: StoreGroup, segment: str) -> list[StoreGroup]:
    names = [segment]  # A plain name needs no listing, which a web server cannot give.
    if glob.escape(segment) != segment:
        names = [x for x in group.names() if x == segment or fnmatch.fnmatchcase(x, segment)]
    return [child for child in map(group.get, names) if isinstance(child, StoreGroup)]
