"""Random stacks of source methods, on every way of reading, against a naive model."""

import re

import h5py
import numpy as np
import pytest

import stoker
from stoker.loader.order.residency import plan_residency
from stoker.sources.source import view_of
from stoker.units import parse_bytes
from tests.sources.ops.model import Model
from tests.sources.ops.support import OwnSource, joined, tolerating

ROUNDS = 24
ROW_COUNTS = (70, 3, 101, 46)
VOLUME_SHAPES = [(9 + k % 3, 12 - k % 4, 10 + k % 5) for k in range(14)]


def arrays_of(rng, leading, shape):
    return {
        "a": rng.random((*leading, 2, *shape), np.float32),
        "b": rng.integers(-999, 999, (*leading, 2, *shape), np.int16),
        "mask": rng.integers(0, 256, (*leading, *shape), np.uint8),
        "label": rng.integers(0, 1 << 40, leading),
    }


def save(path, arrays, rng, compression):
    """Every dataset of every file gets chunks of its own."""
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            chunks = tuple(int(rng.integers((n > 1) + 1, min(n, 9) + 1)) for n in values.shape)
            if not compression and rng.random() < 0.7:
                chunks = (*chunks[:1], *values.shape[1:]) if rng.random() < 0.5 else None
            options = {"chunks": chunks, "compression": compression} if values.ndim else {}
            file.create_dataset(name, data=values, **options)
    return path


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """For rows and for volumes: the arrays of each file, and the files by compression."""
    folder, rng = tmp_path_factory.mktemp("compositions"), np.random.default_rng(0)
    rows = [arrays_of(rng, (count,), (11, 13)) for count in ROW_COUNTS]
    volumes = [arrays_of(rng, (), shape) for shape in VOLUME_SHAPES]
    paths = {
        (kind, compression): [
            save(folder / f"{kind}-{compression}-{k}.h5", arrays, rng, compression)
            for k, arrays in enumerate(files)
        ]
        for kind, files in (("rows", rows), ("volumes", volumes))
        for compression in (None, "gzip")
    }
    volumes = [{name: np.asarray(x)[np.newaxis] for name, x in v.items()} for v in volumes]
    return {"rows": rows, "volumes": volumes}, paths


def open_both(data, kind, route):
    files, paths = data[0][kind], data[1]
    if route in ("arrays", "own"):
        whole = joined(files)
        return (stoker.Arrays if route == "arrays" else OwnSource)(whole), Model.of([whole])
    source = stoker.HDF5(
        paths[kind, "gzip" if route in ("kept", "streamed") else None],
        list(files[0]),
        sample_axis=0 if kind == "rows" else None,
        mmap=route != "unmapped",
    )
    return source, Model.of(files)


def some_subset(rng, source, model):
    count, form = len(source), rng.integers(4)
    if form == 0:
        indices = slice(
            int(rng.integers(count)) // 2, rng.choice([None, -1]), rng.choice([1, 1, 2, -1])
        )
    elif form == 1:
        indices = rng.random(count) < 0.9
    elif form == 2:
        indices = rng.integers(-count, count, rng.integers(1, 200))
    else:
        indices = np.concatenate([np.arange(count // 2, count), np.arange(count * 3 // 4)])
    return source.subset(indices), model.subset(np.arange(count)[indices])


def some_split(rng, source, model):
    files = sorted({sample.file for sample in model.samples})
    by = "file" if len(files) > 1 and rng.random() < 0.5 else "sample"
    units = files if by == "file" else range(len(source))
    if len(units) < 2:
        return source, model
    seed, shuffle, part = int(rng.integers(9)), bool(rng.integers(2)), rng.integers(2)
    numbered = stoker.Arrays({"unit": np.array(units)})
    chosen = set(numbered.split([0.7, 0.3], seed, shuffle=shuffle)[part].column("unit"))
    kept = [k for k, x in enumerate(model.samples) if (x.file if by == "file" else k) in chosen]
    return source.split([0.7, 0.3], seed, by=by, shuffle=shuffle)[part], model.subset(kept)


def some_names(rng, model):
    name = str(rng.choice(list(model.ranks)))
    values = model.samples[0].values
    alike = [
        other
        for other in values
        if (values[other].shape, model.ranks[other]) == (values[name].shape, model.ranks[name])
    ]
    return name if rng.random() < 0.6 else rng.choice(alike, rng.integers(1, 4)).tolist()


def some_selection(rng, source, model):
    fields = {f"f{k}": some_names(rng, model) for k in range(rng.integers(1, 5))}
    return source.select(fields), model.select(fields)


def some_windows(rng, source, model):
    size = int(rng.integers(1, 6))
    if rng.random() < 0.6:
        choices = [0, 1, [-1, 0], [2, 0, 0], range(4), range(0, 7, 2), [-30], [3, 2, 1]]
        size = {
            f"w{k}": (some_names(rng, model), choices[rng.integers(len(choices))])
            for k in range(rng.integers(1, 4))
        }
    stride, across = int(rng.choice([1, 1, 2, 7])), bool(rng.integers(2))
    if model.patch or any(-1 in field.shape for field in source.fields.values()):
        return source, model
    windowed = model.windows(size, stride, across)
    if windowed.samples:
        return source.windows(size, stride=stride, across_files=across), windowed
    with pytest.raises(stoker.ConfigError, match="larger than its data"):
        source.windows(size, stride=stride, across_files=across)
    return source, model


def some_patches(rng, source, model, axes=None):
    if model.patch or max(model.ranks.values()) < (axes or 2):
        return source, model
    size = tuple(rng.integers(4, 10, axes or rng.integers(1, 3)).tolist())
    per_sample, stride = int(rng.integers(1, 4)), None
    if rng.random() < 0.4:
        per_sample, stride = 1, tuple(side - int(rng.integers(2)) for side in size)
    patched = source.patches(size, per_sample=per_sample, stride=stride)
    return patched, model.patches(size, per_sample, stride)


def some_volume_patches(rng, source, model):
    return some_patches(rng, source, model, axes=3)


def compose(rng, kind, source, model):
    steps = [some_subset, some_split, some_selection]
    if kind == "rows":
        chosen = rng.choice([*steps, some_windows, some_windows, some_patches], rng.integers(1, 5))
    else:
        chosen = rng.permutation([*rng.choice(steps, rng.integers(3)), some_volume_patches])
    with tolerating("too short", "at other places", "has fewer axes"):
        for step in chosen:
            derived = step(rng, source, model)
            if derived[1].samples:
                source, model = derived
    return source, model


def tight_memory(source, batch_size, **options):
    """What a loader asks for when it refuses a smaller budget."""
    with pytest.raises(stoker.ConfigError, match="too small") as refusal:
        stoker.Loader(source, batch_size, memory=1, **options)
    return parse_bytes(re.search('"(.+?)"', str(refusal.value))[1], "memory")


def assert_right(model, index, found):
    expected = model.expected(index, found.get("_origin"))
    assert list(found) == list(expected)
    for name, values in expected.items():
        assert (found[name].dtype, found[name].shape) == (values.dtype, values.shape)
        assert np.array_equal(found[name], values), (name, index)


def take(loader, model, steps=None):
    """The ids of so many batches, whose values are checked."""
    seen = []
    for step, batch in enumerate(loader, 1):
        ids, valid = batch.pop("_id"), batch.pop("_valid")
        for place in np.flatnonzero(valid):
            assert_right(model, ids[place], {name: x[place] for name, x in batch.items()})
        seen += ids[valid].tolist()
        if step == steps:
            break
    return seen


ROUTES = ["kept", "streamed", "mapped", "unmapped"]
CASES = [("rows", r) for r in ("arrays", "own", *ROUTES)] + [("volumes", r) for r in ROUTES]


@pytest.mark.parametrize(("kind", "route"), CASES)
def test_each_sample_is_right_and_comes_once_across_a_change_of_world_size(data, kind, route):
    opened, not_kept = open_both(data, kind, route), 0
    for seed in range(ROUNDS):
        rng = np.random.default_rng([seed, CASES.index((kind, route))])
        source, model = compose(rng, kind, *opened)
        assert len(source) == len(model.samples), seed
        for index in rng.integers(len(source), size=2):
            assert_right(model, index, source[index])

        seen, state, shuffle = [], None, rng.random() < 0.8
        for steps in (int(rng.integers(1, 6)), None):
            world, size = int(rng.integers(1, 4)), int(rng.integers(1, 12))
            options = {"shuffle": shuffle, "seed": seed, "last": "pad", "ids": True, "threads": 2}
            memory = tight_memory(source, size, **options) if route in ROUTES[1:] else "1GB"
            for rank in range(world):
                with tolerating("poorly mixed"):
                    loader = stoker.Loader(
                        source, size, shard=(rank, world), memory=memory, **options
                    )
                if state:
                    loader.load_state_dict(state)
                    loader.set_epoch(0)
                seen += take(loader, model, steps)
            state = loader.state_dict()
        assert sorted(seen) == list(range(len(source))), seed
        if route in ROUTES[1:]:
            kept, wanted = (plan_residency(view_of(source), x).kept for x in (memory, 1 << 40))
            not_kept += len(kept) < len(wanted)
    assert route not in ROUTES[1:] or not_kept > ROUNDS // 4


@pytest.mark.parametrize(("kind", "route"), [x for x in CASES if "mapped" not in x[1]])
def test_columns_and_moments_equal_the_models(data, kind, route, monkeypatch):
    opened = open_both(data, kind, route)
    if route in ("streamed", "own"):
        monkeypatch.setattr("stoker.sources.ops.sweep._PIECE_BYTES", 2000)
    for seed in range(ROUNDS // 4):
        rng = np.random.default_rng([seed, CASES.index((kind, route))])
        source, model = compose(rng, kind, *opened)
        name = str(rng.choice(list(model.ranks)))
        origins = source.column("_origin") if model.patch else [None] * len(source)
        expected = np.stack([model.expected(k, x)[name] for k, x in enumerate(origins)])
        assert np.array_equal(source.column(name), expected), seed
        expected = expected.astype(np.float64)
        np.testing.assert_allclose(source.moments(name), (expected.mean(), expected.std()))
        if expected.ndim > 1:
            kept = int(rng.integers(expected.ndim - 1))
            others = tuple(axis for axis in range(expected.ndim) if axis != kept + 1)
            wanted = (expected.mean(others), expected.std(others))
            np.testing.assert_allclose(source.moments(name, kept), wanted, atol=1e-9)
