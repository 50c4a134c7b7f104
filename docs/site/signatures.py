"""Keeps private names out of the signatures that mkdocstrings shows."""

from typing import Any

import griffe

from docs.site.reference import PATHS

PUBLIC = {f"{x.__module__}.{x.__name__}" for x in PATHS}


class PublicSignatures(griffe.Extension):
    """A constant gives way to its value, and a type that would tell the reader nothing goes."""

    def on_function(self, *, func: griffe.Function, **_: Any) -> None:
        for parameter in func.parameters:
            if isinstance(constant := _ours(parameter.default, func), griffe.Attribute):
                parameter.default = constant.value
            parameter.annotation = _if_public(parameter.annotation, func)
        func.returns = _if_public(func.returns, func)

    def on_attribute(self, *, attr: griffe.Attribute, **_: Any) -> None:
        attr.annotation = _if_public(attr.annotation, attr)


def _if_public(annotation: Any, owner: griffe.Object) -> Any:
    parts = annotation.iterate() if isinstance(annotation, griffe.Expr) else ()
    is_private = any(x and x.path not in PUBLIC for x in (_ours(part, owner) for part in parts))
    return None if is_private or str(annotation) == "Any" else annotation


def _ours(name: Any, owner: griffe.Object) -> griffe.Object | None:
    """What the name stands for, if Stoker defines it."""
    if not (isinstance(name, griffe.ExprName) and name.canonical_path.startswith("stoker.")):
        return None
    try:
        found = owner.modules_collection[name.canonical_path]
    except KeyError:  # Griffe does not see names that a tuple assigns.
        return None
    return found.final_target if found.is_alias else found
