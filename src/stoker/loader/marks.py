"""How the loader tells of samples: their ids, their damage, and the rows that they lack."""

import math

import numpy as np

from stoker.errors import StokerError
from stoker.fields import Array
from stoker.sources.model.positions import Positions
from stoker.sources.model.view import View
from stoker.sources.reading.assembly import row_uses

ID, VALID = "_id", "_valid"


def name_fault(view: View, sample: int, name: str | None, fault: StokerError) -> StokerError:
    """A stage's `fault`, with the sample and the field, if any, that it is about."""
    field = "" if name is None else f", field {name!r}"
    named = type(fault)(f"{view.name(sample, name)}{field}: {fault}")
    named.__cause__ = fault.__cause__
    return named


def blank(values: Array, index: int | Array) -> None:
    values[index] = None if values.dtype.hasobject else np.zeros((), values.dtype)


def blank_rows(view: View, name: str, ids: Array) -> Array | None:
    """The `Work.blank` of a field."""
    layout = view.layouts.get(name)
    if not (layout and layout.pads_with_zero):
        return None
    found = np.ones((len(ids), math.prod(layout.outer_shape)), bool)
    for uses in row_uses(layout, Positions.of(view.samples, ids)):
        found[uses.samples, uses.elements] &= uses.is_blank
    return found.ravel()
