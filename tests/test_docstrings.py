"""`help()` explains each public name, with all its arguments and fields and no others."""

import dataclasses
import functools
import importlib
import inspect

import griffe
import pytest

from stoker.loader.report.stats import Stats
from tests.test_public_surface import HANDED_OUT, MODULES, attributes_of

PUBLIC = {"stoker.Loader.stats()": Stats} | {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in map(importlib.import_module, MODULES)
    for name in module.__all__
}


def named_in(text, kind):
    """The names under "Args:" (`kind` is "parameters") or under "Attributes:"."""
    sections = griffe.Docstring(text or "").parse("google", warnings=False)
    return {x.name.lstrip("*") for part in sections if part.kind == kind for x in part.value}


def arguments_of(function):
    return set(inspect.signature(function).parameters) - {"self"}


def faults_of_text(path, text, arguments=frozenset(), explained=frozenset()):
    if not text:
        yield f"{path} has no docstring"
        return
    named = named_in(text, "parameters")
    if missing := arguments - named - explained:
        yield f"{path} leaves out the arguments {sorted(missing)}"
    if unknown := named - arguments:
        yield f"{path} does not take {sorted(unknown)}"


def faults_of_class(path, kind):
    bases = [x for x in kind.__mro__ if x.__module__.startswith(("stoker.", __name__))]
    own_fields = named_in(kind.__doc__, "attributes")
    is_tuple = issubclass(kind, tuple)
    constructed = (inspect.isfunction(kind.__init__) or is_tuple) and path not in HANDED_OUT
    arguments = arguments_of(kind) if constructed else set()
    # A record's arguments are its fields, so one section can explain both.
    is_record = dataclasses.is_dataclass(kind) or is_tuple
    yield from faults_of_text(path, kind.__doc__, arguments, own_fields if is_record else set())

    members = {name for base in bases for name in [*vars(base), *attributes_of(base)]}
    if unknown := own_fields - members:
        yield f"{path} has no attributes {sorted(unknown)}"
    fields = arguments.union(*(named_in(base.__doc__, "attributes") for base in bases))
    for name in sorted(x for x in members if not x.startswith("_") or x == "__call__"):
        member = getattr(kind, name, None)
        if isinstance(member, property | functools.cached_property):
            if name not in fields:
                yield from faults_of_text(f"{path}.{name}", inherited_text(bases, name))
        elif callable(member):
            yield from faults_of_text(
                f"{path}.{name}", inherited_text(bases, name), arguments_of(member)
            )
        elif name not in fields:
            yield f"{path} leaves out the attribute {name!r}"


def inherited_text(bases, name):
    """As in `help()`, a member with no docstring has that of the one that it overrides."""
    members = (getattr(base, name, None) for base in bases)
    texts = (x.__doc__ for x in members if callable(x) or hasattr(x, "__get__"))
    return next(filter(None, texts), None)


def faults_of(path, value):
    if inspect.isclass(value):
        return list(faults_of_class(path, value))
    arguments = arguments_of(value) if callable(value) else set()
    return list(faults_of_text(path, value.__doc__, arguments))


@pytest.mark.parametrize("path", PUBLIC)
def test_a_public_name_is_explained(path):
    if faults := faults_of(path, PUBLIC[path]):
        pytest.fail("\n".join(faults), pytrace=False)


class Careless:
    """A summary.

    Args:
        size: Exists.
        shape: Does not.

    Attributes:
        area: Does not exist either.
    """

    def __init__(self, size, *, fill=0):
        self.count = 0

    @property
    def empty(self): ...

    def grow(self, by):
        """A summary."""


def test_each_kind_of_fault_is_found():
    assert faults_of("C", Careless) == [
        "C leaves out the arguments ['fill']",
        "C does not take ['shape']",
        "C has no attributes ['area']",
        "C leaves out the attribute 'count'",
        "C.empty has no docstring",
        "C.grow leaves out the arguments ['by']",
    ]
