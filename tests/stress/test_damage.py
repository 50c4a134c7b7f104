"""A damaged file gives an error that names it, or what another reader gives. Nothing else."""

import collections
import gc
import importlib
import logging
from pathlib import Path

import pytest

from stoker.prefetch import limits
from tests.stress import caps, leaks
from tests.stress.damage.trials import Trials

TRIALS = 12 * caps.SCALE
MOST_GROWTH = 100  # In megabytes, over the trials of one kind.


def try_kind(kind, make, folder):
    caps.case(f"{kind}, undamaged")
    trials, outcomes = Trials(kind, make, folder), collections.Counter()
    before = leaks.holdings()["megabytes"]
    for seed in range(TRIALS):
        caps.case(f"STOKER_STRESS={caps.SCALE} python -m tests.stress.damage '{kind}' {seed}")
        outcomes[trials.run(seed, caps.note)] += 1
    caps.case(f"{kind}, after its trials")
    assert leaks.holdings()["megabytes"] - before < MOST_GROWTH
    return outcomes


def try_all(family, root):
    kinds, outcomes = importlib.import_module(f"tests.stress.damage.{family}").KINDS, {}
    limits.memory_limit = lambda: caps.MEMORY_CAP  # As a container would tell it.
    logging.disable()  # Each masked sample would be a line.
    gc.freeze()  # What was imported makes each collection slow.
    for kind, make in kinds.items():
        folder = Path(root, kind.replace(" ", "_"))
        outcomes[kind] = try_kind(kind, make, folder)
        leaks.assert_nothing_is_held(folder)
    return outcomes


@pytest.mark.parametrize("family", ["arrays", "files", "documents"])
def test_damage_is_named_or_read_as_others_read_it(tmp_path, family):
    outcomes = caps.run_capped(try_all, family, tmp_path)
    print(*(f"{kind}: {counts}" for kind, counts in outcomes.items()), sep="\n")
    total = sum(map(collections.Counter, outcomes.values()), collections.Counter())
    assert total["refused"] > total.total() / 4 and total["as the reference"]
