"""Random compositions of every format, place and method, against a naive model."""

import itertools

import pytest

from stoker.sources.reading.routes import Route
from tests.stress.caps import SCALE
from tests.stress.compositions.batches import TRANSFORMS
from tests.stress.compositions.cases import run
from tests.stress.compositions.composition import STEPS
from tests.stress.compositions.formats import FORMATS, PLACES
from tests.stress.compositions.training import ACTIONS

CASES = 60
# By the size of the data. At a larger scale, the last of the cases get that much more of it.
SEEDS = {1: range(CASES * (SCALE - 1)), SCALE: range(CASES * (SCALE - 1), CASES * SCALE)}
MOST_GROWTH = {"threads": 4, "descriptors": 4, "megabytes": 48, "objects": 100}


def all_to_reach(count):
    yield from FORMATS
    yield from TRANSFORMS
    yield from (x.__name__ for x in (*STEPS, *ACTIONS))
    yield from (f"{x}, {y}" for x, y in itertools.product(PLACES, ["cached", "not cached"]))
    yield from (f"{x.name}, local" for x in Route)
    yield from (f'last="{x}"' for x in ("pad", "partial", "drop"))
    yield from ["KEPT, remote", "STREAMED, remote", "DIRECT, remote", "retries", "shared memory"]
    yield from ["join of formats", "concat of formats", "volumes", "bucket_by", "loop", "column"]
    if count >= len(FORMATS) * len(PLACES):
        yield from (f"{name}, {x}" for name, form in FORMATS.items() for x in form.places)


@pytest.mark.timeout(0)  # Each case has its own.
@pytest.mark.parametrize("size", SEEDS)
def test_compositions_are_right_and_leave_nothing_behind(size):
    failures, reached, growth = run(SEEDS[size], size)
    print(f"{len(SEEDS[size])} cases reached {reached}, and repeating some added {growth}")
    assert not failures, "\n".join(failures)
    assert not [x for x in all_to_reach(len(SEEDS[size])) if not reached.get(x)]
    assert all(growth[name] <= most for name, most in MOST_GROWTH.items()), growth
