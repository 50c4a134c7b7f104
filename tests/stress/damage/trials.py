"""One trial: damage a file, read it, and judge what came out."""

import contextlib
import random
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import stoker
from tests.sources.formats.hdf5.support import tight_loader
from tests.stress.caps import SCALE

ROWS = 24 * SCALE
COUNT = "count"
# As a reference: no other program reads this format, and it has no checksum.
UNKNOWN = object()
_MOST_COMPARED = 12


@dataclass
class Specimen:
    """Sound files of one kind.

    `harms` has a harm for each file. `read(dice)` gives values by `(name, row)`, and their number
    by `(name, COUNT)`. `reference()` gives each name's rows as another reader sees the files then.
    Without one, only the undamaged values will do. An error must match `named`, which by default is
    the files' folder.
    """

    harms: dict
    read: Callable
    reference: object = None
    named: str = ""
    may_refuse: bool = True


class Trials:
    def __init__(self, kind, make, folder):
        folder.mkdir()
        self._kind, self._folder = kind, folder
        with warnings.catch_warnings(action="ignore"):
            self._specimen = make(folder)
            self._sound = self._specimen.read(random.Random(0))
            assert self._sound
            if callable(self._specimen.reference):
                self._compare(self._sound, list(self._sound))

    def run(self, seed, tell):
        """The outcome in a word, or an error."""
        dice = random.Random(f"{self._kind} {seed}")
        path, harm = dice.choice(list(self._specimen.harms.items()))
        sound = path.read_bytes()
        damaged, how = harm(sound, dice)
        tell(f"{path.relative_to(self._folder)}: {how}")
        path.write_bytes(damaged)
        try:
            with warnings.catch_warnings(record=True, action="always") as told:
                return self._judge(dice, told)
        finally:
            path.write_bytes(sound)

    def _judge(self, dice, told):
        specimen, sound = self._specimen, self._sound
        try:
            found = specimen.read(dice)
        except stoker.StokerError as error:
            is_named = re.search(specimen.named or self._folder.name, str(error))
            if not (specimen.may_refuse and is_named):
                raise
            return "refused"
        changed = [key for key in found if key not in sound or not _same(found[key], sound[key])]
        if any(x.category is stoker.StokerWarning for x in told):  # It may say what was lost.
            changed = [x for x in changed if x[1] != COUNT or found[x] > sound.get(x, 0)]
        if not changed:
            return "the same" if len(found) == len(sound) else "masked"
        if specimen.reference is UNKNOWN:
            return "accepted"
        assert specimen.reference, f"{changed[0]} has changed: {found[changed[0]]}"
        self._compare(found, changed)
        return "as the reference"

    def _compare(self, found, keys):
        with contextlib.ExitStack() as stack:
            theirs = self._specimen.reference()
            if isinstance(theirs, contextlib.AbstractContextManager):
                theirs = stack.enter_context(theirs)
            for name, row in keys[:: len(keys) // _MOST_COMPARED + 1]:
                ours, other = found[name, row], theirs[name]
                other = _length(other) if row == COUNT else _row(other, row)
                assert _same(ours, other), f"{name}, {row} is {ours!r:.300}, not {other!r:.300}"


def _row(rows, k):
    """zarr-python would drop a single text's trailing zeros."""
    return rows[k : k + 1][0] if hasattr(rows, "chunks") else rows[k]


def _length(rows):
    return rows.shape[0] if hasattr(rows, "shape") else len(rows)


def _same(ours, theirs):
    if isinstance(theirs, np.ndarray) and theirs.dtype.kind == "S":
        theirs = np.char.decode(theirs, errors="surrogateescape")
    if isinstance(ours, str) and isinstance(theirs, bytes):
        return ours == theirs.decode(errors="surrogateescape")
    if isinstance(ours, np.ndarray | np.generic | float):
        return np.array_equal(ours, theirs, equal_nan=np.asarray(ours).dtype.kind in "fc")
    return ours == theirs or (isinstance(ours, list) and repr(ours) == repr(theirs))  # NaN.


def by_row(columns):
    found = {(name, COUNT): len(rows) for name, rows in columns.items()}
    return found | {(name, k): x for name, rows in columns.items() for k, x in enumerate(rows)}


def read_source(source, dice, **options):
    """Its rows, by one of a loader's routes. Damage may make them absurdly many, or large."""
    found = {(name, COUNT): len(source) for name in source.fields}
    if any(np.prod(np.abs(x.shape), dtype=float) > 1e6 for x in source.fields.values()):
        return found
    some = source.subset(slice(2 * ROWS)) if len(source) > 2 * ROWS else source
    make = dice.choice([stoker.Loader, tight_loader]) if len(source) <= 2 * ROWS else stoker.Loader
    options |= {"on_error": dice.choice(["raise", "mask"]), "output": "numpy", "threads": 2}
    if not len(some):
        return found
    with make(some, ROWS // 3, ids=True, **options) as loader:
        for batch in loader:
            ids = batch["_id"].tolist()
            for name in source.fields:
                values = batch[name].copy()
                for k in np.flatnonzero(batch.get("_valid", np.ones(len(ids)))):
                    found[name, ids[k]] = values[k]
    return found


def numbers(*shape, dtype="i4", seed=0):
    """Rows that compress, though not to nothing."""
    return np.random.default_rng(seed).integers(1, 9, (ROWS, *shape)).astype(dtype)
