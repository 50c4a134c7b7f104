"""The loader's `transform` argument, turned into stages for each field."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from stoker.codecs.images import Encoding
from stoker.errors import ConfigError
from stoker.fields import VARIES, Array, Field
from stoker.native.hashing import make_key
from stoker.transforms.batch.stage import BatchTransform
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.compiler.described import brief
from stoker.transforms.compiler.foreign import is_from_torchvision
from stoker.transforms.compiler.stage import Stage
from stoker.transforms.compiler.transform import Transform, extend, with_places
from stoker.transforms.images.loading import Images
from stoker.transforms.ragged.boxes import Boxes
from stoker.transforms.targets.kinds import Mask, Target

Key: TypeAlias = str | Target | tuple[str | Target, ...]
FieldEntries: TypeAlias = Mapping[Key, Sequence[Transform] | Transform]
Step: TypeAlias = FieldEntries | BatchTransform
Entries: TypeAlias = Step | Sequence[Step]
# Dicts that follow each other, by their places in the list of steps.
Dicts: TypeAlias = Mapping[int, FieldEntries]


class Use(NamedTuple):
    """A transform, with the fields that it is for and its salt."""

    names: tuple[str, ...]
    transform: Transform
    salt: int
    # Those of the fields that its key calls masks, boxes or key points.
    targets: dict[str, Target]


def split_steps(entries: Entries | None, field: str) -> list[Dicts | tuple[int, BatchTransform]]:
    """Runs of dicts, and batch steps with their places. It starts with a run, which may be empty.

    `field` is for the example in a message.
    """
    steps = entries if isinstance(entries, list | tuple) else [] if entries is None else [entries]
    dicts: dict[int, FieldEntries] = {}
    runs: list[Dicts | tuple[int, BatchTransform]] = [dicts]
    for place, step in enumerate(steps):
        if isinstance(step, BatchTransform):
            runs.append((place, step))
            continue
        if is_from_torchvision(step):
            raise ConfigError(
                f"{brief(step)} is not a Stoker transform; translate it, as in "
                f"transform={{{field!r}: from_torchvision(...)}}"
            )
        if not isinstance(step, Mapping):
            raise ConfigError(
                f"transform must map fields to lists of transforms, as in {{{field!r}: [...]}}, or "
                f"be a list of such dicts and of steps such as MapBatch(fn); it has {step!r}"
            )
        # The sizes that PadTo adds are a field only once its run has ended.
        sizes = {size_field(name) for name in named_fields(dicts)}
        if runs[-1] is not dicts or sizes & named_fields({place: step}):
            runs.append(dicts := {})
        dicts[place] = step
    return runs


def size_field(name: str) -> str:
    return f"{name}_size"


def named_fields(dicts: Dicts) -> set[str]:
    return {name for entries in dicts.values() for key in entries for name in _names(key)}


def _parts(key: Key) -> tuple[str | Target, ...]:
    return key if isinstance(key, tuple) else (key,)


def _names(key: Key) -> tuple[str, ...]:
    return tuple(x.field if isinstance(x, Target) else x for x in _parts(key))


def build_chains(
    dicts: Dicts,
    fields: Mapping[str, Field],
    probe: Callable[[str, list[Stage]], Iterator[Array]],
    contents: Mapping[str, Images | Boxes],
    planned: Mapping[str, Field] | None = None,
) -> dict[str, Chain]:
    """A field named by several entries takes them in order, after its decoding, if it has one.

    `contents` says what some fields' values stand for, and `planned` how large loose fields are.
    """
    chains = {
        name: Chain(
            name, list(fields), field, functools.partial(probe, name), (planned or {}).get(name)
        )
        for name, field in fields.items()
    }
    for name, content in contents.items():
        if isinstance(content, Boxes):
            chains[name].boxes = content
        else:
            chains[name].decode(
                content, fields[name].shape if isinstance(content, Encoding) else ()
            )
    uses = list(uses_of(dicts, list(fields)))
    for number, (names, transform, salt, targets) in enumerate(uses):
        for name in names:
            if not isinstance(targets.get(name), Mask | None):
                raise ConfigError(f"{transform!r} cannot move {targets[name]!r}")
            chains[name].is_target = name in targets
            chains[name].is_mask |= name in targets
            later = (x.transform for x in uses[number + 1 :] if name in x.names)
            chains[name].is_sized_later = any(x._sets_size for x in later)
        _extend_all([chains[name] for name in names], transform, salt)
    return chains


def uses_of(dicts: Dicts, fields: list[str]) -> Iterator[Use]:
    for step, entries in dicts.items():
        for key, transforms in entries.items():
            names = _names(key)
            targets = {x.field: x for x in _parts(key) if isinstance(x, Target)}
            if unknown := [name for name in names if name not in fields]:
                raise ConfigError(f"transform names {unknown[0]!r}; the fields are {fields}")
            if repeated := [name for name in names if names.count(name) > 1]:
                raise ConfigError(f"the transform key {key!r} names {repeated[0]!r} twice")
            listed = transforms if isinstance(transforms, Sequence) else [transforms]
            for place, transform in with_places(listed):
                # The first step draws as a dict alone does.
                yield Use(names, transform, make_key(*names, place, *[step] * bool(step)), targets)


def _extend_all(chains: list[Chain], transform: Transform, salt: int) -> None:
    """Add `transform` to the chains of the fields that share its draws."""
    chains = [x for x in chains if not (x.is_target and transform._keeps_targets)]
    for chain in chains:
        is_by_file = chain.boxes and chain.boxes.by_file
        if not transform._takes_objects and (
            transform._sets_size or chain.is_sized_later or is_by_file
        ):
            _explaining(chain, transform, chain.unbox)
    shapes = {chain.name: chain.field.shape for chain in chains}
    transform._check_sharing(list(shapes.values()))
    draws, cropped = set(), []
    for chain in chains:
        if not transform._accepts_ragged:
            chain.refuse_ragged()
        chain.shared_shapes, known = list(shapes.values()), len(chain.draw_ranges)
        _explaining(chain, transform, functools.partial(extend, chain, transform, salt))
        if VARIES not in shapes[chain.name]:
            draws.add(tuple(chain.draw_ranges[known:]))
        elif (VARIES, VARIES) in chain.draw_ranges[known:]:
            cropped.append(chain)
    for chain in cropped if len(chains) > 1 else ():
        chain.cropped_with = {name: shape[-2:] for name, shape in shapes.items()}
    if len(draws) > 1:
        raise ConfigError(f"{transform!r} cannot share its draws among fields of shapes {shapes}")


def _explaining(chain: Chain, transform: Transform, change: Callable[[], None]) -> None:
    field = chain.field
    try:
        change()
    except ConfigError as error:
        raise ConfigError(
            f"{transform!r} does not fit field {chain.name!r}, which is {field}: {error}"
        ) from None
