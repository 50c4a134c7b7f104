"""Each trainer on two processes.

Importing them is slow, so each launch of `job.py` does all that it can. It has one test, since
pytest's workers would each make a shared fixture.
"""

import importlib.util
import itertools
import json
from pathlib import Path

import pytest

from tests.frameworks.support import epochs, loader, numbers
from tests.loader.distributed.support import finish, start, torchrun

JOB = Path(__file__).with_name("job.py")
SAMPLES, RANKS = 21, (0, 1)

pytestmark = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ("lightning", "accelerate", "transformers"))),
    reason="needs lightning, accelerate and transformers",
)


def test_under_lightnings_own_launcher(tmp_path):
    first, second = results(finish(start(JOB, "lightning", cwd=tmp_path)), tmp_path)
    for rank, found in enumerate((first, second)):
        check_lightning(rank, found["lightning"])
    (warning,) = first["lightning"]["warned"]
    assert warning.startswith("len(loader) gave 6 before") and "as_dataloader()" in warning


def test_under_torchrun(tmp_path):
    run = torchrun(2, JOB, "lightning", "accelerate", "hugging_face", cwd=tmp_path)
    for rank, found in enumerate(results(run, tmp_path)):
        check_lightning(rank, found["lightning"])
        assert found["lightning"]["warned"] == []
        check_accelerate(rank, found["accelerate"])
        check_hugging_face(rank, found["hugging_face"])


def results(run, folder):
    assert run.returncode == 0, run.stderr
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in RANKS]


def share(rank, count, **options):
    return epochs(count, SAMPLES, shard=(rank, 2), **options)


def check_lightning(rank, found):
    two = share(rank, 2)
    endless = numbers(itertools.islice(loader(SAMPLES, shard=(rank, 2), loop=True), 4))
    wanted = {"epochs": two, "endless": endless, "limited": two[:2] + two[3:5]}
    for form, name in itertools.product(("plain", "as_dataloader"), wanted):
        unbroken, resumed = found[f"{form} {name}"].values()
        assert [batch for _, batch in unbroken] == wanted[name]
        assert len(resumed) > len(unbroken)
        assert resumed == [[steps, unbroken[steps:]] for steps, _ in resumed]
    assert [batch for _, batch in found["early"]] == share(rank, 1)
    assert found["predicted"] == share(rank, 1, shuffle=False)
    assert found["fabric"] == share(rank, 3)


def check_accelerate(rank, found):
    assert found.pop("seen") == share(rank, 2)
    assert found.pop("synced") == 2 * [False, True, True]
    assert found.pop("resumed") == share(rank, 2)[4:]
    assert len(found) == 5
    for end, gathered in found.items():
        samples = list(range(int(end.split()[0])))
        assert sorted(gathered["tensors"]) == sorted(gathered["objects"]) == samples
        assert all(ranks == 4 * [0] + 4 * [1] for ranks in gathered["ranks"])


def check_hugging_face(rank, found):
    assert found["seen"] == [share(rank, 2), share(rank, 2)[4:]]
    assert found["weights"][0] == found["weights"][1]
    padding, order = found["warned"]
    assert "includes the padding" in padding and "not in the source's order" in order
    padded, partial = found["metrics"]
    assert sorted(padded["eval_numbers"]) == sorted(partial["eval_numbers"]) == list(range(SAMPLES))
    assert partial["eval_loss"] == pytest.approx(found["loss"])
