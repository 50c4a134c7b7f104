"""Part of each sample."""

from collections.abc import Mapping
from typing import Any

from stoker.sources.model.view import View


def sliced(view: View, fields: Mapping[str, Any]) -> View:
    raise NotImplementedError
