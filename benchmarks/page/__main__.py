"""Run the suites of the speed page, and rewrite its tables, the chart and the README's headline."""

import argparse
import re
from collections.abc import Iterable, Sequence

from benchmarks.page import chart, contents, run

# What stands between these two comments is replaced.
_PLACE = re.compile(r"(?<=<!-- measured: )(\w+) -->.*?(?=<!-- end -->)", re.DOTALL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--saved", action="store_true", help="use the last run's figures")
    if not parser.parse_args().saved:
        for suite in contents.suites():
            run.measure(suite)
    machine = run.saved(contents.CIFAR.suite)["machine"]
    texts = {"machine": f"This run had {machine}, and no GPU.", "headline": contents.headline()}
    texts |= {name: _table(*rows) for name, rows in contents.TABLES.items()}
    texts |= {name: _races(races) for name, races in contents.RACES.items()}
    for page in run.ROOT / "README.md", run.ROOT / "docs" / "speed.md":
        page.write_text(_PLACE.sub(lambda x: f"{x[1]} -->\n\n{texts[x[1]]}\n\n", page.read_text()))
    chart.draw(contents.PANELS, machine, run.ROOT / "docs" / "speed.png")


def _races(races: Sequence[run.Race]) -> str:
    heading = ["A second", "Stoker", "The others", "Times the best", "The limit"]
    rows = [
        [
            race.label,
            run.rounded(race.ours),
            "<br>".join(f"{name}: {run.rounded(rate)}" for name, rate in race.others.items()),
            race.lead,
            "".join(map(run.rounded, race.limits.values())),
        ]
        for race in races
    ]
    columns = len(heading) - (not any(race.limits for race in races))
    return _table(*(row[:columns] for row in [heading, *rows]))


def _table(heading: Sequence[object], *rows: Iterable[object]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines)


if __name__ == "__main__":
    main()
