"""A source that a seed puts together from formats, places and methods, beside its model."""

import collections
import inspect
import re
import reprlib
from dataclasses import replace

import numpy as np

import stoker
from tests.stress import caps
from tests.stress.compositions import steps
from tests.stress.compositions.data import ROWS, Opening
from tests.stress.compositions.formats import FORMATS, NUMBERS, PLACES

ON_SAMPLES = [steps.some_subset, steps.some_split, steps.some_groups, steps.some_join]
ON_FIELDS = [steps.some_selection, steps.some_concatenation, steps.some_slice, steps.some_concat]
ON_ROWS = [steps.some_windows, steps.some_windows, steps.some_patches]
STEPS = {*ON_SAMPLES, *ON_FIELDS, *ON_ROWS, steps.some_draw, steps.some_volume_patches}

# What a step may ask for that the manual rules out. Any other error is a failure.
REFUSALS = {
    steps.some_selection: "cannot stack|lies in image files",
    steps.some_concatenation: "cannot concatenate|cannot be concatenated|cannot make one field",
    steps.some_slice: "sparse rows|image files cannot be sliced",
    steps.some_windows: "larger than its data|windows of windows|cannot stack|add the field"
    "|never crosses a group|lies in image files",
    steps.some_patches: "larger than its data|cannot be aligned|is sparse|was concatenated"
    "|lies in image files|inside a record",
    steps.some_concat: "its shape must be fixed|has categories in .* but only numbers",
}
REFUSALS[steps.some_volume_patches] = REFUSALS[steps.some_patches]

_brief = reprlib.Repr()
_brief.maxdict = _brief.maxlist = 12
_brief.maxother = 80


class Composition:
    """Consecutive seeds start from each format in turn, and then at each place in turn."""

    def __init__(self, data, seed):
        self.data, self.rng = data, (rng := np.random.default_rng(seed))
        self.reached, self._calls = collections.Counter(), []
        name, place = list(FORMATS)[seed % len(FORMATS)], seed + seed // len(FORMATS)
        self._volumes = FORMATS[name].takes_volumes and rng.random() < 0.3
        self._start(self._some_opening(name, PLACES[place % len(PLACES)]))
        if self._volumes:
            some = rng.choice(ON_SAMPLES + ON_FIELDS, rng.integers(4))
            chosen = list(rng.permutation([*some, *[steps.some_volume_patches] * rng.integers(3)]))
        else:
            chosen = list(rng.choice(ON_SAMPLES + ON_FIELDS + ON_ROWS, rng.integers(6)))
        if rng.random() < 0.25:
            chosen += [steps.some_draw, rng.choice([*ON_FIELDS, steps.some_patches])]
        for step in chosen:
            self._take(step)

    def fresh(self):
        """Another source, and its model."""
        opening = self._some_opening()
        return self._open(opening), self.data.model(opening)

    def twin(self):
        """The same samples, from other places."""
        moved = (self._placed(x, self.rng.choice(PLACES)) for x in self._openings)
        source = self._combine([*map(self._open, moved)])
        for call in self._calls:
            source = call(source)
        return source

    def _start(self, first):
        """From one source, a join or a concat."""
        other, way = self._some_opening(), self.rng.random()
        theirs = FORMATS[other.format]
        common = tuple(x for x in first.names if x in theirs.fields and x not in ("cell", "kind"))
        if self._volumes and theirs.boxes_volumes != FORMATS[first.format].boxes_volumes:
            common = ()
        further = tuple(x for x in other.names if x not in first.names)
        self._openings, self._combine = [first], lambda sources: sources[0]
        self.model = self.data.model(first)
        if way < 0.3 and set(further) - {"kind"}:
            self._openings, self._combine = [first, replace(other, names=further)], stoker.join
            self.model = self.model.join(self.data.model(self._openings[1]), in_step=True)
        elif way > 0.7 and common:
            other = replace(other, names=common, first_file=2 * theirs.opens_in_part)
            self._openings, self._combine = [replace(first, names=common), other], stoker.concat
            models = [*map(self.data.model, self._openings)]
            self.model = models[0].concat(models[1], len(models[0].samples))
        self.source = self._combine([*map(self._open, self._openings)])
        if len(self._openings) > 1:
            caps.note(f"{self._combine.__name__} of those")
            self.reached[f"{self._combine.__name__} of formats"] += 1

    def _some_opening(self, name=None, place=None):
        rng = self.rng
        able = [x for x, form in FORMATS.items() if form.takes_volumes or not self._volumes]
        name = name or str(rng.choice(able))
        fields = NUMBERS if self._volumes else FORMATS[name].fields
        names = rng.permutation(fields)[: rng.integers(2, len(fields) + 1)].tolist()
        opening = Opening(name, None, None, tuple(names), self._volumes)
        return self._placed(opening, place or rng.choice(PLACES))

    def _placed(self, opening, place):
        if not (places := FORMATS[opening.format].places):
            return opening
        cache = self.rng.choice([None, None, "1GB", "2MB"])
        return replace(opening, place=str(place) if place in places else places[-1], cache=cache)

    def _open(self, opening):
        caps.note(opening)
        form, place, cache = opening.format, opening.place, opening.cache
        self.reached.update([form, f"{form}, {place}", f"{place}, {'' if cache else 'not '}cached"])
        self.reached["volumes"] += opening.volumes
        return self.data.open(opening)

    def _take(self, step):
        call, model = step(self.rng, self.model, self) or (None, None)
        if not (model and 0 < len(model.samples) <= 5 * ROWS * self.data.size):
            return
        caps.note(f"{step.__name__}: {_brief.repr(inspect.getclosurevars(call).nonlocals)}")
        try:
            self.source, self.model = call(self.source), model
        except stoker.StokerError as error:
            if not re.search(REFUSALS.get(step, "$^"), str(error)):
                raise
            caps.note(f"  refused: {error}")
            self.reached["refused"] += 1
        else:
            self._calls.append(call)
            self.reached[step.__name__] += 1
