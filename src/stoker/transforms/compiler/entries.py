"""The loader's `transform` argument, turned into stages for each field."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

from stoker.codecs.images import Encoding
from stoker.errors import ConfigError, warn
from stoker.fields import VARIES, Array, Field
from stoker.transforms.batch.stage import BatchTransform
from stoker.transforms.compiler.chain import Chain, SharedCrop
from stoker.transforms.compiler.described import brief
from stoker.transforms.compiler.following import Following
from stoker.transforms.compiler.foreign import is_from_torchvision
from stoker.transforms.compiler.left_out import (
    warn_if_left_behind,
    warn_if_unmarked_boxes,
    warn_of_unnamed_labels,
)
from stoker.transforms.compiler.stage import Stage
from stoker.transforms.compiler.transform import Transform, extend
from stoker.transforms.compiler.uses import Dicts, FieldEntries, named_fields, size_field, uses_of
from stoker.transforms.images.loading import Images
from stoker.transforms.ragged.boxes import Boxes

Step: TypeAlias = FieldEntries | BatchTransform
Entries: TypeAlias = Step | Sequence[Step]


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
                + "; put * before a list inside a list"
                * isinstance(step, list)
            )
        # The sizes that PadTo adds are a field only once its run has ended.
        sizes = {size_field(name) for name in named_fields(dicts)}
        if runs[-1] is not dicts or sizes & named_fields({place: step}):
            runs.append(dicts := {})
        dicts[place] = step
    return runs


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
    following = Following(chains, uses)
    for number, use in enumerate(uses):
        following.prepare(use)
        for name in use.images:
            chains[name].is_target = name in use.targets
            chains[name].is_mask |= name in use.targets
            chains[name].has_boxes = len(use.boxes) == 1
            later = (x for x in uses[number + 1 :] if name in x.names)
            chains[name].is_sized_later = any(
                x.transform._sets_size or name not in x.images for x in later
            )
        changed = [x for x in use.images if not (x in use.targets and use.transform._keeps_targets)]
        if not changed:
            warn(f"{use.transform!r} leaves masks alone; to change one, name it without Mask()")
        _unbox_all([chains[name] for name in changed], use.transform)
        following.add_legs(use)
        for name in changed:
            warn_if_left_behind(use, uses, name, chains[name].field.shape)
            warn_if_unmarked_boxes(use, name, chains[name].field.shape)
        _extend_all([chains[name] for name in changed], use.transform, use.salt)
        following.watch(use)
    following.finish()
    warn_of_unnamed_labels(uses, fields, lambda name: probe(name, []))
    return chains


def _unbox_all(chains: list[Chain], transform: Transform) -> None:
    for chain in chains:
        is_by_file = chain.boxes and chain.boxes.by_file
        if not transform._takes_objects and (
            transform._sets_size or chain.is_sized_later or is_by_file
        ):
            _explaining(chain, transform, chain.unbox)


def _extend_all(chains: list[Chain], transform: Transform, salt: int) -> None:
    """Add `transform` to the chains of the fields that share its draws."""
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
    sides = {name: shape[-2:] for name, shape in shapes.items()}
    crop = SharedCrop(sides, {chain.name: len(chain.shared_crops) for chain in cropped})
    for chain in cropped if len(chains) > 1 else ():
        chain.shared_crops.append(crop)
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
