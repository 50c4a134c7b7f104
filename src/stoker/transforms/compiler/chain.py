"""Turns one field's transforms into stages, fusing each into the pass before it where it can."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stoker.codecs.images import Encoding
from stoker.errors import ConfigError, warn
from stoker.fields import VARIES, Array, Field, VaryingArrays
from stoker.native.numbers import is_float
from stoker.transforms.compiler.fused import FusedStage
from stoker.transforms.compiler.fusion import Fusion, Move, MoveKind, Padding, Scaling
from stoker.transforms.compiler.loose import LooseStage
from stoker.transforms.compiler.probability import Probability
from stoker.transforms.compiler.repeating import RepeatingStage
from stoker.transforms.compiler.series import join_stages
from stoker.transforms.compiler.stage import Stage
from stoker.transforms.images.decoding import StoredImages
from stoker.transforms.images.geometry import CROPS, GeometryKind, GeometryOp, only_if, to_size
from stoker.transforms.images.loading import Images
from stoker.transforms.images.measuring import TypingStage
from stoker.transforms.images.passes import MakeInPlaceStage, WarpPass, size_after
from stoker.transforms.images.varying import VaryingImages, is_image
from stoker.transforms.ragged.boxes import BoxedStage, Boxes, survey

# Kernels hold an index for each element of a padded axis. They multiply the number of a crop's
# choices by 32 random bits, which must fit an int64.
_LONGEST_PADDED_AXIS = 2**20
_LONGEST_MOVED_AXIS = 2**31 - 1

# Gives small real batches of the field, from place after place, after the stages so far.
Probe = Callable[[list[Stage]], Iterator[Array]]


class SharedCrop(NamedTuple):
    """A crop that fields share while the sizes of some vary, so that each sample needs a check."""

    sides: dict[str, tuple[int, ...]]  # Each field's (height, width) before it. Some are VARIES.
    numbers: dict[str, int]  # For those that vary, its place among their `shared_crops`.


class Chain:
    """The builder that turns one field's transforms into stages.

    Each transform calls its methods. Crops, flips and scalings collect in one `Fusion` until
    something needs a pass of its own. Axes are those of `field`, and may be negative.
    """

    def __init__(
        self,
        name: str,
        field_names: list[str],
        field: Field,
        probe: Probe,
        planned: Field | None = None,
    ) -> None:
        self.name, self.field_names = name, field_names
        # Whether the field is a `Mask`, or was decoded as one. Its values must not be blended.
        self.is_mask = False

        # While sizes vary, one of these two is set.
        # Images that do not have one size yet. Work on them goes through `add_geometry`.
        self.varying: VaryingImages | None = None
        # Stored arrays that vary on other axes than a height and width that come last.
        self.ragged: VaryingImages | None = None
        # If the last stage, or the source, gives arrays as Python objects: what is known of them.
        self.boxes: Boxes | None = None

        # What the next transform must know of those around it.
        # The probabilities of the RandomApply transforms that enclose it.
        self.conditions: tuple[Probability, ...] = ()
        # What ToFloat has divided the values by, while they are known to keep that scale. Else 1.
        self.divided_by = 1
        # Whether a transform after it has `_sets_size`.
        self.is_sized_later = False
        # Whether its key calls the field a `Mask`.
        self.is_target = False
        # Whether its key has one field of boxes. A branch has none, as they are followed outside.
        self.has_boxes = False
        # The shapes of all the fields that share it.
        self.shared_shapes: Sequence[tuple[int, ...]] = ()

        # What transforms leave for `build_chains` and the loader. Sizes may be VARIES.
        # The range of each random draw. Fields that share their draws must agree on these.
        self.draw_ranges: list[tuple[int, int]] = []
        # The crops of `varying` images that other fields share.
        self.shared_crops: list[SharedCrop] = []
        # If PadTo pads the field: one sample's lengths before that.
        self.unpadded: Array | None = None

        self._probe, self._planned = probe, planned or field
        self._stages: list[Stage] = []
        self._fusion = Fusion.identity(field)
        self._narrow_to: np.dtype[Any] | None = None
        # How many fields, all of one size, began to vary together in `vary`. Else 0.
        self._varied_with = 0
        self._decodes_colours = False

    @property
    def field(self) -> Field:
        return self._fusion.output

    @property
    def planned(self) -> Field:
        """What memory is planned for after the last stage."""
        return self._stages[-1].planned if self._stages else self._planned

    @property
    def is_loose(self) -> bool:
        """Whether the samples of a batch have one shape, but each batch its own."""
        return VARIES in self.field.shape and not (self.varying or self.ragged)

    @property
    def changes_values(self) -> bool:
        """Whether arithmetic waits for the next pass."""
        return self._fusion.changes_values

    @property
    def is_before_sizing(self) -> bool:
        """Whether images still have their own sizes, and a later transform brings them to one."""
        return bool(self.varying) and self.is_sized_later

    def decode(self, images: Images, outer: tuple[int, ...] = ()) -> None:
        """Treat each sample's stored values as standing for `images`, in an array of `outer`."""
        if not (earlier := self.varying or self.ragged):
            self._end_pass()
        stored = StoredImages(earlier.stored.field if earlier else self.field, images, outer)
        if isinstance(images, Encoding) and images.mode == "STORED" and not images.first:
            stages = [*join_stages(self._stages), TypingStage(stored)]
            channels, character = next(self._probe(stages))[0].tolist()
            images = images.like(channels, np.dtype(chr(character)))
        builder = VaryingImages(stored._replace(images=images))
        shape = images.field.shape
        self.varying, self.ragged = (builder, None) if is_image(shape) else (None, builder)
        if isinstance(images, Encoding):
            self.is_mask, self.boxes = self.is_mask or images.mode == "MASK", None
            self._decodes_colours = images.mode in ("RGB", "GRAY")
        self._fusion = Fusion.identity(Field((*outer, *shape), images.field.dtype))

    def vary(self) -> None:
        """Treat images of one size as `varying` ones, so that each can get a size of its own."""
        self.require_axes(2)
        *leading, height, width = self.field.shape
        self.draw_ranges.append((height, width))
        self.decode(VaryingArrays(Field((*leading, VARIES, VARIES), self.field.dtype), None))
        self._varied_with = sum(VARIES not in shape for shape in self.shared_shapes)

    def unbox(self) -> None:
        """Treat a field of objects as the arrays that they are."""
        if self.field.dtype == object:
            self.boxes = self.boxes or survey(self.examples())
            self.decode(VaryingArrays(self.boxes.content, None), self.field.shape)

    def rebox(self, *, leaves_values: bool = False) -> Fusion | None:
        """Make objects again of arrays whose sizes vary, with the work on them done.

        With `leaves_values`, it returns the arithmetic instead, where that saves a stage.
        """
        builder, values = self.varying or self.ragged, self._fusion
        assert builder
        stored, content = builder.stored, Field(builder.shape, values.output.dtype)
        self.varying = self.ragged = None
        self._fusion = Fusion.identity(Field(stored.outer, object))
        if not (self.boxes and builder.is_untouched):
            self.append(builder.stage(values, None))
            self.boxes = Boxes(content)
        elif leaves_values:
            return values
        elif values.changes_values:
            boxes = self.boxes._replace(content=content, as_bytes=False)
            self.append(BoxedStage(stored.field, stored.images.field, values))
            self.boxes = boxes
        return None

    def add_geometry(
        self, ops: Sequence[GeometryOp], size: tuple[int, int] | None, **options: Any
    ) -> None:
        """Add geometry to `varying` images. With a `size`, they have that one from here on.

        Under `conditions`, only some get it, so their sizes still vary.
        """
        assert self.varying
        if "method" in options:
            options["rounds"] = not self._fusion.changes_values
        if self.varying.add(self._fusion, only_if(self.conditions, ops), **options):
            self._fusion = Fusion.identity(self.field)
        if crops := any(op.kind in CROPS for op in ops):
            self.draw_ranges.append((VARIES, VARIES))
        if crops and len(self.shared_shapes) > 1:
            self.varying.stored = self.varying.stored._replace(shared_crop=len(self.shared_crops))
        if size and self.conditions:
            self.varying.end_pass(self._fusion)
            self._fusion = Fusion.identity(self.field)
        elif size:
            # Only a `DecodeStage` reports sizes, by which fields that may differ are compared.
            is_aligned = not crops or len(self.shared_shapes) == self._varied_with
            self._end_varying(size, may_be_native=is_aligned)

    def expect_size(self, size: tuple[int, int]) -> None:
        """Stop treating images as `varying`. One that has another size is an error."""
        assert self.varying
        self.varying.add(self._fusion, to_size(GeometryKind.EXPECT, size))
        self._end_varying(size, may_be_native=True)

    def has_size(self, size: tuple[int, int]) -> bool:
        """Whether the images have that height and width, as far as the first can tell."""
        if not self.varying:
            return self.field.shape[-2:] == size
        return not self.varying.draws_sizes and self._first_size() == size

    def refuse_ragged(self) -> None:
        if self.ragged:
            raise ConfigError(
                f"field {self.name!r} is {self.field}, where -1 varies. Only PadTo evens out other "
                "axes than the last two: start with that, with Decode() for the bytes of files, "
                "or with ChannelsFirst(), or crop the other axes with .patches(size)"
            )

    def require_axes(self, count: int, *, may_be_loose: bool = False) -> None:
        self._require_one_size()
        if self.field.dtype.hasobject:
            raise ConfigError("it needs numbers; for the bytes of images, put Decode() before it")
        if self.is_loose and not may_be_loose:
            raise ConfigError(
                'it needs one shape in every batch; put it before PadTo("longest"), or give '
                "PadTo a size"
            )
        if len(self.field.shape) < count:
            raise ConfigError(f"it needs samples of at least {count} axes")

    def pad(self, widths: dict[int, int], mode: str, fill: Array) -> None:
        """Let crops of the last two axes reach `widths` beyond their ends.

        `fill` has one value, or one for each entry of axis -3.
        """
        for axis, width in widths.items():
            length = self.field.shape[axis]
            if width and not (length and length + 2 * width <= _LONGEST_PADDED_AXIS):
                raise ConfigError(f"a padded axis must have 1 to {_LONGEST_PADDED_AXIS:,} elements")
        fusion, rank = self._fusion, len(self.field.shape)
        channels = fusion.axes[-3] if rank >= 3 else None
        cropped = any(move.kind == MoveKind.SHIFT for move in fusion.moves)
        if cropped or fusion.scaled_axes - {channels}:
            self._end_pass()
        fusion = self._fusion
        fill = fusion.undone(fill)
        by_source_axis = {fusion.axes[axis]: width for axis, width in widths.items()}
        padding = Padding(
            tuple(by_source_axis.get(axis, 0) for axis in range(rank)),
            mode,
            fill,
            fusion.axes[-3] if len(fill) > 1 else None,
        )
        self._fusion = replace(fusion, padding=padding)

    def crop(self, axis: int, length: int, first: int, choices: int = 1, salt: int = 0) -> None:
        """Keep `length` elements, from `first` plus a uniform draw from range(`choices`)."""
        self._move(Move(MoveKind.SHIFT, axis, first, choices, salt))
        shape = list(self.field.shape)
        shape[axis] = length
        self._fusion = replace(self._fusion, output=Field(tuple(shape), self.field.dtype))

    def flip(self, axis: int, probability: float, salt: int) -> None:
        odds = round(probability * 2**32)
        if self.varying:
            flip = GeometryOp(GeometryKind.FLIP, axis + 2, 0, high=odds, salt=salt)
            self.add_geometry([flip], None)
        else:
            self._move(Move(MoveKind.FLIP, axis, self.field.shape[axis], odds, salt))

    def move_axis(self, source: int, destination: int) -> None:
        order = list(range(len(self.field.shape)))
        order.insert(destination % len(order), order.pop(source))
        self._fusion = replace(
            self._fusion,
            axes=tuple(self._fusion.axes[k] for k in order),
            output=Field(tuple(self.field.shape[k] for k in order), self.field.dtype),
        )

    def cast(self, dtype: np.dtype[Any], divisor: int = 1) -> None:
        """Convert to a float type. One of 16 bits stays float32 until the chain ends."""
        self._narrow_to = dtype if dtype.itemsize == 2 else None
        output = Field(self.field.shape, np.float32 if self._narrow_to else dtype)
        self._fusion = replace(self._fusion, output=output, divisor=self._fusion.divisor * divisor)
        self.divided_by *= divisor

    def scale(self, shift: Array, scale: Array) -> None:
        """Apply `(value - shift) * scale`. Both have the axes of `field`, some of length 1."""
        divisor, self.divided_by = self.divided_by, 1
        if divisor > 1 and shift.min() > 2:
            warn(
                f"ToFloat divides {self.name!r} by {divisor}, so that no value is above 1, but "
                f"Normalize has a mean of {shift.max():g}; divide mean and std by {divisor} too"
            )
        if self.field.dtype.itemsize == 2:
            self.cast(self.field.dtype)
        axes = {self._fusion.axes[axis] for axis in Scaling(shift, scale).axes}
        if axes and self._fusion.scaled_axes - axes and not self.boxes:
            self._end_pass()
        self._fusion = self._fusion.scaled(shift, scale)

    def append(self, stage: Stage) -> None:
        """Add a stage of its own, whose input is `field`."""
        self._end_pass()
        self._stages.append(stage)
        self._fusion, self.boxes = Fusion.identity(stage.output), None
        if stage.runs_users_python:
            self.divided_by = 1

    def append_in_place(self, make_stage: MakeInPlaceStage) -> None:
        """Add a stage that changes `field` as floats. They stay floats for as long as they can."""
        if self.varying and self.is_sized_later:
            first = Field((*self.field.shape[:-2], *self._first_size()), self.field.dtype)
            make_stage(first).compile()
            self.varying.add_in_place(self._fusion, make_stage)
            self._fusion = Fusion.identity(self.field)
            return
        self.require_axes(0)
        self.append_converting(make_stage(self.field))

    def append_converting(self, stage: Stage) -> None:
        """Add a stage that may work on `field` as floats."""
        dtype = self.field.dtype
        self._fusion = replace(self._fusion, output=stage.input)
        self.append(stage)
        self._fusion = replace(self._fusion, output=Field(stage.output.shape, dtype))

    def add_warp(self, warp: WarpPass) -> None:
        """Warp each of the `varying` images at its own size."""
        assert self.varying
        warp.make(Field((*self.field.shape[:-2], 2, 2), self.field.dtype), 0).compile()
        self.varying.add_warp(self._fusion, warp)
        self._fusion = Fusion.identity(self.field)

    def repeat_first_channel(self, copies: int) -> None:
        """Keep only the first entry of axis -3, `copies` times."""
        if self.varying and self.is_sized_later and len(self.varying.shape) >= 3:
            self.varying.repeat_first_channel(self._fusion, copies)
            *outer, _, height, width = self.field.shape
            self._fusion = Fusion.identity(Field((*outer, copies, height, width), self.field.dtype))
            return
        self.require_axes(3)
        if self.field.shape[-3] > 1:
            self.crop(-3, 1, 0)
        if copies > 1:
            self.append(RepeatingStage(self.field, copies))

    def branch(self) -> "Chain":
        """An empty chain that goes on from this one."""
        self._end_pass()
        earlier = join_stages(self._stages)
        branch = Chain(
            self.name, self.field_names, self.field, lambda stages: self._probe(earlier + stages)
        )
        branch.draw_ranges, branch.is_mask = self.draw_ranges, self.is_mask
        branch.is_target, branch.shared_shapes = self.is_target, self.shared_shapes
        return branch

    def examples(self) -> Iterator[Array]:
        """Small batches of real samples, as they are at this point."""
        self._end_pass()
        return self._probe(join_stages(self._stages))

    def finish(self, *, keeps_boxes: bool = False) -> list[Stage]:
        """With `keeps_boxes`, stored arrays that no transform has evened out stay objects."""
        if self.is_mask and self._decodes_colours:
            warn(
                f"Mask({self.name!r}) is decoded to colours, which lose a palette's classes. Give "
                f"its source mode={{{self.name!r}: 'MASK'}}, or 'STORED' if it has several channels"
            )
        if self._narrow_to and is_float(self.field.dtype):
            self._fusion = replace(self._fusion, output=Field(self.field.shape, self._narrow_to))
        if self.boxes and keeps_boxes and (self.varying or self.ragged):
            self.rebox()
        elif self.boxes and self.boxes.by_file and not keeps_boxes:
            self.unbox()
        self.refuse_ragged()
        self._end_pass()
        stages = join_stages(self._stages)
        if len(stages) > 1 and (merged := stages[-2].merged_with(stages[-1])):
            stages[-2:] = [merged]
        return stages

    def _move(self, move: Move) -> None:
        if self.field.shape[move.axis] > _LONGEST_MOVED_AXIS:
            raise ConfigError(f"it works on axes of up to {_LONGEST_MOVED_AXIS:,} elements")
        rank = len(self.field.shape)
        is_mirror = move.kind == MoveKind.FLIP and move.axis % rank >= rank - 2
        # A mirror keeps one picture at several scales aligned, so their lengths need not agree.
        fits_all = is_mirror and _have_one_aspect(self.shared_shapes)
        self.draw_ranges.append((0 if fits_all else move.amount, move.odds))
        # Vectors of means and of fills follow the output, so they would not move with the values.
        padding, axis = self._fusion.padding, self._fusion.axes[move.axis]
        if axis in self._fusion.scaled_axes or (padding and padding.fill_axis == axis):
            self._end_pass()
        move = move._replace(axis=self._fusion.axes[move.axis])
        self._fusion = replace(self._fusion, moves=(*self._fusion.moves, move))

    def _require_one_size(self) -> None:
        """With no transform to bring them to one size, all images must have that of the first."""
        if self.varying and self.varying.draws_sizes:
            raise ConfigError(
                f"the images of {self.name!r} get random sizes, so RandomCrop, CenterCrop, PadTo, "
                "RandomResizedCrop or Resize((height, width)) must follow, to bring them to one"
            )
        if self.varying:
            self.expect_size(self._first_size())

    def _end_varying(self, size: tuple[int, int], *, may_be_native: bool) -> None:
        assert self.varying
        native = self.varying.native_stage(self._fusion, size) if may_be_native else None
        self._stages.append(native or self.varying.stage(self._fusion, size))
        self.varying, self._fusion = None, Fusion.identity(self._stages[-1].output)
        self.boxes = None

    def _first_size(self) -> tuple[int, int]:
        assert self.varying
        if self.varying.stored.is_dense:
            height, width = size_after(self.varying.passes, self.varying.stored.field.shape[-2:])
        else:
            stages = [*join_stages(self._stages), self.varying.measuring_stage()]
            height, width = next(self._probe(stages))[0].tolist()
        return height, width

    def _end_pass(self) -> None:
        self._require_one_size()
        if not self._fusion.is_identity:
            fusion = self._fusion
            self._stages.append(
                LooseStage(fusion, self.planned) if self.is_loose else FusedStage(fusion)
            )
        self._fusion = Fusion.identity(self.field)


def _have_one_aspect(shapes: Sequence[tuple[int, ...]]) -> bool:
    """Whether their last two axes are all in one proportion."""
    if any(len(shape) < 2 for shape in shapes):
        return False
    return all(a[-2] * b[-1] == a[-1] * b[-2] for a, b in itertools.pairwise(shapes))
