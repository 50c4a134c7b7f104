"""What a variable's attributes say of its meaning, where files can be compared but not mended."""

from typing import Any

import numpy as np

from stoker.sources.formats.conventions.codes import bit_names
from stoker.sources.formats.conventions.nodes import Variable


def describe(variable: Variable, has_code_table: bool) -> dict[str, Any]:
    """Each description by name. One that the file does not give is empty."""
    attributes, coordinates = variable.attributes, filter(None, variable.axis_coordinates())
    directions = (x.attributes.text("positive").lower() for x in coordinates)
    is_renumbered = has_code_table or "flag_masks" in attributes
    return {
        "standard_name": attributes.text("standard_name"),
        "positive": attributes.text("positive").lower(),
        "an axis that is positive": " and ".join(filter(None, directions)),
        "flag_masks": bit_names(attributes),
        "flag_meanings": "" if is_renumbered else attributes.text("flag_meanings"),
        "grid_mapping": _projection(variable),
        **{name: attributes.texts(name) for name in ("categories", "classes", "class_names")},
    }


def _projection(variable: Variable) -> dict[str, Any]:
    """The name and numbers of CF's map projection. Its other text varies with the writer."""
    name = variable.attributes.text("grid_mapping")
    if not name or (mapping := variable.parent.get(name)) is None:
        return {}
    found = mapping.attributes
    numbers = {x: found.numbers(x) for x in found.names() if not x.startswith("_")}
    rounded = {x: y.astype(np.float32).tolist() for x, y in numbers.items() if y.size}
    return {"name": found.text("grid_mapping_name"), **rounded}
