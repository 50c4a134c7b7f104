"""Programs are written against these names. To pin new ones, run this file as a module."""

import dataclasses
import importlib
import inspect
import re
from pathlib import Path

import typer.main

from stoker.cli import app

PINNED = Path(__file__).with_name("public_surface.txt")
MODULES = ["stoker", "stoker.transforms", "stoker.streams", "stoker.textures", "stoker.volume"]


def signature_of(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [x.replace(annotation=x.empty) for x in parameters if x.name != "self"]
    return str(inspect.Signature(bare))


def describe(path, value):
    if inspect.isfunction(value):
        yield path + signature_of(value)
    elif not inspect.isclass(value) or issubclass(value, Exception):
        yield path
    else:
        yield path + (signature_of(value) if inspect.isfunction(value.__init__) else "")
        fields = (
            [x.name for x in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        )
        for name in sorted({*vars(value), *fields}):
            member = getattr(value, name, None)
            if not name.startswith("_"):
                yield f"{path}.{name}" + (signature_of(member) if inspect.isroutine(member) else "")


def commands(path, command):
    yield " ".join([path, *(x for parameter in command.params for x in parameter.opts)])
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(f"{path} {name}", child)


def surface():
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    yield from commands("stoker", typer.main.get_command(app))


def test_the_surface_is_the_pinned_one():
    assert list(surface()) == PINNED.read_text().splitlines()


def test_the_manual_names_all_of_it():
    manual = " ".join(page.read_text() for page in PINNED.parents[1].glob("docs/*.md"))
    words = set(re.findall(r"\w+", manual))
    paths = (line.partition("(")[0] for line in surface() if line.startswith("stoker."))
    assert [path for path in paths if path.rpartition(".")[2] not in words] == []


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
