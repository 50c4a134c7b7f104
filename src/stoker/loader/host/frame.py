"""The program that fills a lot. Where it can be, it is queued once and run for lot after lot."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from stoker.codecs.images.allowance import Allowance
from stoker.errors import DataError, StokerError
from stoker.fields import VARIES, Array
from stoker.loader.recipe import Recipe, name_fault
from stoker.native.program import Program, Variable
from stoker.native.rows import Rows, overwrite
from stoker.sources.reading.reader import Reader, Request
from stoker.transforms.compiler.stage import Stage, Work
from stoker.transforms.images.decoding import decode_views

# For each field, where its samples lie before each stage. None is where the source has them.
Inputs = Mapping[str, list[Rows | None]]


class Frame:
    def __init__(self, recipe: Recipe, inputs: Inputs, repeats: bool, allowance: Allowance) -> None:
        self.program = Program(repeats)
        self._recipe, self._inputs, self._allowance = recipe, inputs, allowance
        self._stage_faults: dict[str, dict[int, StokerError]] = {}

    def queue(
        self,
        reader: Reader,
        request: Request,
        outputs: Mapping[str, Rows],
        unpadded: Mapping[str, Array],
        masks: bool,
    ) -> None:
        recipe, program, count = self._recipe, self.program, len(request.ids)
        self._ids, self._keys = request.ids, request.keys.copy()
        if program.repeats:
            self._bases = {name: Variable(rows.base) for name, rows in outputs.items()}
            outputs = {
                x: replace(outputs[x], base=at, memory=None) for x, at in self._bases.items()
            }
        stops = {name: [*inputs, outputs[name]] for name, inputs in self._inputs.items()}
        targets = {name: route[0] for name, route in stops.items() if route[0]}
        self._reading = reading = reader.read(program, request, targets)
        if recipe.runs_users_python:
            self._keep_damage_from_python(targets, masks)
        self._uncropped = {
            name: np.full((count, 2), sides)
            for sizes in recipe.shared_crops
            for name, sides in sizes.items()
            if VARIES in sides
        }
        steps: dict[str, list[tuple[Stage, Work]]] = {name: [] for name in recipe.stages}
        for name, stages in recipe.stages.items():
            source = stops[name][0] or reading.in_place[name]
            faults = self._stage_faults.setdefault(name, {})
            shared = (faults, unpadded.get(name), self._uncropped.get(name), self._allowance)
            for stage, target in zip(stages, stops[name][1:], strict=True):
                assert target
                work = Work(count, self._keys, source, target, request.stopping, *shared)
                steps[name].append((stage, work))
                source = target
        for views in recipe.decoded_together:
            decode_views(program, [(stage, steps[name].pop(0)[1]) for name, stage in views.items()])
        for stage, work in itertools.chain(*steps.values()):
            stage.add_to(program, work)
        reading.add_last_checks(program)

    def repeat(self, request: Request, outputs: Mapping[str, Rows]) -> None:
        """Aim the program at other samples, as many, and at other slots."""
        self.program.zero_meters()
        self._reading.repeat(request)
        overwrite(self._keys, request.keys)
        for name, base in self._bases.items():
            self.program.assign(base, outputs[name].base)

    def finish(self) -> dict[int, StokerError]:
        """Once the program has run: the errors of the damaged samples, by their place."""
        faults = dict(self._misaligned())
        for name, failed in self._stage_faults.items():
            for place, cause in failed.items():
                faults[place] = name_fault(self._recipe.view, self._ids[place], name, cause)
        faults.update(self._reading.faults())
        self._reading.let_go()
        return faults

    def _misaligned(self) -> Iterator[tuple[int, StokerError]]:
        """The samples whose fields share a crop, but differed in size before it."""
        for sizes in self._recipe.shared_crops:
            found = np.broadcast_arrays(*(self._uncropped.get(*entry) for entry in sizes.items()))
            for place in np.flatnonzero(np.ptp(found, axis=0).any(axis=1)).tolist():
                sides = {x: tuple(y[place].tolist()) for x, y in zip(sizes, found, strict=True)}
                cause = f"fields that share a crop must have one height and width, not {sides}"
                yield place, DataError(f"{self._recipe.view.name(self._ids[place])}: {cause}")

    def _keep_damage_from_python(self, targets: Mapping[str, Rows], masks: bool) -> None:
        """A user's function must not see, or fail on, memory that nothing was read into."""
        self.program.run()
        faults = self._reading.faults()
        if faults and not masks:
            raise faults[min(faults)]
        for name, rows in targets.items() if faults else ():
            values = rows.as_array(self._recipe.view.fields[name], len(self._ids))
            for place in faults:
                blank(values, place)


def blank(values: Array, place: int) -> None:
    values[place] = None if values.dtype.hasobject else np.zeros((), values.dtype)
