"""Programs are written against these names. To pin new ones, run this file as a module."""

import ast
import importlib
import inspect
from pathlib import Path

import typer.main

import stoker
from stoker.cli import app
from stoker.loader.report.stats import Stats

PINNED = Path(__file__).with_name("public_surface.txt")
MODULES = ["stoker", "stoker.transforms", "stoker.streams", "stoker.textures", "stoker.volume"]
# Users get these from other calls, so their constructors are private.
HANDED_OUT = {
    "stoker.Loader.stats()",
    "stoker.streams.Feed",
    "stoker.textures.Layout",
    "stoker.textures.Network",
    "stoker.textures.View",
    "stoker.volume.DeviceStats",
    "stoker.volume.Leaves",
    "stoker.volume.Rays",
    "stoker.volume.Scene",
}


def signature_of(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [x.replace(annotation=x.empty) for x in parameters if x.name != "self"]
    return str(inspect.Signature(bare))


def attributes_of(kind):
    """Those that the class annotates, or that its methods assign."""
    nodes = ast.walk(ast.parse(inspect.getsource(kind)))
    stored = [x for x in nodes if isinstance(x, ast.Attribute) and isinstance(x.ctx, ast.Store)]
    own = [x.attr for x in stored if ast.unparse(x.value) == "self"]
    return [*inspect.get_annotations(kind), *own]


def describe(path, value):
    if inspect.isfunction(value):
        yield path + signature_of(value)
    elif not inspect.isclass(value) or issubclass(value, Exception):
        yield path
    else:
        constructed = inspect.isfunction(value.__init__) and path not in HANDED_OUT
        yield path + (signature_of(value) if constructed else "")
        for name in sorted({*vars(value), *attributes_of(value)}):
            member = getattr(value, name, None)
            if not name.startswith("_"):
                yield f"{path}.{name}" + (signature_of(member) if callable(member) else "")


def commands(path, command):
    yield " ".join([path, *(x for parameter in command.params for x in parameter.opts)])
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(f"{path} {name}", child)


def surface():
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    yield from describe("stoker.__version__", stoker.__version__)
    yield from describe("stoker.Loader.stats()", Stats)
    yield from commands("stoker", typer.main.get_command(app))


def test_the_surface_is_the_pinned_one():
    assert list(surface()) == PINNED.read_text().splitlines()


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
