"""The workload of `jpeg`, whose decoded photos fit the default `memory`: first and later epochs."""

import os
import statistics
import time
from pathlib import Path
from unittest import mock

from benchmarks import measure
from benchmarks.suites import jpeg
from benchmarks.threads import epochs

_ROUNDS, _LATER_EPOCHS = 5, 3


def run(folder: Path) -> None:
    data = jpeg.write_workload(folder / "jpeg", sorted(jpeg.REAL_PHOTOS.glob("*/*")))
    _rates(data, keeps=True)  # Compiles the kernels.
    rounds = [(_rates(data, keeps=True), _rates(data, keeps=False)) for _ in range(_ROUNDS)]
    first = statistics.median(kept[0] for kept, _ in rounds)
    later = statistics.median(rate for kept, _ in rounds for rate in kept[1:])
    without = statistics.median(plain[0] for _, plain in rounds)
    rates = {"First epoch": first, "Later epochs": later, "First epoch, keeping nothing": without}
    measure.report("kept images", rates)
    measure.verdict("later epochs, times the first", later / first, at_least=2.5)
    measure.verdict("later epochs, times keeping nothing", later / without, at_least=2.5)


def _rates(data: Path, *, keeps: bool) -> list[float]:
    """Of each epoch of a new loader."""
    rates = []
    with (
        mock.patch.dict(os.environ, STOKER_KEEP_IMAGES=str(int(keeps))),
        jpeg.make_loader(data) as loader,
    ):
        for _ in range(1 + _LATER_EPOCHS * keeps):
            start = time.perf_counter()
            rates.append(epochs(loader)() / (time.perf_counter() - start))
    return rates
