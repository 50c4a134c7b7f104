"""Loaders whose states and batches were recorded by the first release. Only public names are used.

A recorded case must never change. To cover more, add one and run `write.py`.
"""

import hashlib
import itertools
import warnings
from pathlib import Path

import numpy as np

import stoker
from stoker import streams
from stoker import transforms as T

DATA = Path(__file__).parent / "data"
RECORDS = Path(__file__).parent / "records.json"
BATCHES_OF_NEXT_EPOCH = 3


class Case:
    """A loader that is stopped after `steps` batches of epoch 1, and restored.

    Each of `changes` holds other arguments for one restart; all but the last run `steps` more
    batches. `limit` is the number of batches to follow, where the whole epoch would be too many.
    The fields in `inexact` may differ between machines, so only their shapes and types count.
    """

    def __init__(self, source, *, steps=3, changes=({},), limit=None, inexact=(), **options):
        self.source, self.steps, self.changes = source, steps, changes
        self.limit, self.inexact = limit, inexact
        self.options = {"batch_size": 8, "shuffle": True, "ids": True, "threads": 2} | options

    def stopped_state(self):
        """The state of a fresh loader that is brought to the stop."""
        with self._loader({"seed": 7}) as loader:
            loader.set_epoch(1)
            state = self._advance(loader)
        for change in self.changes[:-1]:
            with self._loader(change) as loader:
                loader.load_state_dict(state)
                state = self._advance(loader)
        return state

    def resume(self, state):
        """The batches that follow `state`, into the next epoch, and the state after them."""
        with self._loader(self.changes[-1]) as loader:
            loader.load_state_dict(state)
            batch_size = (self.options | self.changes[-1])["batch_size"]
            count = self.limit or -(-loader.remaining // batch_size) + BATCHES_OF_NEXT_EPOCH
            epochs = itertools.chain.from_iterable(itertools.repeat(loader, count))
            batches = [self._summary(batch) for batch in itertools.islice(epochs, count)]
            return {"batches": batches, "last_state": loader.state_dict()}

    def record(self):
        state = self.stopped_state()
        return {"state": state, **self.resume(state)}

    def _loader(self, change):
        # Windows this small mix poorly, and the loader says so.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", stoker.StokerWarning)
            return stoker.Loader(self.source(), **self.options | change)

    def _advance(self, loader):
        assert len(list(itertools.islice(loader, self.steps))) == self.steps
        return loader.state_dict()

    def _summary(self, batch):
        """The ids, and a hash of every field."""
        digest = hashlib.blake2b(digest_size=4)
        for name, values in batch.items():
            digest.update(name.encode())
            _hash(digest, np.zeros_like(values) if name in self.inexact else values)
        return " ".join(map(str, batch["_id"])) + f" #{digest.hexdigest()}"


def _hash(digest, values):
    if not isinstance(values, np.ndarray):
        digest.update(repr(values).encode())
        return
    digest.update(f"{values.dtype.name} {values.shape}".encode())
    if values.dtype.hasobject:
        for value in values.flat:
            _hash(digest, value)
    else:
        digest.update(values.tobytes())


class Squares(stoker.Source):
    def __init__(self):
        self.fields = {"x": stoker.Field((2,), np.int64)}

    def __len__(self):
        return 50

    def read(self, ids, out):
        out["x"][:, 0] = ids
        out["x"][:, 1] = ids**2


def hdf5(name, *fields, **options):
    return stoker.HDF5(DATA / name, list(fields or ["x"]), **options)


def rows(*fields):
    return hdf5("rows.h5", *fields)


def parts():
    return hdf5("parts", "x", "label")


def demos():
    return hdf5("groups.h5", groups="demo_*")


def volumes():
    return hdf5("maps.h5", groups="volume_*", sample_axis=None)


def mixed(names, field="x", **options):
    return stoker.HDF5([DATA / "mixed" / f"{name}.h5" for name in names], [field], **options)


def offsets(*wanted):
    return rows().windows({"x": ("x", list(wanted))})


def scattered(count, step=77):
    """Distinct rows of 240, in no order."""
    return np.arange(count) * step % 240


def arrays_with_text():
    words = np.array([f"wörd {row}" for row in range(150)])
    return stoker.Arrays({"x": np.arange(150 * 64, dtype="<i4").reshape(-1, 8, 8), "text": words})


def long_rows():
    return stoker.Arrays({"x": np.arange(30 * 5000, dtype="<i4").reshape(30, -1)})


def series():
    return streams.Windows(streams.read(DATA / "series.csv"), depth=6, horizon=2, stride=2)


FLIP = {"x": [T.RandomFlip(0)]}
CROP = [T.RandomCrop(4), T.RandomHorizontalFlip()]
SMALL = {"batch_size": 2, "steps": 1}

STREAMED = {
    "rows": Case(rows, memory=60_000, transform=FLIP),
    "rows, cropped": Case(rows, memory=45_000, transform={"x": CROP}),
    "rows, batches of 2": Case(rows, memory=70_000, batch_size=2, limit=30),
    "rows, batches of 24": Case(rows, memory=75_000, batch_size=24),
    "rows, batches of 40": Case(rows, memory=80_000, batch_size=40),
    "rows, in order": Case(rows, memory=50_000, shuffle=False, shard=(1, 2)),
    "rows, padded": Case(rows, memory=50_000, last="pad", shard=(2, 3), batch_size=7),
    "rows, dropped": Case(rows, memory=50_000, last="drop", shard=(0, 3), batch_size=7),
    "rows, looped": Case(rows, memory=50_000, loop=True, shard=(1, 3), batch_size=7),
    "rows, looped in order": Case(
        rows, memory=50_000, loop=True, shuffle=False, shard=(1, 3), batch_size=7
    ),
    "rows, other world size": Case(rows, memory=50_000, shard=(0, 2), changes=[{"shard": (2, 3)}]),
    "rows, other batch size": Case(rows, memory=50_000, changes=[{"batch_size": 11}]),
    "rows, other memory": Case(rows, memory=50_000, changes=[{"memory": 80_000}]),
    "rows, then kept": Case(rows, memory=50_000, changes=[{"memory": "1MB"}]),
    "rows, two changes": Case(
        rows,
        memory=50_000,
        shard=(1, 2),
        changes=[{"shard": (0, 3), "memory": "1MB"}, {"batch_size": 5, "last": "pad"}],
    ),
    "rows, looped at another world size": Case(
        rows, memory=50_000, loop=True, shard=(0, 2), changes=[{"shard": (1, 3)}]
    ),
    "rows, in order at another world size": Case(
        rows, memory=50_000, shuffle=False, shard=(0, 2), changes=[{"shard": (1, 3)}]
    ),
    "large chunks": Case(lambda: mixed(["gzip"]), memory=125_000, **SMALL),
    "gzip and zstd": Case(lambda: rows("x", "zstd"), memory=100_000),
    "kept labels": Case(lambda: rows("x", "label", "plain_label"), memory=60_000),
    "labels that just fit": Case(lambda: rows("x", "wide_label"), memory=75_000),
    "labels that just do not fit": Case(lambda: rows("x", "wide_label"), memory=50_000),
    "compound": Case(lambda: rows("table.a", "table.b", "table.name"), memory=45_000),
    "windows": Case(lambda: rows().windows(3), memory=85_000, batch_size=4, shard=(0, 2)),
    "windows, little memory": Case(
        lambda: rows().windows(6), memory=60_000, batch_size=4, shard=(0, 2)
    ),
    "windows, strided": Case(lambda: rows().windows(4, stride=3), memory=70_000, batch_size=4),
    "windows, in order": Case(
        lambda: rows().windows(3, stride=2), memory=60_000, batch_size=4, shuffle=False
    ),
    "windows, small gap": Case(lambda: offsets(-1, 0, 7), memory=80_000, shard=(0, 2)),
    "windows, wide gap": Case(lambda: offsets(0, 1, 14), memory=80_000, shard=(0, 2)),
    "windows of two fields": Case(
        lambda: rows("x", "label").windows({"a": ("x", [-2, 0]), "b": ("label", [30])}, stride=2),
        memory=70_000,
    ),
    "windows in files": Case(lambda: parts().windows(3, stride=2), memory=60_000, batch_size=4),
    "windows across files": Case(
        lambda: parts().windows(3, stride=2, across_files=True), memory=60_000, batch_size=4
    ),
    "random patches": Case(lambda: hdf5("maps.h5").patches(8, per_sample=6), memory=60_000),
    "random patches of rows": Case(lambda: rows().patches(4), memory=40_000, shard=(0, 2)),
    "patches of small chunks": Case(
        lambda: hdf5("tiles.h5").patches(5, per_sample=3), memory=60_000
    ),
    "grid patches": Case(lambda: hdf5("maps.h5").patches(12, stride=10), memory=60_000),
    "patches of windows": Case(
        lambda: hdf5("maps.h5").windows(2).patches(8, per_sample=5), memory=60_000, batch_size=4
    ),
    "volumes, few patches": Case(lambda: volumes().patches((4, 4, 4), per_sample=9), memory=50_000),
    "volumes, more patches": Case(
        lambda: volumes().patches((4, 4, 4), per_sample=22), memory=50_000
    ),
    "volumes, grid": Case(lambda: volumes().patches((8, 8, 8), stride=8), memory=80_000, **SMALL),
    "sorted subset": Case(lambda: rows().subset(np.sort(scattered(170))), memory=50_000),
    "unsorted subset": Case(lambda: rows().subset(scattered(170)), memory=50_000),
    "unsorted subset, in order": Case(
        lambda: rows().subset(scattered(170)), memory=50_000, shuffle=False, shard=(1, 2)
    ),
    "subset with repeats": Case(lambda: rows().subset(scattered(150, 2)), memory=50_000),
    "slice": Case(lambda: rows().subset(slice(10, 230, 2)), memory=50_000),
    "slice whose gaps are held": Case(lambda: rows().subset(slice(0, 120, 2)), memory=53_500),
    "split by sample": Case(lambda: parts().split([0.8, 0.2], seed=3)[0], memory=45_000),
    "split by file": Case(lambda: parts().split([0.75, 0.25], 3, by="file")[0], memory=45_000),
    "split by group": Case(lambda: demos().split([0.8, 0.2], 1, by="file")[0], memory=45_000),
    "files": Case(parts, memory=50_000),
    "groups": Case(demos, memory=50_000),
    "plain and gzip files": Case(lambda: mixed(["gzip", "plain"]), memory="2MB", limit=6),
    "plain and gzip files, large batches": Case(
        lambda: mixed(["unwritten", "gzip"]), memory="2MB", batch_size=64, limit=2
    ),
    "plain and gzip files, samples last": Case(
        lambda: mixed(["gzip", "plain"], "turned", sample_axis=1), memory="16MB", limit=6
    ),
    "scale-offset": Case(lambda: hdf5("odd.h5", "scaled"), memory=60_000),
    "virtual": Case(lambda: hdf5("odd.h5", "virtual"), memory=50_000),
    "virtual, not chunked": Case(lambda: hdf5("odd.h5", "virtual_plain"), memory="3MB", limit=6),
}

NOT_STREAMED = {
    "kept": Case(rows, transform=FLIP, shard=(1, 2)),
    "kept, in order": Case(rows, shuffle=False, shard=(1, 3)),
    "kept, padded": Case(rows, last="pad", shard=(2, 3), batch_size=7),
    "kept, dropped": Case(rows, last="drop", shard=(2, 3), batch_size=7),
    "kept, looped": Case(rows, loop=True, shard=(1, 3), batch_size=7),
    "kept, looped in order": Case(rows, loop=True, shuffle=False, shard=(1, 3), batch_size=7),
    "kept, then streamed": Case(rows, changes=[{"memory": 50_000, "shard": (1, 2)}]),
    "subset that fits": Case(lambda: rows().subset(scattered(40)), memory=50_000),
    "slice whose gaps are skipped": Case(lambda: rows().subset(slice(0, 120, 3)), memory=50_000),
    "arrays with text": Case(arrays_with_text, transform=FLIP),
    "arrays with long rows": Case(long_rows),
    "npy": Case(lambda: stoker.open(DATA / "x.npy"), transform=FLIP),
    "cifar": Case(lambda: stoker.Cifar(DATA / "cifar"), **SMALL),
    "mnist": Case(lambda: stoker.Mnist(DATA / "mnist"), **SMALL),
    "mnist, gzipped": Case(lambda: stoker.Mnist(DATA / "mnist", "test"), **SMALL),
    "series": Case(series),
    "series, split": Case(lambda: series().split([0.7, 0.3])[0]),
    "own source": Case(Squares),
    "own source, windows": Case(lambda: Squares().windows(3)),
    "png folder": Case(
        lambda: stoker.ImageFolder(DATA / "png"), transform={"image": CROP}, **SMALL
    ),
    "png folder, split": Case(
        lambda: stoker.ImageFolder(DATA / "png").split([0.7, 0.3], by="file")[0],
        transform={"image": CROP},
        memory=20_000,
        **SMALL,
    ),
    "jpeg folder": Case(
        lambda: stoker.ImageFolder(DATA / "jpeg"),
        transform={"image": CROP},
        inexact=["image"],
        **SMALL,
    ),
}


def _add_object_cases(layout, kind, name, **options):
    """Rows that vary in length never decide what is streamed, however little memory there is."""
    field = {kind: f"{layout}/{kind}"}
    NOT_STREAMED[f"{layout} {kind}"] = Case(
        lambda: stoker.HDF5(DATA / name, field), memory=1500, **options
    )
    STREAMED[f"{layout} {kind} beside numbers"] = Case(
        lambda: stoker.HDF5(DATA / name, field | {"x": "x"}), memory=60_000, **options
    )


for _layout in ("contiguous", "chunked", "gzip"):
    for _kind in ("ragged", "text", "fixed"):
        _add_object_cases(_layout, _kind, "objects.h5")
    for _kind in ("png", "jpeg"):
        _transform = {_kind: [T.Decode(), *CROP]}
        _add_object_cases(
            _layout, _kind, "image_rows.h5", transform=_transform, inexact=["jpeg"], **SMALL
        )

# Cohorts grow with the window by other rules once it holds hundreds of megabytes.
STREAMED["large"] = Case(lambda: hdf5("large.h5"), memory="200MB", steps=1, limit=2)
STREAMED["larger"] = Case(lambda: hdf5("large.h5"), memory="400MB", steps=1, limit=2)

CASES = STREAMED | NOT_STREAMED

# Recorded in a process that lacked native codecs, and so read these files through h5py.
WITHOUT_CODECS = {
    "h5py, kept": Case(lambda: rows("x", "label"), transform=FLIP),
    "h5py, streamed": Case(rows, memory=45_000, transform=FLIP),
    "h5py, streamed beside labels": Case(lambda: rows("x", "label", "plain_label"), memory=60_000),
    "h5py, other world size": Case(parts, memory=50_000, shard=(0, 2), changes=[{"shard": (2, 3)}]),
    "h5py, kept and then streamed": Case(rows, changes=[{"memory": 45_000}]),
    "h5py, patches": Case(lambda: hdf5("maps.h5").patches(8, per_sample=6), memory=60_000),
    "h5py, compound": Case(lambda: rows("table.a", "table.b"), memory=45_000),
    "h5py, gzip and zstd": Case(lambda: rows("x", "zstd"), memory=100_000),
}

# Recorded in a process that had a native zstd, but no native gzip.
WITHOUT_GZIP = {
    "h5py for gzip only, kept": Case(lambda: rows("x", "zstd")),
    "h5py for gzip only, streamed": Case(lambda: rows("x", "zstd"), memory=100_000),
}
