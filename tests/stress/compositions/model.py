"""The source methods, done the slow and obvious way on lists of samples."""

import itertools
from dataclasses import dataclass, field, replace

import numpy as np

from tests.sources.ops.support import crop


@dataclass(frozen=True, eq=False)
class Photo:
    """An image file, whose sides are even."""

    pixels: np.ndarray

    def middle(self, side):
        return crop(self.pixels, [(x - side) // 2 for x in self.pixels.shape[1:]], (side, side))


@dataclass(frozen=True)
class Sample:
    file: tuple
    rows: tuple  # Counted through all the files, in each source that was joined.
    values: dict  # Never cropped. Text, ragged rows and photos are in arrays of objects.
    origin: tuple | None = None  # Of a patch whose place is known.
    group: tuple | None = None
    episode: int | None = None  # The one within which a window was padded.

    @property
    def unit(self):
        return self.file if self.group is None else self.group


@dataclass(frozen=True)
class Model:
    samples: list
    ranks: dict  # The number of axes that a field has beside those of stacks and windows.
    step: int = 1
    patch: tuple = ()
    fill: int = 0
    on_foreground: str | None = None
    expected_counts: np.ndarray | None = None  # Of each sample in an epoch, if they are drawn.
    # What this model is too simple to tell the neighbours of samples for.
    lacks: frozenset = field(default_factory=frozenset)

    @classmethod
    def of(cls, files):
        rows = [
            (number, {name: x[row, ...] for name, x in arrays.items()})
            for number, arrays in enumerate(files)
            for row in range(len(next(iter(arrays.values()))))
        ]
        samples = [Sample((file,), (row,), values) for row, (file, values) in enumerate(rows)]
        return cls(samples, {name: x.ndim - 1 for name, x in files[0].items()})

    def subset(self, indices):
        return replace(self, samples=[self.samples[index] for index in indices])

    def select(self, fields, axis=None):
        samples = [
            replace(x, values={name: _pick(x, names, axis) for name, names in fields.items()})
            for x in self.samples
        ]
        ranks = {name: self._rank(names, axis) for name, names in fields.items()}
        lacks = self.lacks | {"windows"} if len(self.samples[0].rows) > 1 else self.lacks
        return replace(self, samples=samples, ranks=ranks, on_foreground=None, lacks=lacks)

    def slice(self, name, picks):
        def sliced(values):
            for axis, pick in reversed(list(enumerate(picks))):
                values = values[(*[slice(None)] * axis, pick, ...)]
            return values

        samples = [
            replace(x, values=x.values | {name: sliced(x.values[name])}) for x in self.samples
        ]
        dropped = sum(isinstance(pick, int) for pick in picks[self._outer(name) :])
        ranks = self.ranks | {name: self.ranks[name] - dropped}
        return replace(self, samples=samples, ranks=ranks, on_foreground=None)

    def grouped(self, ids):
        pairs = zip(self.samples, ids, strict=True)
        return replace(self, samples=[replace(x, group=(int(k),)) for x, k in pairs])

    def join(self, other, in_step):
        samples = [
            replace(
                a,
                file=(a.file, b.file),
                rows=a.rows if in_step else (k, *a.rows, *b.rows),
                values=a.values | b.values,
            )
            for k, (a, b) in enumerate(zip(self.samples, other.samples, strict=True))
        ]
        return replace(self, samples=samples, ranks=self.ranks | other.ranks, step=1)

    def concat(self, other, row_count=None):
        """With the `row_count` of this one, the other's rows follow on from its last."""
        is_grouped, samples = any(x.samples[0].group is not None for x in (self, other)), []
        for number, model in enumerate((self, other)):
            shift = number * (row_count or 10**9)
            for x in model.samples:
                group, rows = (number, x.unit) if is_grouped else None, np.add(x.rows, shift)
                samples.append(replace(x, file=(number, x.file), rows=tuple(rows), group=group))
        counts = [x.counts for x in (self, other)]
        is_drawn = any(x.expected_counts is not None for x in (self, other))
        lacks = self.lacks if row_count else self.lacks | {"across files"}
        counts = np.concatenate(counts) if is_drawn else None
        return replace(self, samples=samples, expected_counts=counts, lacks=lacks)

    def windows(self, size, stride, across_files, pad=None):
        if isinstance(size, int):
            size = {name: (name, list(range(size))) for name in self.ranks}
        offsets = np.concatenate([np.ravel(offsets) for _, offsets in size.values()])
        samples = []
        for number, run in enumerate(self._runs(across_files)):
            for first in range(0, len(run) - (0 if pad else np.ptp(offsets)), stride):
                now, values, masks = first - (0 if pad else offsets.min()), {}, {}
                for name, (names, at) in size.items():
                    rows = np.stack([_row(run, now + k, names, pad) for k in np.ravel(at)])
                    values[name] = rows if np.ndim(at) else rows[0, ...]
                    if pad and np.ndim(at):
                        masks[f"{name}_valid"] = np.array([0 <= now + k < len(run) for k in at])
                episode = number if pad else run[first].episode
                samples.append(replace(run[first], values=values | masks, episode=episode))
        ranks = {name: self._rank(names) for name, (names, _) in size.items()}
        ranks = dict.fromkeys(samples[0].values if samples else (), 0) | ranks
        return replace(self, samples=samples, ranks=ranks, step=self.step * stride)

    def patches(self, size, per_sample, stride, fill=0, on_foreground=None):
        widest, samples, counts = max(self.ranks, key=self.ranks.get), [], []
        for sample in self.samples:
            origins = [None] * per_sample
            if stride is not None:
                slack = np.subtract(sample.values[widest].shape[-len(size) :], size).clip(min=0)
                places = [sorted({*range(0, n, k), n}) for n, k in zip(slack, stride, strict=True)]
                origins = list(itertools.product(*places))
            samples += [replace(sample, origin=origin) for origin in origins]
            counts.append(len(origins))
        drawn = None if self.expected_counts is None else self.expected_counts.repeat(counts)
        options = {"fill": fill, "on_foreground": on_foreground, "expected_counts": drawn}
        return replace(self, samples=samples, patch=size, **options)

    def sample(self, size, weights):
        return replace(self, expected_counts=size * weights / weights.sum())

    @property
    def counts(self):
        return np.ones(len(self.samples)) if self.expected_counts is None else self.expected_counts

    def expected(self, index, origin=None):
        """`origin` says where a random patch was found."""
        sample = self.samples[index]
        if not self.patch:
            return sample.values
        origin = sample.origin or tuple(origin)
        cropped = {
            name: self._patch_of(x, origin) if self.ranks[name] >= len(self.patch) else x
            for name, x in sample.values.items()
        }
        if self.on_foreground and sample.values[self.on_foreground].any():
            assert crop(sample.values[self.on_foreground], origin, self.patch).any()
        return cropped | {"_origin": np.array(origin)}

    def _patch_of(self, values, origin):
        slack = np.subtract(values.shape[-len(origin) :], self.patch)
        assert (np.array(origin) >= 0).all() and (origin <= slack.clip(min=0)).all()
        inside = crop(values, origin, self.patch)
        patch = np.full((*values.shape[: -len(origin)], *self.patch), self.fill, values.dtype)
        crop(patch, [0] * len(origin), inside.shape[-len(origin) :])[...] = inside
        return patch

    def _outer(self, name):
        return self.samples[0].values[name].ndim - self.ranks[name]

    def _rank(self, names, axis=None):
        if isinstance(names, str) or axis is None:
            return self.ranks[names if isinstance(names, str) else names[0]]
        ndims = {name: self.samples[0].values[name].ndim for name in names}
        ndim = _pick(self.samples[0], names, axis).ndim
        gains = {x: ndims[x] < ndim and axis % ndim < self._outer(x) for x in names}
        return ndim - min(self._outer(name) + gains[name] for name in names)

    def _runs(self, across_files):
        runs = []
        for sample in self.samples:
            last = runs[-1][-1] if runs else None
            follows = (
                last
                and all(a + self.step == b for a, b in zip(last.rows, sample.rows, strict=True))
                and (sample.group, sample.episode) == (last.group, last.episode)
                and (across_files or sample.file == last.file)
            )
            if not follows:
                runs.append([])
            runs[-1].append(sample)
        return runs


def boxed(values):
    """A list of strings or arrays as an array of objects."""
    return np.fromiter(values, object, len(values))


def _pick(sample, names, axis=None):
    if isinstance(names, str):
        return sample.values[names]
    arrays = [sample.values[name] for name in names]
    if axis is None:
        return np.stack(arrays)
    ndim = max(max(x.ndim for x in arrays), 1)
    return np.concatenate([x if x.ndim == ndim else np.expand_dims(x, axis) for x in arrays], axis)


def _row(run, place, names, pad):
    values = _pick(run[min(max(place, 0), len(run) - 1)], names)
    if pad != "zero" or 0 <= place < len(run):
        return values
    if values.dtype == object:
        return boxed([*map(_emptied, values.flat)]).reshape(values.shape)
    return np.zeros_like(values)


def _emptied(value):
    if isinstance(value, Photo):
        return Photo(0 * value.pixels)
    return value[..., :0, :0, :0] if np.ndim(value) > 2 else value[:0]
