"""Random rows and volumes for each format, which are written when they are first opened."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from tests.stress.compositions.formats import CELLS, FORMATS
from tests.stress.compositions.model import Model, Photo, boxed

ROWS, VOLUMES = 220, 14


def numbers(rng, leading, shape):
    is_marked = rng.random((*leading, *shape)) < 0.02
    return {
        "a": rng.integers(-2000, 2000, (*leading, 2, *shape)).astype("f4") / 64,  # Packs exactly.
        "b": rng.integers(-999, 999, (*leading, 2, *shape), np.int16),
        "mask": (rng.integers(1, 4, is_marked.shape) * is_marked).astype("u1"),
        "label": np.asarray(rng.integers(0, 1 << 40, leading)),
    }


def rows(rng, count, number):
    lengths = rng.integers(0, 60, count) * (rng.random(count) < 0.9) + (np.arange(count) == 0)
    sides = 2 * rng.integers(4, 10, (count, 2))
    return numbers(rng, (count,), (11, 13)) | {
        "hits": boxed([rng.random((n, 3), np.float32) for n in lengths]),
        "tokens": boxed([rng.integers(9999, size=n // 2) for n in lengths]),
        "genes": (rng.random((count, 130)) * (rng.random((count, 130)) < 0.3)).astype("f4"),
        "name": boxed([f"r\u00f6w {x}" for x in rng.integers(999, size=count)]),
        "photo": boxed([Photo(rng.integers(256, size=(3, *x), dtype="u1")) for x in sides]),
        "kind": np.full(count, number),
        "cell": rng.integers(len(CELLS), size=count, dtype="i1"),
    }


@dataclass(frozen=True)
class Opening:
    """What one call of a format's class opens."""

    format: str
    place: str | None
    cache: str | None  # Its `cache_size`.
    names: tuple
    volumes: bool
    first_file: int = 0


class Data:
    """`size` times the usual rows and volumes, in a folder that `server` serves."""

    def __init__(self, server, size):
        self._server, self.size = server, size
        self._written = functools.cache(self._write)

    def open(self, opening):
        form, place, options = FORMATS[opening.format], opening.place, {}
        written = self._written(opening.format, opening.volumes)[0]
        at = {"http": self._server.url, "s3": self._server.s3_url}.get(place, lambda path: path)
        if place in ("http", "s3"):
            options["storage_options"] = self._server.storage_options
        if place == "local" and opening.format.startswith(("HDF5", "Zarr")):
            options["mmap"] = False
        if opening.cache:
            folder = self._server.folder / f"cache of {opening.cache}"
            options |= {"cache": folder, "cache_size": opening.cache}
        if opening.volumes:
            options["volumes"] = True
        written = written[opening.first_file :] if opening.first_file else written
        return form.open(written, list(opening.names), at, **options).select(list(opening.names))

    def model(self, opening):
        files = self._written(opening.format, opening.volumes)[1][opening.first_file :]
        form = FORMATS[opening.format]

        def as_rows(values):
            if not opening.volumes:
                return values
            return boxed([values]) if form.boxes_volumes and values.ndim else values[np.newaxis]

        model = Model.of([{name: as_rows(x[name]) for name in opening.names} for x in files])
        if form.is_one_file:
            return replace(model, samples=[replace(x, file=(0,)) for x in model.samples])
        return model

    def _write(self, name, volumes):
        form, number = FORMATS[name], list(FORMATS).index(name)
        rng = np.random.default_rng([number, volumes])
        if volumes:
            shapes = [(9 + k % 3, 12 - k % 4, 10 + k % 5) for k in range(VOLUMES * self.size)]
            files = [numbers(rng, (), shape) for shape in shapes]
        else:
            counts = np.array([70, 3, 101, 46]) * self.size
            counts = [20 * self.size] * 11 if form.has_equal_files else rng.permutation(counts)
            files = [rows(rng, count, k) for k, count in enumerate(counts)]
            files = [{name: x[name] for name in form.fields} for x in files]
        (folder := self._server.folder / f"{'volumes' if volumes else 'rows'}-{number}").mkdir()
        return form.write(folder, files, rng), files
