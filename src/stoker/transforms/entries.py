"""The loader's `transform` argument, turned into stages for each field."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from stoker.errors import ConfigError
from stoker.fields import VARIES, Array, Field
from stoker.native.hashing import make_key
from stoker.transforms.chain import Chain, Transform, require_transform
from stoker.transforms.resampling.decoding import Images
from stoker.transforms.stage import Stage

Entries: TypeAlias = Mapping[str | tuple[str, ...], Sequence[Transform] | Transform]


def build_stages(
    entries: Entries | None,
    fields: Mapping[str, Field],
    probe: Callable[[str, list[Stage]], Array],
) -> dict[str, list[Stage]]:
    """An untouched field has no stages."""
    return {name: x.finish() for name, x in build_chains(entries, fields, probe, {}).items()}


def build_chains(
    entries: Entries | None,
    fields: Mapping[str, Field],
    probe: Callable[[str, list[Stage]], Array],
    varying: Mapping[str, Images],
) -> dict[str, Chain]:
    """A field named by several entries takes them in order, after its decoding, if it has one."""
    if not isinstance(entries, Mapping | None):
        example = f"{{{next(iter(fields))!r}: [...]}}"
        raise ConfigError(f"transform must map fields to lists of transforms, as in {example}")
    chains = {
        name: Chain(name, field, functools.partial(probe, name)) for name, field in fields.items()
    }
    for name, images in varying.items():
        chains[name].decode(images)
    for key, transforms in (entries or {}).items():
        names = key if isinstance(key, tuple) else (key,)
        if unknown := [name for name in names if name not in chains]:
            raise ConfigError(f"transform names {unknown[0]!r}; the fields are {list(fields)}")
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ConfigError(f"the transform key {key!r} names {repeated[0]!r} twice")
        listed = transforms if isinstance(transforms, Sequence) else [transforms]
        for place, transform in enumerate(listed):
            _extend_all([chains[name] for name in names], transform, make_key(*names, place))
    return chains


def named_fields(entries: Entries | None) -> set[str]:
    keys = entries if isinstance(entries, Mapping) else ()
    return {name for key in keys for name in (key if isinstance(key, tuple) else (key,))}


def _extend_all(chains: list[Chain], transform: Transform, salt: int) -> None:
    require_transform(transform)
    shapes, draws = {}, set()
    for chain in chains:
        field, known = chain.field, len(chain.drawn)
        try:
            transform._extend(chain, salt)
        except ConfigError as error:
            raise ConfigError(
                f"{transform!r} does not fit field {chain.name!r}, which is {field}: {error}"
            ) from None
        shapes[chain.name] = field.shape
        if VARIES not in field.shape:
            draws.add(tuple(chain.drawn[known:]))
    if len(draws) > 1:
        raise ConfigError(f"{transform!r} cannot share its draws among fields of shapes {shapes}")
