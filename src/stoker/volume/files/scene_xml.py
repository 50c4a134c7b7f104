"""boxm2's scene.xml."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar
from xml.etree import ElementTree

from stoker.errors import ConfigError, DataError
from stoker.volume.model import appearances
from stoker.volume.model.appearances import Appearance
from stoker.volume.model.blocks import MAX_BLOCKS, MAX_CELLS, MAX_LEVELS, Block, initial_cell_count

Number = TypeVar("Number", int, float)

# Stoker's own version of a scene, beside boxm2's of its blocks. Version 1 has no such element,
# and holds only what boxm2 has. Version 2 adds colours of 16 bits.
_FORMAT_TAG, _FORMAT_VERSION = "stoker_format", 2

_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_ZEROED = "origin_lon origin_lat origin_elev lon_scale lat_scale local_origin_x local_origin_y"
_NO_PLACE_ON_EARTH = {
    "lvcs": {
        "cs_name": "wgs84",
        "local_XYZ_unit": "meters",
        "geo_angle_unit": "degrees",
        **dict.fromkeys([*_ZEROED.split(), "theta"], "0"),
    },
    "local_origin": dict.fromkeys("xyz", "0"),
}


@dataclass
class SceneDescription:
    """The contents of scene.xml that describe the scene itself."""

    blocks: tuple[Block, ...]
    appearance: Appearance = appearances.GREY
    metadata: dict[str, str] = field(default_factory=dict)
    # Elements that tie the scene to the Earth. They are only carried along.
    georeference: dict[str, dict[str, str]] = field(default_factory=_NO_PLACE_ON_EARTH.copy)


def read(path: Path) -> tuple[SceneDescription, Path, int]:
    """The description, the folder of the block files, and their version."""
    try:
        root = ElementTree.parse(path).getroot()
    except (OSError, ValueError, LookupError, ElementTree.ParseError) as cause:
        raise DataError(f"cannot read the scene {path}: {cause}") from cause
    try:
        return _describe(root), _data_folder(root, path), _version(root)
    except ValueError as cause:
        raise DataError(f"{path}: {cause}") from cause


def serialise(description: SceneDescription, data_folder: str) -> bytes:
    """The XML of a version 2 scene whose files are in a folder beside it."""
    root = ElementTree.Element("scene")
    for tag, attributes in description.georeference.items():
        ElementTree.SubElement(root, tag, attributes)
    ElementTree.SubElement(root, "scene_paths", path=f"{data_folder}/", is_model_local="true")
    ElementTree.SubElement(root, "version", number="2")
    if description.appearance is appearances.COLOUR:
        ElementTree.SubElement(root, _FORMAT_TAG, number=str(_FORMAT_VERSION))
    for name in (description.appearance.name, description.appearance.counts_name):
        ElementTree.SubElement(root, "appearance", apm=name)
    for block in description.blocks:
        ElementTree.SubElement(root, "block", _block_attributes(block))
    for name, value in description.metadata.items():
        # ElementTree would write such characters, and then refuse to read the scene.
        if _NOT_XML.search(f"{name}{value}"):
            raise ConfigError(f"the metadata {name!r} has a character that XML cannot hold")
        ElementTree.SubElement(root, "metadata", name=str(name), value=str(value))
    ElementTree.indent(root)
    text: bytes = ElementTree.tostring(root, encoding="utf-8")
    return text + b"\n"


def _describe(root: ElementTree.Element) -> SceneDescription:
    for element in root.findall(_FORMAT_TAG):
        if (number := _number(element, "number", int)) > _FORMAT_VERSION:
            raise ValueError(f"its format is version {number}, which needs a newer Stoker")
    elements = root.findall("block")
    if root.tag != "scene" or not 1 <= len(elements) <= MAX_BLOCKS:
        raise ValueError(f"it is not a <scene> with 1 to {MAX_BLOCKS} <block> elements")
    blocks = tuple(map(_block, elements))
    if len({block.id for block in blocks}) < len(blocks):
        raise ValueError("two blocks have the same id")
    description = SceneDescription(blocks, _appearance(root))
    for element in root:
        if element.tag in description.georeference:
            description.georeference[element.tag] = element.attrib
        elif element.tag == "metadata":
            description.metadata[element.get("name", "")] = element.get("value", "")
    return description


def _appearance(root: ElementTree.Element) -> Appearance:
    names = {element.get("apm", "") for element in root.findall("appearance")}
    for appearance in appearances.ALL:
        if appearance.name in names:
            return appearance
    if others := names - {appearances.GREY.counts_name}:
        raise ValueError(
            f"the appearance {', '.join(sorted(others))} is not supported; "
            f"only {', '.join(appearance.name for appearance in appearances.ALL)} are"
        )
    return appearances.GREY_BYTES


def _data_folder(root: ElementTree.Element, path: Path) -> Path:
    element = root.find("scene_paths")
    attributes = {} if element is None else element.attrib
    folder = attributes.get("path", "")
    if not folder or attributes.get("is_model_local", "").lower() == "true":
        return (path.parent / folder).absolute()
    return Path(folder).absolute()


def _version(root: ElementTree.Element) -> int:
    element = root.find("version")
    version = 1 if element is None else _number(element, "number", int)
    if version not in (1, 2):
        raise ValueError(f"version {version} is not supported; only 1 and 2 are")
    return version


def _block(element: ElementTree.Element) -> Block:
    def triple(
        name: str, axes: str, kind: Callable[[str], Number]
    ) -> tuple[Number, Number, Number]:
        first, second, third = (_number(element, f"{name}_{axis}", kind) for axis in axes)
        return first, second, third

    sides = triple("dim", "xyz", float)
    block = Block(
        id=triple("id", "ijk", int),
        origin=triple("origin", "xyz", float),
        side=sides[0],
        shape=triple("num", "xyz", int),
        initial_levels=_number(element, "init_level", int, "1"),
        levels=_number(element, "max_level", int, "4"),
        initial_opacity=_number(element, "p_init", float, "0.001"),
    )
    if block.side <= 0 or not math.isclose(min(sides), max(sides), rel_tol=1e-6):
        raise ValueError(f"block {block.id} needs one positive dim on all axes, not {sides}")
    if not 1 <= block.initial_levels <= block.levels <= MAX_LEVELS:
        raise ValueError(f"block {block.id} needs 1 <= init_level <= max_level <= {MAX_LEVELS}")
    if min(block.shape) < 1 or initial_cell_count(block) > MAX_CELLS:
        raise ValueError(f"block {block.id} needs 1 to {MAX_CELLS} cells, not num {block.shape}")
    if not 0 <= block.initial_opacity < 1:
        raise ValueError(f"block {block.id} needs 0 <= p_init < 1, not {block.initial_opacity}")
    return block


def _number(
    element: ElementTree.Element,
    name: str,
    kind: Callable[[str], Number],
    default: str | None = None,
) -> Number:
    text = element.get(name, default)
    if text is None:
        raise ValueError(f"a <{element.tag}> lacks {name}")
    try:
        if math.isfinite(number := kind(text)):
            return number
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"a <{element.tag}> has {name}={text!r}, which is not a usable number")


def _block_attributes(block: Block) -> dict[str, str]:
    attributes = {
        **dict(zip(("id_i", "id_j", "id_k"), block.id, strict=True)),
        **dict(zip(("origin_x", "origin_y", "origin_z"), block.origin, strict=True)),
        **dict.fromkeys(("dim_x", "dim_y", "dim_z"), block.side),
        **dict(zip(("num_x", "num_y", "num_z"), block.shape, strict=True)),
        "init_level": block.initial_levels,
        "max_level": block.levels,
        "max_mb": 1000,
        "p_init": block.initial_opacity,
        "random": 0,
    }
    return {name: str(value) for name, value in attributes.items()}
