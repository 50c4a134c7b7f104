"""The step of `MixUp` and `CutMix`: it pairs a batch's samples, and mixes their labels."""

import copy
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from stoker.devices.protocol import ComputeDevice
from stoker.errors import ConfigError, warn
from stoker.fields import VARIES, Array, Field
from stoker.native.numbers import is_float, number_code
from stoker.native.program import Meter, Program
from stoker.native.sample_addresses import SampleAddresses
from stoker.transforms.batch.mixer import Mixer, Mixture
from stoker.transforms.batch.stage import VALID, Batch, BatchStage, Examples, require_shape
from stoker.transforms.compiler.in_place import four_axes
from stoker.transforms.compiler.stage import Stage, Work
from stoker.transforms.compiler.uses import size_field

# Gives a batch's mixture, from a seed and the images' height and width.
DrawMixture = Callable[[int, int, int], Mixture]


class MixedFields(NamedTuple):
    """The arguments of a mixing transform that say what it mixes."""

    image: str
    label: str
    num_classes: int | None


class MixStep(BatchStage):
    """The stage that mixes each real sample with the real one before it, in a ring.

    Labels are mixed here, and images here or on a device.
    """

    def __init__(
        self, names: MixedFields, draw: DrawMixture, salt: int, examples: Examples
    ) -> None:
        if left := [x for x in examples.targets.get(names.image, ()) if x.field in examples.fields]:
            warn(f"{names.image!r} is mixed, but {left[0]!r} is not, so it will no longer match")
        self._names, self._draw, self._salt = names, draw, salt
        self._mixer, self._is_on_device = Mixer(examples.fields[names.image]), False
        self._given = {x: examples.fields[x] for x in (names.image, names.label)}
        self._labels = _mixed_label_field(self._given[names.label], names)
        _warn_if_class_numbers(names.label, examples)
        # `split` copies this stage, and the copy must find the same buffer.
        self._buffer_key = (self._mixer, names.label)
        self.buffers = {self._buffer_key: self._labels}
        self.scratch_bytes, self.working_bytes = self._mixer.scratch_bytes, 2 * self._labels.nbytes
        examples.fields = examples.fields | {names.label: self._labels}
        examples.planned = examples.planned | {names.label: self._labels}
        for batch in examples.batches:
            self._mix_labels(batch, np.arange(len(batch.keys)), 1)
            batch.faults.clear()

    def compile(self) -> None:
        if not self._is_on_device:
            self._mixer.compile()

    def split(
        self, device: ComputeDevice, names: Collection[str]
    ) -> tuple[BatchStage, dict[str, list[Stage]]]:
        if self._names.image not in names or not self._mixer.runs_on(device):
            return self, {}
        on_host = copy.copy(self)
        on_host._is_on_device = True
        on_host._given = {self._names.label: self._given[self._names.label]}
        return on_host, {self._names.image: [self._mixer]}

    def ignores(self, name: str) -> bool:
        return name not in self._given

    def run(self, program: Program, batch: Batch) -> None:
        count, sides = len(batch.keys), four_axes(self._mixer.input)[2:]
        with program.in_python(Meter.TRANSFORM):
            for name, field in self._given.items():
                require_shape(name, batch.arrays[name], field)
            partners = np.arange(count)
            real = partners[batch.arrays[VALID]] if VALID in batch.arrays else partners.copy()
            partners[real] = np.roll(real, 1)
            mixture = self._draw(int(batch.seeds(self._salt)[0]), *sides)
            self._mix_labels(batch, partners, mixture.own_share(*sides))
            batch.tables[self._mixer] = mixture.table(partners)
        if not self._is_on_device:
            images = SampleAddresses.of(batch.arrays[self._names.image])
            work = Work(count, batch.keys, images, images, tables=batch.tables)
            self._mixer.add_to(program, work)
            program.run()

    def _mix_labels(self, batch: Batch, partners: Array, share: float) -> None:
        name, field = self._names.label, self._labels
        labels, rows = batch.arrays[name], np.arange(len(partners))
        (mixed,) = batch.buffer(self._buffer_key).make([(len(rows), *field.shape)], field.dtype)
        own = np.where(partners == rows, 1, share)
        if labels.ndim > 1:
            own = own[:, None]
            mixed[...] = own * labels + (1 - own) * labels[partners]
        else:
            (classes,) = field.shape
            is_known = (labels >= 0) & (labels < classes)
            is_real = batch.arrays.get(VALID, True)
            for index in np.flatnonzero(~is_known & is_real).tolist():
                cause = f"with num_classes={classes}, a label is 0 to {classes - 1}"
                batch.faults[index] = name, ConfigError(f"{cause}, not {labels[index]}")
            labels = np.where(is_known, labels, 0)
            mixed[...] = 0
            mixed[rows, labels] = own
            mixed[rows, labels[partners]] += 1 - own
        batch.arrays[name] = mixed


def require_mixable(names: MixedFields, examples: Examples) -> Field:
    """The images' field, or a `ConfigError`."""
    for argument, name in [("image", names.image), ("label", names.label)]:
        if name not in examples.fields:
            raise ConfigError(
                f"there is no field {name!r}; pass {argument}= one of {list(examples.fields)}"
            )
    field = examples.fields[names.image]
    if names.image in examples.padded and size_field(names.image) in examples.fields:
        raise ConfigError(
            f"it would mix in the padding that PadTo gives {names.image!r}; resize or crop instead"
        )
    if VARIES in field.shape or number_code(field.dtype) is None or not field.nbytes:
        raise ConfigError(f"{names.image!r} must be real numbers of one shape, not {field}")
    return field


def _warn_if_class_numbers(name: str, examples: Examples) -> None:
    field = examples.fields[name]
    is_column = field.shape == (1,) and field.dtype.kind in "iu"
    if is_column and any(batch.arrays[name].max() > 1 for batch in examples.batches):
        warn(
            f"{name!r} is {field}, so its numbers themselves are blended. For classes, take that "
            "axis away with Map and give num_classes; if that is meant, make them floats"
        )


def _mixed_label_field(field: Field, names: MixedFields) -> Field:
    classes = names.num_classes
    if not field.shape and field.dtype.kind in "biu":
        if classes is None:
            raise ConfigError(f"it needs num_classes, since {names.label!r} holds class numbers")
        return Field((classes,), np.float32)
    is_vector = len(field.shape) == 1 and field.shape[0] > 0 and number_code(field.dtype)
    if not (is_vector and classes in (None, field.shape[0])):
        advice = "; for text, number it first: names, labels = np.unique(text, return_inverse=True)"
        raise ConfigError(
            f"{names.label!r} must be one integer, or a share for each of the "
            f"{f'{classes} ' if classes else ''}classes, not {field}"
            + advice
            * field.dtype.hasobject
        )
    return field if is_float(field.dtype) else Field(field.shape, np.float32)
