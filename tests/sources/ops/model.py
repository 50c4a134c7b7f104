"""The source methods, done the slow and obvious way on lists of samples."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from tests.sources.ops.support import crop


@dataclass(frozen=True)
class Sample:
    file: int
    row: int  # Counted through all the files.
    values: dict  # Never cropped.
    origin: tuple | None = None  # Of a patch whose place is known.


@dataclass(frozen=True)
class Model:
    samples: list
    ranks: dict  # The number of axes in a stored row, by field.
    step: int = 1
    patch: tuple = ()

    @classmethod
    def of(cls, files):
        rows = [
            (number, {name: x[row] for name, x in arrays.items()})
            for number, arrays in enumerate(files)
            for row in range(len(next(iter(arrays.values()))))
        ]
        samples = [Sample(file, row, values) for row, (file, values) in enumerate(rows)]
        return cls(samples, {name: x.ndim - 1 for name, x in files[0].items()})

    def subset(self, indices):
        return replace(self, samples=[self.samples[index] for index in indices])

    def select(self, fields):
        samples = [
            replace(x, values={name: _pick(x, names) for name, names in fields.items()})
            for x in self.samples
        ]
        ranks = {name: self._rank(names) for name, names in fields.items()}
        return replace(self, samples=samples, ranks=ranks)

    def windows(self, size, stride, across_files):
        if isinstance(size, int):
            size = {name: (name, list(range(size))) for name in self.ranks}
        offsets = np.concatenate([np.ravel(offsets) for _, offsets in size.values()])
        samples = []
        for run in self._runs(across_files):
            for first in range(0, len(run) - np.ptp(offsets), stride):
                now, values = first - offsets.min(), {}
                for name, (names, at) in size.items():
                    rows = np.stack([_pick(run[now + k], names) for k in np.ravel(at)])
                    values[name] = rows if np.ndim(at) else rows[0]
                samples.append(replace(run[first], values=values))
        ranks = {name: self._rank(names) for name, (names, _) in size.items()}
        return Model(samples, ranks, self.step * stride)

    def patches(self, size, per_sample, stride):
        widest, samples = max(self.ranks, key=self.ranks.get), []
        for sample in self.samples:
            if stride is None:
                samples += [sample] * per_sample
                continue
            lengths = sample.values[widest].shape[-len(size) :]
            places = [
                sorted({*range(0, length - side, step), length - side})
                for length, side, step in zip(lengths, size, stride, strict=True)
            ]
            samples += [replace(sample, origin=origin) for origin in itertools.product(*places)]
        return replace(self, samples=samples, patch=size)

    def expected(self, index, origin=None):
        """`origin` says where a random patch was found."""
        sample = self.samples[index]
        if not self.patch:
            return sample.values
        origin = sample.origin or tuple(origin)
        cropped = {
            name: crop(x, origin, self.patch) if self.ranks[name] >= len(self.patch) else x
            for name, x in sample.values.items()
        }
        return cropped | {"_origin": np.array(origin)}

    def _rank(self, names):
        return self.ranks[names if isinstance(names, str) else names[0]]

    def _runs(self, across_files):
        runs = []
        for sample in self.samples:
            last = runs[-1][-1] if runs else None
            if last and sample.row == last.row + self.step:  # noqa: SIM102
                if across_files or sample.file == last.file:
                    runs[-1].append(sample)
                    continue
            runs.append([sample])
        return runs


def _pick(sample, names):
    if isinstance(names, str):
        return sample.values[names]
    return np.stack([sample.values[name] for name in names])
