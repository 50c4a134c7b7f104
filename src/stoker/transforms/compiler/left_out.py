"""Warnings about a field that a key leaves out, and that will then no longer match its image."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

from stoker.errors import StokerError, warn
from stoker.fields import Array, Field
from stoker.transforms.compiler.uses import Use
from stoker.transforms.targets.kinds import CoordinateTarget, Mask, Target

_EXAMINED_BATCHES = 4


def warn_if_left_behind(use: Use, uses: Sequence[Use], name: str, shape: tuple[int, ...]) -> None:
    """If `use` moves the image `name` without what another key puts beside it.

    A mask may be meant to have another size than its image, but never other draws.
    """
    transform = use.transform
    beside = (x for other in uses if name == other.guide for x in other.targets.values())
    for target in (x for x in beside if x.field not in use.names):
        is_placed = isinstance(target, CoordinateTarget)
        if transform._moves_at_random or (is_placed and transform._motions(use.salt, shape)):
            warn(
                f"{transform!r} moves {name!r}, but not {target!r}, which is not in its key; "
                "they will no longer match, so add it there, unless that is meant"
            )
            return


def warn_if_unmarked_boxes(use: Use, name: str, shape: tuple[int, ...]) -> None:
    """If `name` looks like the boxes of another field of its key, but is moved as an image."""
    is_still = use.transform._keeps_targets or use.transform._moves_nothing
    is_moved = len(use.names) > 1 and not is_still
    if is_moved and shape[1:] == (4,) and "box" in name.lower():
        warn(
            f"{use.transform!r} treats {name!r} as an image; if it holds boxes, write "
            f"BoundingBoxes({name!r}, format, labels) in its key"
        )


def warn_of_unnamed_labels(
    uses: Sequence[Use], fields: Mapping[str, Field], stored: Callable[[str], Iterator[Array]]
) -> None:
    """If a field has a row for each box, but would keep the rows of boxes that are dropped.

    `stored` gives small batches of a field, from the same places for each.
    """
    boxes = dict.fromkeys(x for use in uses for x in use.boxes)
    targets = {name: x for use in uses for name, x in use.targets.items()}
    known = {use.guide for use in uses} - {*targets} | {x for box in boxes for x in box.fields}
    for target in boxes:
        for name in (x for x in fields if x not in known):
            if fields[name].dtype.hasobject:
                counts = _counts(stored(name))
                fits = max(counts, default=0) > 1 and counts == _counts(stored(target.field))
            else:
                fits = _is_as_long(fields[name], targets.get(name), fields[target.field])
            if fits:
                warn(
                    f"{name!r} has a row for each box of {target.field!r}, but will keep the rows "
                    f"of boxes that are dropped; if it describes them, write BoundingBoxes("
                    f"{target.field!r}, ..., labels={[*target.labels, name]})"
                )


def _is_as_long(field: Field, target: Target | None, boxes: Field) -> bool:
    """Dense rows may be as many by chance, so only numbers, masks and points count."""
    axes = len(field.shape)
    is_list = axes > (2 if isinstance(target, Mask) else 1) if target else axes == 1
    return is_list and field.shape[:1] == boxes.shape[:-1] != (1,)


def _counts(batches: Iterator[Array]) -> list[int]:
    """The rows of the first samples, with -1 for one that is no list."""
    counts: list[int] = []
    with contextlib.suppress(StokerError):  # Damage is reported at its own batch.
        for batch in itertools.islice(batches, _EXAMINED_BATCHES):
            counts += [
                len(x) if isinstance(x, list) or getattr(x, "ndim", 0) > 0 else -1 for x in batch
            ]
    return counts
