"""Runs the cases of some seeds, each with every check."""

import collections
import gc
import tempfile
import traceback
import warnings
import zlib
from pathlib import Path
from unittest import mock

import numpy as np

import stoker
from tests.servers.http_server import HttpServer
from tests.sources.ops.support import tolerating
from tests.stress import caps, leaks
from tests.stress.compositions.batches import assert_same, holds
from tests.stress.compositions.composition import Composition
from tests.stress.compositions.data import Data
from tests.stress.compositions.model import Photo
from tests.stress.compositions.training import Training

# The warnings that random steps and tight budgets deserve. Any other is a failure.
DOUBTS = ("too short", "at other places", "has fewer axes", "too differently", "poorly mixed")
DOUBTS += ("leaves most cores idle", "which patches leave whole", "windows run across folders")


def run(seeds, size):
    """The failures, how often each thing was reached, and what repeating some cases leaked."""
    with tempfile.TemporaryDirectory() as folder, HttpServer(folder) as server:
        server.requests = collections.deque(maxlen=0)
        server.misbehave(status=503, when=_once_for_some("busy"))
        server.misbehave(cut=True, method="GET", when=_once_for_some("cut"))
        return caps.run_capped(_run_here, list(seeds), size, folder, server.endpoint)


def _once_for_some(salt):
    """Chooses about one request in fifty, but none twice, so that a retry always succeeds."""
    chosen = set()

    def chooses(request):
        name = f"{salt} {request.method} {request.key} {request.range}"
        if zlib.crc32(name.encode()) % 50 or name in chosen:
            return False
        chosen.add(name)
        return True

    return chooses


def _run_here(seeds, size, folder, endpoint):
    server = HttpServer(folder)  # Only for its URLs: the one that serves is in the parent.
    server.endpoint = endpoint
    data, reached, failures = Data(server, size), collections.Counter(), []
    warnings.simplefilter("error", stoker.StokerWarning)
    gc.freeze()  # Collecting then takes no time.

    def attempt(seed):
        caps.case(f"python -m tests.stress.compositions --size {size} {seed}", size)
        try:
            with tolerating(*DOUBTS):
                counts = _check(Composition(data, seed))
            leaks.assert_nothing_is_held(Path(folder))
        except Exception:
            failures.append(caps.description() + traceback.format_exc())
            print(failures[-1], flush=True)  # A later crash shows only what was printed.
            return {}
        return counts

    for seed in seeds:
        reached.update(attempt(seed))
    # By now these compile nothing, and write no file.
    before = leaks.holdings()
    for seed in seeds[9::10] if not failures else ():
        attempt(seed)
    return (
        failures,
        dict(sorted(reached.items())),
        {name: x - before[name] for name, x in leaks.holdings().items()},
    )


def _check(made):
    source, model = made.source, made.model
    assert len(source) == round(model.counts.sum())
    if model.expected_counts is None:
        _check_indexing(made.rng, source, model)
        with mock.patch("stoker.sources.ops.sweep._PIECE_BYTES", made.rng.choice([2000, 1 << 22])):
            made.reached["column"] += _check_statistics(made.rng, source, model)
    Training(made).run()
    return made.reached


def _check_indexing(rng, source, model):
    # Frames of different sizes make no array.
    if not any(holds(x, Photo) and x.shape for x in model.samples[0].values.values()):
        for index in rng.integers(len(source), size=2):
            found = source[index]
            expected = model.expected(index, found.get("_origin"))
            assert list(found) == list(expected)
            for name, values in expected.items():
                assert_same(found[name], values)
    units = [sample.unit for sample in model.samples]
    numbers = {unit: k for k, unit in enumerate(sorted({*units}))}
    found = np.unique(source.group_ids(), return_inverse=True)[1]
    assert found.tolist() == [numbers[unit] for unit in units]


def _check_statistics(rng, source, model):
    name = str(rng.choice(list(model.ranks)))
    if -1 in source.fields[name].shape or rng.random() < 0.6:
        return False
    origins = source.column("_origin") if model.patch else [None] * len(source)
    expected = np.stack([model.expected(k, x)[name] for k, x in enumerate(origins)])
    assert_same(source.column(name), expected)
    if expected.dtype != object:
        expected = expected.astype(np.float64)
        wanted = (expected.mean(), expected.std())
        np.testing.assert_allclose(source.moments(name), wanted, atol=1e-9)
        if expected.ndim > 1:
            kept = int(rng.integers(expected.ndim - 1))
            others = tuple(axis for axis in range(expected.ndim) if axis != kept + 1)
            wanted = (expected.mean(others), expected.std(others))
            np.testing.assert_allclose(source.moments(name, kept), wanted, atol=1e-9)
    return True
