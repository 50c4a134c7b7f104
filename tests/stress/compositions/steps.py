"""Random calls of source methods. Each gives a function of a source, and the model after it."""

import itertools
from dataclasses import replace

import numpy as np

import stoker
from tests.stress.compositions.model import Model, Photo


def some_subset(rng, model, others):
    count, form = len(model.samples), rng.integers(4)
    if form == 0:
        first = int(rng.integers(count)) // 2
        indices = slice(first, rng.choice([None, -1]), rng.choice([1, 1, 2, -1]))
    elif form == 1:
        indices = rng.random(count) < 0.9
    elif form == 2:
        indices = rng.integers(-count, count, rng.integers(1, count + 9))
    else:
        indices = np.concatenate([np.arange(count // 2, count), np.arange(count * 3 // 4)])
    return lambda x: x.subset(indices), model.subset(np.arange(count)[indices])


def some_split(rng, model, others):
    units = sorted({sample.unit for sample in model.samples})
    by = "file" if len(units) > 1 and rng.random() < 0.5 else "sample"
    count = len(units if by == "file" else model.samples)
    if count < 2:
        return None
    seed, shuffle, part = int(rng.integers(9)), bool(rng.integers(2)), rng.integers(2)
    numbered = stoker.Arrays({"unit": np.arange(count)})
    kept = numbered.split([0.7, 0.3], seed, shuffle=shuffle)[part].column("unit")
    if by == "file":
        chosen = {units[k] for k in kept}
        kept = [k for k, x in enumerate(model.samples) if x.unit in chosen]
    return lambda x: x.split([0.7, 0.3], seed, by=by, shuffle=shuffle)[part], model.subset(kept)


def some_groups(rng, model, others):
    count = len(model.samples)
    ends = np.unique([*rng.integers(1, count + 1, 6), count])
    ids = ends.searchsorted(np.arange(count), side="right")
    if rng.random() < 0.5:
        return lambda x: x.grouped(ends=ends), model.grouped(ids)
    ids = rng.integers(-2, 3, len(ends))[ids]
    return lambda x: x.grouped(ids), model.grouped(ids)


def _kind(values):
    """Fields of one kind can be put into one array."""
    return type(values.flat[0]) if values.dtype == object else None


def some_names(rng, model):
    name, values = str(rng.choice(list(model.ranks))), model.samples[0].values
    kinds = {x: (y.shape, model.ranks[x], _kind(y)) for x, y in values.items()}
    alike = [other for other in values if kinds[other] == kinds[name]]
    return name if rng.random() < 0.6 else rng.choice(alike, rng.integers(1, 4)).tolist()


def some_selection(rng, model, others):
    fields = {f"f{k}": some_names(rng, model) for k in range(rng.integers(2, 6))}
    return lambda x: x.select(fields), model.select(fields)


def some_concatenation(rng, model, others):
    shapes = {x: y.shape for x, y in model.samples[0].values.items() if y.dtype != object}
    if not shapes:
        return None
    name = str(rng.choice(list(shapes)))
    shape = shapes[name] or (1,)
    axis = int(rng.integers(len(shape)))
    if model.patch and axis >= len(shape) - len(model.patch):  # The model crops last.
        return None
    rest = shape[:axis] + shape[axis + 1 :]
    alike = [x for x, y in shapes.items() if rest in (y, y[:axis] + y[axis + 1 :])]
    names = rng.permutation([name, *rng.choice(alike, rng.integers(1, 3))]).tolist()
    fields = {x: x for x in model.ranks} | {name: names}
    axis -= len(shape) * int(rng.integers(2))
    try:
        after = model.select(fields, axis)
    except ValueError:  # The shapes agree in the first volume only.
        return None
    return lambda x: x.select(fields, concatenate=True, axis=axis), after


def some_slice(rng, model, others):
    name = str(rng.choice(list(model.ranks)))
    if any(x.endswith("_valid") for x in model.ranks):  # The model cannot tell whose mask it is.
        return None
    shape = np.min([x.values[name].shape for x in model.samples], axis=0).tolist()
    shape = shape[: len(shape) - len(model.patch) * (model.ranks[name] >= len(model.patch))]
    picks = []
    for length in shape[: rng.integers(1, 4)]:
        forms = [
            int(rng.integers(-length, length)),
            rng.integers(-length, length, rng.integers(1, 5)).tolist(),
            slice(int(rng.integers(length)), None, int(rng.choice([1, 2, -1]))),
            slice(None),
        ]
        picks.append(forms[rng.integers(len(forms))])
    return (lambda x: x.slice({name: tuple(picks)}), model.slice(name, picks)) if picks else None


def some_windows(rng, model, others):
    size = int(rng.integers(1, 6))
    if rng.random() < 0.6:
        choices = [0, 1, [-1, 0], [2, 0, 0], range(4), range(0, 7, 2), [-30], [3, 2, 1]]
        size = {
            f"w{k}": (some_names(rng, model), choices[rng.integers(len(choices))])
            for k in range(rng.integers(2, 5))
        }
    stride, pad = int(rng.choice([1, 1, 2, 7])), rng.choice([None, None, "edge", "zero"])
    across = bool(rng.integers(2)) and "across files" not in model.lacks
    if model.patch or "windows" in model.lacks:
        return None
    try:
        after = model.windows(size, stride, across, pad)
    except ValueError:  # Volumes of different shapes.
        return None
    return lambda x: x.windows(size, stride=stride, across_files=across, pad=pad), after


def some_patches(rng, model, others, axes=None):
    axes = axes or int(rng.integers(1, 3))
    cropped = [name for name, rank in model.ranks.items() if rank >= axes]
    if model.patch or not cropped:
        return None
    options = {"pad": 7} if rng.random() < 0.4 else {}
    size = tuple(rng.integers(4, 14 if options else 10, axes).tolist())
    size = size if rng.random() < 0.7 else (6,) * axes
    per_sample, stride = int(rng.integers(1, 4)), None
    if rng.random() < 0.4:
        per_sample, stride = 1, tuple(side - int(rng.integers(2)) for side in size)
    elif "mask" in cropped and rng.random() < 0.6:
        options["around"] = "mask"
    after = model.patches(size, per_sample, stride, options.get("pad", 0), options.get("around"))
    return lambda x: x.patches(size, per_sample=per_sample, stride=stride, **options), after


def some_volume_patches(rng, model, others):
    return some_patches(rng, model, others, axes=3)


def some_join(rng, model, others):
    """With the samples of any other format: a run of them, or any."""
    (other, other_model), count = others.fresh(), len(model.samples)
    indices = rng.integers(len(other), size=count)
    if count <= len(other) and rng.random() < 0.6:
        indices = np.arange(count) + rng.integers(len(other) - count + 1)
    name = next(f"j{k}" for k in itertools.count() if f"j{k}" not in model.ranks)
    names = [x for x, rank in other_model.ranks.items() if not (model.patch and rank)]
    if not names:
        return None
    fields = {name: str(rng.choice(names))}
    other, other_model = other.select(fields).subset(indices), other_model.select(fields)
    return lambda x: stoker.join([x, other]), model.join(other_model.subset(indices), in_step=False)


def some_concat(rng, model, others):
    """With the same steps on another copy, with some of its own samples, or with plain arrays."""
    form, count = rng.integers(3), len(model.samples)
    if form == 0:
        twin = others.twin()
        return lambda x: stoker.concat([x, twin]), model.concat(model)
    if model.expected_counts is not None or model.samples[0].group is not None:
        return None
    if form == 1:
        some = np.arange(rng.integers(count), count)
        after = model.subset([*range(count), *some])
        return lambda x: stoker.concat([x, x.subset(some)]), after
    shapes = {tuple(y.shape for y in x.values.values()) for x in model.samples}
    if model.patch or len(shapes) > 1 or Photo in map(_kind, model.samples[0].values.values()):
        return None
    arrays = {x: np.stack([y.values[x] for y in model.samples[:9]]) for x in model.ranks}
    plain = Model.of([arrays])
    after = replace(model.concat(plain), ranks=plain.ranks, lacks=frozenset(["windows"]))
    return lambda x: stoker.concat([x, stoker.Arrays(arrays)]), after


def some_draw(rng, model, others):
    count = len(model.samples)
    weights = rng.random(count) ** 3 * (rng.random(count) < 0.8) + (np.arange(count) == 0)
    size = int(rng.integers(1, 300 * others.data.size))
    return lambda x: x.sample(size, weights=weights), model.sample(size, weights)
