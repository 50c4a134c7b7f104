"""Random stacks of source methods, on every way of reading, against a naive model."""

import collections
import contextlib
import os
import re

import numpy as np
import pytest

import stoker
from stoker.loader.order.residency import plan_residency
from stoker.sources.source import view_of
from stoker.units import parse_bytes
from tests.servers.http_server import HttpServer
from tests.sources.ops import random_steps as steps
from tests.sources.ops.random_data import TIGHT_ROUTES, Data
from tests.sources.ops.support import tolerating

ROUNDS = int(os.environ.get("STOKER_STRESS_STEPS", "0")) // 50 or 8
ROUTES = ["kept", *TIGHT_ROUTES]
CASES = [("rows", route) for route in ("arrays", "own", *ROUTES)]
CASES += [("volumes", route) for route in ROUTES if route != "zarr"]

ON_SAMPLES = [steps.some_subset, steps.some_split, steps.some_groups, steps.some_join]
ON_FIELDS = [steps.some_selection, steps.some_concatenation, steps.some_slice, steps.some_concat]
ON_ROWS = [steps.some_windows, steps.some_windows, steps.some_patches]
# What random steps may ask for that cannot be. Any other error fails the test.
REFUSALS = (
    "larger than its data|cannot be aligned|windows of windows|cannot (stack|concatenate)|varies in"
    "|add the field|sparse|has more axes|concatenated|its shape must be fixed|different shapes"
    "|cannot make one field|pad=7"
)
DOUBTS = ("too short", "at other places", "has fewer axes", "too differently", "poorly mixed")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compositions")
    with HttpServer(folder) as server:
        yield Data(folder, server)


class Composition:
    """A source and its model after some random steps."""

    def __init__(self, data, kind, route, seed):
        self.rng = np.random.default_rng([seed, CASES.index((kind, route))])
        self._open = lambda route: data.open(kind, route, np.random.default_rng(seed))
        self._route, self._calls, self.taken = route, [], []
        rng = self.rng
        if kind == "rows":
            chosen = list(rng.choice(ON_SAMPLES + ON_FIELDS + ON_ROWS, rng.integers(1, 6)))
        else:
            some = rng.choice(ON_SAMPLES + ON_FIELDS, rng.integers(4))
            chosen = list(rng.permutation([*some, steps.some_volume_patches]))
        if rng.random() < 0.25:
            chosen += [steps.some_draw, rng.choice([*ON_FIELDS, steps.some_patches])]
        with tolerating(*DOUBTS):
            self.source, self.model = self._open(route)
            for step in chosen:
                self._take(step)

    def fresh(self):
        return self._open(self._route)

    def twin(self):
        """The same samples, read another way if the files allow it."""
        source, _ = self._open({"streamed": "mapped", "zarr": "kept"}.get(self._route, self._route))
        for call in self._calls:
            source = call(source)
        return source

    def _take(self, step):
        call, model = step(self.rng, self.model, self) or (None, None)
        if not (model and model.samples):
            return
        try:
            self.source, self.model = call(self.source), model
        except stoker.ConfigError as error:
            if not re.search(REFUSALS, str(error)):
                raise
        else:
            self._calls.append(call)
            self.taken.append(step)


def tight_memory(source, batch_size, **options):
    """What a loader asks for when it refuses a smaller budget."""
    with pytest.raises(stoker.ConfigError, match="too small") as refusal:
        stoker.Loader(source, batch_size, memory=1, **options)
    return parse_bytes(re.search('"(.+?)"', str(refusal.value))[1], "memory")


def assert_same(found, expected):
    if expected.dtype != object:
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert np.array_equal(found, expected)
        return
    assert np.shape(found) == expected.shape or not expected.shape
    for one, other in zip(found.flat if expected.shape else [found], expected.flat, strict=True):
        assert_same(np.asarray(one), np.asarray(other))


def assert_right(model, index, found):
    expected = model.expected(index, found.get("_origin"))
    assert list(found) == list(expected)
    for name, values in expected.items():
        assert_same(found[name], values)


def take(loader, model, count=None):
    """The ids of so many batches, whose values are checked."""
    seen = []
    for step, batch in enumerate(loader, 1):
        ids, valid = batch.pop("_id"), batch.pop("_valid")
        for place in np.flatnonzero(valid):
            assert_right(model, ids[place], {name: x[place] for name, x in batch.items()})
        seen += ids[valid].tolist()
        if step == count:
            break
    return seen


def varies(source):
    return any(-1 in field.shape for field in source.fields.values())


def some_buckets(rng, model):
    values = model.samples[0].values.items()
    ragged = [x for x, y in values if not y.shape and isinstance(y.item(), np.ndarray)]
    return {"bucket_by": ragged[0]} if ragged and rng.random() < 0.3 else {}


def epoch_across_a_resize(rng, source, model, tight, **options):
    """All the ids that ranks get, and the last `memory`."""
    seen, state = [], None
    for count in (int(rng.integers(1, 6)), None):
        world, size = int(rng.integers(1, 4)), int(rng.integers(1, 12))
        memory = tight_memory(source, size, **options) if tight else "1GB"
        for rank in range(world):
            with tolerating(*DOUBTS):
                loader = stoker.Loader(source, size, shard=(rank, world), memory=memory, **options)
            with loader:
                if state:
                    loader.load_state_dict(state)
                    loader.set_epoch(0)
                seen += take(loader, model, count)
        state = loader.state_dict()
    return seen, memory


@contextlib.contextmanager
def naming(seed):
    try:
        yield
    except Exception as error:
        error.add_note(f"with seed {seed}")
        raise


def check_indexing(rng, source, model):
    for index in rng.integers(len(source), size=2):
        assert_right(model, index, source[index])
    units = [sample.unit for sample in model.samples]
    numbers = {unit: k for k, unit in enumerate(sorted({*units}))}
    found = np.unique(source.group_ids(), return_inverse=True)[1]
    assert found.tolist() == [numbers[unit] for unit in units]


def check_an_epoch(made, seed, tight):
    """Returns whether some of the data did not fit `memory`."""
    rng, source, model = made.rng, made.source, made.model
    assert len(source) == round(model.counts.sum())
    if model.expected_counts is None:
        check_indexing(rng, source, model)
    if varies(source):
        return False
    options = {"shuffle": rng.random() < 0.8, "seed": seed, "last": "pad", "ids": True}
    options |= some_buckets(rng, model)
    seen, memory = epoch_across_a_resize(rng, source, model, tight, threads=2, **options)
    if model.expected_counts is None:
        assert sorted(seen) == list(range(len(source)))
    else:
        counts = np.bincount(seen, minlength=len(model.samples))
        assert len(seen) == len(source) and (np.abs(counts - model.counts) < 1 + 1e-6).all()
        assert sorted(seen) == sorted(take(stoker.Loader(source, 64, **options), model))
    kept, wanted = (
        (plan_residency(view_of(source), x).kept for x in (memory, 1 << 40)) if tight else ((), ())
    )
    return len(kept) < len(wanted)


@pytest.mark.parametrize(("kind", "route"), CASES)
def test_each_sample_is_right_and_comes_once_across_a_change_of_world_size(data, kind, route):
    not_kept, tight = 0, route in TIGHT_ROUTES
    for seed in range(ROUNDS):
        with naming(seed):
            not_kept += check_an_epoch(Composition(data, kind, route, seed), seed, tight)
    assert not tight or not_kept >= ROUNDS // 8


def test_refusals_leave_every_step_tested(data):
    made = (Composition(data, "rows", "arrays", seed) for seed in range(60))
    taken = collections.Counter(step for x in made for step in x.taken)
    assert min(taken[x] for x in [*ON_SAMPLES, *ON_FIELDS, *ON_ROWS, steps.some_draw]) >= 3, taken


def check_statistics(made):
    rng, source, model = made.rng, made.source, made.model
    if model.expected_counts is not None or varies(source):
        return
    name = str(rng.choice(list(model.ranks)))
    origins = source.column("_origin") if model.patch else [None] * len(source)
    expected = np.stack([model.expected(k, x)[name] for k, x in enumerate(origins)])
    assert_same(source.column(name), expected)
    if expected.dtype == object:
        return
    expected = expected.astype(np.float64)
    np.testing.assert_allclose(source.moments(name), (expected.mean(), expected.std()))
    if expected.ndim > 1:
        kept = int(rng.integers(expected.ndim - 1))
        others = tuple(axis for axis in range(expected.ndim) if axis != kept + 1)
        wanted = (expected.mean(others), expected.std(others))
        np.testing.assert_allclose(source.moments(name, kept), wanted, atol=1e-9)


@pytest.mark.parametrize(("kind", "route"), [x for x in CASES if "mapped" not in x[1]])
def test_columns_and_moments_equal_the_models(data, kind, route, monkeypatch):
    if route in ("streamed", "own", "joined", "concatenated"):
        monkeypatch.setattr("stoker.sources.ops.sweep._PIECE_BYTES", 2000)
    for seed in range(ROUNDS // 4):
        with naming(seed):
            check_statistics(Composition(data, kind, route, seed))
