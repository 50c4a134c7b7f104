"""The loader's `transform` argument, turned into stages for each field."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

from stoker.errors import ConfigError
from stoker.fields import VARIES, Array, Field
from stoker.native.hashing import make_key
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.compiler.stage import Stage
from stoker.transforms.compiler.transform import Transform, require_transform
from stoker.transforms.images.loading import Images

Entries: TypeAlias = Mapping[str | tuple[str, ...], Sequence[Transform] | Transform]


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
        name: Chain(name, list(fields), field, functools.partial(probe, name))
        for name, field in fields.items()
    }
    for name, images in varying.items():
        chains[name].decode(images)
    steps = list(_steps(entries or {}, list(fields)))
    for number, (names, transform, salt) in enumerate(steps):
        for name in names:
            later = (x for sharing, x, _ in steps[number + 1 :] if name in sharing)
            chains[name].is_sized_later = any(x._sets_size for x in later)
        _extend_all([chains[name] for name in names], transform, salt)
    return chains


def named_fields(entries: Entries | None) -> set[str]:
    keys = entries if isinstance(entries, Mapping) else ()
    return {name for key in keys for name in (key if isinstance(key, tuple) else (key,))}


def _steps(entries: Entries, fields: list[str]) -> Iterator[tuple[tuple[str, ...], Transform, int]]:
    """Each transform, with the fields that it is for and its salt."""
    for key, transforms in entries.items():
        names = key if isinstance(key, tuple) else (key,)
        if unknown := [name for name in names if name not in fields]:
            raise ConfigError(f"transform names {unknown[0]!r}; the fields are {fields}")
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ConfigError(f"the transform key {key!r} names {repeated[0]!r} twice")
        listed = transforms if isinstance(transforms, Sequence) else [transforms]
        for place, transform in enumerate(listed):
            require_transform(transform)
            yield names, transform, make_key(*names, place)


def _extend_all(chains: list[Chain], transform: Transform, salt: int) -> None:
    """Add `transform` to the chains of the fields that share its draws."""
    transform._check_sharing([chain.field.shape for chain in chains])
    shapes, draws, cropped = {}, set(), []
    for chain in chains:
        if not transform._accepts_ragged:
            chain.refuse_ragged()
        field, known = chain.field, len(chain.draw_ranges)
        try:
            transform._extend(chain, salt)
        except ConfigError as error:
            raise ConfigError(
                f"{transform!r} does not fit field {chain.name!r}, which is {field}: {error}"
            ) from None
        shapes[chain.name] = field.shape
        if VARIES not in field.shape:
            draws.add(tuple(chain.draw_ranges[known:]))
        elif (VARIES, VARIES) in chain.draw_ranges[known:]:
            cropped.append(chain)
    for chain in cropped if len(chains) > 1 else ():
        chain.cropped_with = {name: shape[-2:] for name, shape in shapes.items()}
    if len(draws) > 1:
        raise ConfigError(f"{transform!r} cannot share its draws among fields of shapes {shapes}")
