"""How the loader tells of samples: their ids and their damage."""

import numpy as np

from stoker.errors import StokerError
from stoker.fields import Array
from stoker.sources.model.view import View
from stoker.transforms.batch.stage import ID as ID
from stoker.transforms.batch.stage import VALID as VALID


def name_fault(view: View, sample: int, name: str | None, fault: StokerError) -> StokerError:
    """A stage's `fault`, with the sample and the field, if any, that it is about."""
    field = "" if name is None else f", field {name!r}"
    named = type(fault)(f"{view.name(sample, name)}{field}: {fault}")
    named.__cause__ = fault.__cause__
    return named


def blank(values: Array, index: int | Array) -> None:
    values[index] = None if values.dtype.hasobject else np.zeros((), values.dtype)
