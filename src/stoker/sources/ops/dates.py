"""Times as dates."""

from stoker.fields import Array
from stoker.sources.model.view import View


def as_dates(view: View, name: str) -> Array:
    raise NotImplementedError
