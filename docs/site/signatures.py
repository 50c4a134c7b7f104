"""Keeps private names out of the signatures that mkdocstrings shows."""

import inspect
import pkgutil
from typing import Any

import griffe

from docs.site.reference import PATHS

# With their bases, whose constructors they may inherit.
SHOWN = {f"{x.__module__}.{x.__name__}" for y in PATHS for x in getattr(y, "__mro__", [y])}


class PublicSignatures(griffe.Extension):
    """Defaults become the values that `help()` shows, and types that say nothing are left out."""

    def on_function(self, *, func: griffe.Function, **_: Any) -> None:
        if {func.path, func.parent.path} & SHOWN:
            real = inspect.signature(pkgutil.resolve_name(func.path)).parameters
            for parameter in func.parameters:
                if isinstance(parameter.default, griffe.ExprName | griffe.ExprCall):
                    parameter.default = repr(real[parameter.name].default)
                parameter.annotation = _if_public(parameter.annotation)
            func.returns = _if_public(func.returns)

    def on_attribute(self, *, attr: griffe.Attribute, **_: Any) -> None:
        if attr.parent.path in SHOWN:
            attr.annotation = _if_public(attr.annotation)


def _if_public(annotation: Any) -> Any:
    parts = annotation.iterate() if isinstance(annotation, griffe.Expr) else ()
    paths = (x.canonical_path for x in parts if isinstance(x, griffe.ExprName))
    ours = (pkgutil.resolve_name(x) for x in paths if x.startswith("stoker."))
    is_public = all(isinstance(x, type) and x in PATHS for x in ours)
    return annotation if is_public and str(annotation) != "Any" else None
