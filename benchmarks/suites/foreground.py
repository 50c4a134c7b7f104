"""The patches of the `samples` suite, on foreground and at uniform places, after a first epoch."""

import warnings
from pathlib import Path

import stoker
from benchmarks import measure
from benchmarks.suites.samples import PATCH_BATCH, PER_VOLUME, SIDE, write_subjects
from benchmarks.threads import epochs

_SHARES = {"a third": 1 / 3, "all": 1.0}


def run(folder: Path) -> None:
    warnings.simplefilter("ignore", stoker.StokerWarning)
    paths, nbytes = write_subjects(folder / "subjects")
    subjects = stoker.HDF5(paths, sample_axis=None)

    def contender(count: int, **where: object) -> measure.Contender:
        patches = subjects.patches(SIDE, per_sample=count, **where)
        return epochs(stoker.Loader(patches, PATCH_BATCH, shuffle=True, memory=nbytes // 4), "mask")

    for count in (PER_VOLUME, 1):
        contenders = {"Stoker, uniform": contender(count)} | {
            f"Stoker, {name} on foreground": contender(count, around="mask", p=share)
            for name, share in _SHARES.items()
        }
        uniform, *rates = measure.race(
            f"Patches of {SIDE}^3, {count} a volume", contenders
        ).values()
        for name, rate in zip(_SHARES, rates, strict=True):
            measure.verdict(f"{name}, share of the uniform rate", rate / uniform, at_least=0.8)
