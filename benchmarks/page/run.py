"""What one run of the suites measured, and finding a race or a figure in it."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[2]
SAVED = ROOT / "build" / "speed"


def measure(suite: str) -> None:
    """Each suite gets a new process, since some of them set the environment of a driver."""
    SAVED.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "benchmarks", suite, "--save", SAVED / f"{suite}.json"]
    subprocess.run(command, cwd=ROOT, check=True)


def saved(suite: str) -> dict[str, Any]:
    return json.loads((SAVED / f"{suite}.json").read_text())


def rounded(value: float, digits: int = 3) -> str:
    return f"{float(f'{value:.{digits}g}'):,.10g}"


class Race(NamedTuple):
    """One of Stoker's contenders beside the others. Names are matched by how they start."""

    label: str
    suite: str
    title: str
    contender: str = "stoker"
    against: str | None = ""

    @property
    def ours(self) -> float:
        return next(iter(self._rates(self.contender).values()))

    @property
    def others(self) -> dict[str, float]:
        """The fastest comes first."""
        if self.against is None:
            return {}
        left_out = self._rates("stoker") | self._rates("limit")
        rates = [x for x in self._rates(self.against).items() if x[0] not in left_out]
        return dict(sorted(rates, key=lambda x: -x[1]))

    @property
    def limits(self) -> dict[str, float]:
        return self._rates("limit")

    @property
    def lead(self) -> str:
        return rounded(self.ours / max(self.others.values()), 2) if self.others else ""

    def _rates(self, start: str) -> dict[str, float]:
        races = saved(self.suite)["races"]
        rates = next(races[title] for title in races if title.startswith(self.title))
        return {name: x for name, x in rates.items() if name.lower().startswith(start.lower())}


class Figure(NamedTuple):
    """A single figure. Where a suite gives its name several times, `place` says which."""

    suite: str
    name: str
    unit: str = ""
    place: int = 0

    def __str__(self) -> str:
        value = saved(self.suite)["figures"][self.name][self.place]
        if self.unit == "%":
            return f"{rounded(100 * value)}%"
        return f"{rounded(value)} {self.unit}".strip()
