"""A name in the source has one meaning, and each class says what it is."""

import ast
import collections
from pathlib import Path

import stoker

PACKAGE = Path(stoker.__file__).parent
PRODUCTS = ("streams", "textures", "volume")
CLASSES = [
    (path.relative_to(PACKAGE), node)
    for path in PACKAGE.rglob("*.py")
    for node in ast.walk(ast.parse(path.read_text()))
    if isinstance(node, ast.ClassDef)
]


def test_no_two_classes_on_the_loaders_path_share_a_name():
    ours = (node.name.lstrip("_") for path, node in CLASSES if path.parts[0] not in PRODUCTS)
    assert [name for name, count in collections.Counter(ours).items() if count > 1] == []


def test_every_class_has_a_docstring():
    assert [f"{path}: {x.name}" for path, x in CLASSES if not ast.get_docstring(x)] == []
