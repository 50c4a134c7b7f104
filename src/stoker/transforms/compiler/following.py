"""Gives boxes, key points and their labels their stages, as the images beside them get theirs."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from stoker.errors import ConfigError, warn
from stoker.fields import VARIES, Field
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.compiler.fusion import Fusion
from stoker.transforms.compiler.uses import Use, size_field
from stoker.transforms.ragged.boxes import Boxes, survey
from stoker.transforms.ragged.padding import Padded, PadStage
from stoker.transforms.targets.followers import BoxFollower, Follower, KeyPointFollower
from stoker.transforms.targets.kinds import BoundingBoxes, CoordinateTarget
from stoker.transforms.targets.lists import ListLayout
from stoker.transforms.targets.stages import CountStage, FollowStage, LabelStage, TakeStage
from stoker.transforms.targets.track import ImageTrack, Leg, Watcher

_EXAMINED_BATCHES = 4


class Following:
    """The part of `build_chains` for coordinates. It hears of each use, before and after."""

    def __init__(self, chains: Mapping[str, Chain], uses: Sequence[Use]) -> None:
        self._chains, self._uses = chains, uses
        self._tracks = {name: ImageTrack() for x in uses if x.coordinates for name in x.images}
        # Images whose sizes have varied since a transform that did not tell its motions.
        self._unsized: set[str] = set()
        self._followers: dict[str, tuple[CoordinateTarget, Follower]] = {}
        # The boxes of each field of labels that has yet to get its stage.
        self._waiting: dict[str, Follower] = {}
        # Fields that are given as objects unless they are padded, and the field that counts them.
        self._ragged: dict[str, str] = {}

    def prepare(self, use: Use) -> None:
        """Before its images are touched: labels lose their rows before any work of their own."""
        for target in use.coordinates:
            self._follow(target, use)
        for name in use.images:
            if name in self._waiting and self._waiting[name].name not in use.targets:
                self._keep_labels(name)

    def add_legs(self, use: Use) -> None:
        """Once its images are arrays."""
        followers = frozenset(x.field for x in use.coordinates)
        for name in self._tracks.keys() & use.images:
            shape = self._chains[name].field.shape
            motions = use.transform._motions(use.salt, shape)
            if self._watch(name, len(self._tracks[name].legs)) or VARIES not in shape:
                self._unsized.discard(name)
            if followers and motions is None:
                raise ConfigError(
                    f"{use.transform!r} cannot tell where it moves {use.coordinates[0]!r}. If it "
                    f"moves nothing, give it an entry for {name!r} alone; if it does, use MapBatch"
                )
            if followers and motions and name in self._unsized:
                raise ConfigError(
                    f"{use.coordinates[0]!r} cannot follow {use.transform!r}, since an earlier "
                    f"transform hides the sizes of {name!r}; put that one after it"
                )
            if motions is None:
                self._unsized.add(name)
            if any(x.chooses_crops for x in motions or ()):
                self._add_croppers(self._tracks[name], followers)
            size = shape[-2:] if len(shape) >= 2 else (VARIES, VARIES)
            self._tracks[name].legs.append(Leg(motions or (), size, followers))

    def watch(self, use: Use) -> None:
        """After the use, which may have begun to decode its images."""
        for name in self._tracks.keys() & use.images:
            self._watch(name, len(self._tracks[name].legs) - 1)

    def finish(self) -> None:
        for name in list(self._waiting):
            self._keep_labels(name)
        for name, counted in self._ragged.items():
            self._pad(self._chains[name], self._chains[counted])

    def _watch(self, name: str, leg: int) -> bool:
        """Whether the images are decoded anew before that leg. If so, their sizes get noted."""
        builder = self._chains[name].varying
        if not builder or builder.stored.watcher:
            return False
        builder.stored = builder.stored._replace(watcher=Watcher(self._tracks[name], leg))
        return True

    def _add_croppers(self, track: ImageTrack, names: Iterable[str]) -> None:
        for _, follower in map(self._followers.__getitem__, names):
            if isinstance(follower, BoxFollower):
                track.croppers.append(functools.partial(follower.choose_crops, track))

    def _follow(self, target: CoordinateTarget, use: Use) -> None:
        name, chain = target.field, self._chains[target.field]
        if use.guide is None:
            raise ConfigError(f'{target!r} needs its image in the key, as in ("image", {target!r})')
        if name in self._followers:
            first, follower = self._followers[name]
            between = self._uses[self._uses.index(use) - 1 :: -1]
            last = next(x for x in between if name in x.names)
            if first != target or name not in last.targets:
                raise ConfigError(
                    f"each key must name {first!r} in the same way, and transforms of {name!r} "
                    "alone must come before or after all those keys"
                )
            if follower.track not in map(self._tracks.get, use.images):
                raise ConfigError(f"{target!r} must be in a key with the same image each time")
            return
        layout = self._list_coordinates(chain, target)
        known = (name, layout, self._tracks[use.guide], size_field(name))
        if isinstance(target, BoundingBoxes):
            follower = BoxFollower(*known, target.format)
        else:
            follower = KeyPointFollower(*known)
        self._followers[name] = target, follower
        self._warn_if_normalised(chain, target)
        boxes, planned = chain.boxes, chain.planned
        is_padded = chain.unpadded is not None and chain.unpadded.shape == layout.outer
        chain.append(TakeStage(name, layout, size_field(name) if is_padded else None))
        chain.append(FollowStage(name, layout, planned, follower))
        is_counted = self._recount(name, follower)
        self._restore(chain, boxes, name)
        if isinstance(target, BoundingBoxes):
            if not (is_counted or layout.is_ragged):
                chain.unpadded = np.full(layout.outer, VARIES)
            for label in target.labels:
                if self._waiting.setdefault(label, follower) is not follower:
                    raise ConfigError(f"{label!r} can be the labels of only one field of boxes")

    def _list_coordinates(self, chain: Chain, target: CoordinateTarget) -> ListLayout:
        is_box = isinstance(target, BoundingBoxes)
        shape, dtype = _content(chain)
        if shape[-1:] != (4 if is_box else 2,) or dtype.kind not in "iuf":
            wanted = "(boxes, 4)" if is_box else "(points, 2)"
            wanted += ", also in a sample that has none" * (shape == (VARIES,))
            raise ConfigError(
                f"{target!r} needs numbers of shape {wanted}, but is {Field(shape, dtype)}"
            )
        count = self._chains.get(size_field(chain.name))
        if chain.boxes:
            depth = len(chain.field.shape)
        elif is_box:
            depth = max(len(shape) - 2, 0)
        else:
            counts = count.field if count else chain.unpadded
            depth = min(len(counts.shape) if counts is not None else 0, len(shape) - 1)
        row = Field(shape[min(depth + 1, len(shape) - 1) :], dtype)
        if VARIES in row.shape or (is_box and len(row.shape) > 1):
            raise ConfigError(f"{target!r} needs one list in each row, not {Field(shape, dtype)}")
        return ListLayout(chain.field, shape[:depth], row)

    def _keep_labels(self, name: str) -> None:
        follower, chain = self._waiting.pop(name), self._chains[name]
        (shape, dtype), theirs = _content(chain), follower.layout
        depth = len(theirs.outer) + theirs.has_axis
        leading = (*theirs.outer, VARIES) if theirs.is_ragged else theirs.field.shape[:depth]
        pairs = zip(shape, leading, strict=False)
        fits = len(shape) >= depth and all(x == y or VARIES in (x, y) for x, y in pairs)
        if not fits or VARIES in shape[depth:] or (chain.boxes and not theirs.has_axis):
            raise ConfigError(
                f"labels need a row of one shape for each box, but {name!r} is "
                f"{Field(shape, dtype)} and {follower.name!r} has {leading} boxes, where -1 varies"
            )
        boxes, layout = (
            chain.boxes,
            ListLayout(chain.field, theirs.outer, Field(shape[depth:], dtype)),
        )
        chain.append(LabelStage(name, layout, chain.planned, follower))
        self._recount(name, follower)
        self._restore(chain, boxes, follower.name)

    def _recount(self, name: str, follower: Follower) -> bool:
        """Bring the field that counts the rows of `name` up to date, if there is one."""
        count, outer = self._chains.get(size_field(name)), follower.layout.outer
        if count:
            if count.field.shape != outer or count.field.dtype.kind not in "iu":
                raise ConfigError(
                    f"{count.name!r} must count the rows of {name!r}, as {Field(outer, np.int64)}, "
                    f"but is {count.field}; rename it with select()"
                )
            layout = ListLayout(count.field, outer, Field((), count.field.dtype))
            count.append(TakeStage(count.name, layout))
            count.append(CountStage(count.name, layout, count.field, follower))
        return bool(count)

    def _restore(self, chain: Chain, boxes: Boxes | None, counted: str) -> None:
        if boxes:
            content = Field((VARIES, *boxes.content.shape[1:]), boxes.content.dtype)
            chain.boxes = Boxes(content, boxes.longest or survey(chain.examples()).longest)
            self._ragged.pop(chain.name, None)  # Labels are padded after their boxes.
            self._ragged[chain.name] = counted

    def _pad(self, chain: Chain, counted: Chain) -> None:
        """Unless the user has, pad it to the batch's longest, or labels as their boxes are."""
        if chain.boxes or chain.field.dtype.hasobject:
            with contextlib.suppress(ConfigError):  # A Map may have made other objects of them.
                _content(chain)
        if boxes := chain.boxes:
            outer, length = chain.field.shape, VARIES
            if counted.unpadded is not None and len(counted.field.shape) > len(outer):
                length = counted.field.shape[len(outer)]
            how = Padded((0,), (length,), 1, np.zeros(1, boxes.content.dtype))
            values = Fusion.identity(Field((*outer, *boxes.content.shape), boxes.content.dtype))
            chain.append(PadStage(chain.field, boxes, how, values))
            if chain is counted and size_field(chain.name) not in self._chains:
                chain.unpadded = np.full(outer, VARIES)

    def _warn_if_normalised(self, chain: Chain, target: CoordinateTarget) -> None:
        batches = itertools.islice(chain.examples(), _EXAMINED_BATCHES)
        arrays = (x for batch in batches for x in (batch.flat if chain.boxes else [batch]))
        values = [np.ravel(x) for x in arrays if isinstance(x, np.ndarray)]
        found = np.concatenate([[0.0], *values])
        if 0 < found[np.isfinite(found)].max() <= 1 and (found % 1 > 0).any():
            warn(
                f"the first values of {target!r} are all at most 1, but it takes pixels; multiply "
                "shares of the image by its width and height"
            )


def _content(chain: Chain) -> tuple[tuple[int, ...], np.dtype[np.generic]]:
    """The shape and type of a field's numbers. Stored arrays that vary are left as objects."""
    if chain.boxes and (chain.varying or chain.ragged):
        chain.rebox()
    chain.refuse_ragged()
    if chain.varying or not chain.field.dtype.hasobject:
        chain.require_axes(0, may_be_loose=True)
        return chain.field.shape, chain.field.dtype
    try:
        chain.boxes = chain.boxes or survey(chain.examples())
    except ConfigError as error:
        raise ConfigError(f"field {chain.name!r} must hold arrays of numbers") from error
    return (*chain.field.shape, *chain.boxes.content.shape), chain.boxes.content.dtype
