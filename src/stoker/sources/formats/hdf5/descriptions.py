"""What a dataset's attributes say of its meaning, where files can be compared but not mended."""

from typing import Any

import numpy as np

from stoker.sources.formats.hdf5.access import follow
from stoker.sources.formats.hdf5.attributes import Attributes
from stoker.sources.formats.hdf5.codes import bit_names
from stoker.sources.formats.hdf5.dimensions import Dimensions


def describe(
    dataset: Any, attributes: Attributes, known: Dimensions, has_code_table: bool
) -> dict[str, Any]:
    """Each description by name. One that the file does not give is empty."""
    scales = (x for x in known.scales(dataset, attributes) if x is not None)
    directions = (Attributes(scale).text("positive").lower() for scale in scales)
    is_renumbered = has_code_table or "flag_masks" in attributes
    return {
        "standard_name": attributes.text("standard_name"),
        "positive": attributes.text("positive").lower(),
        "an axis that is positive": " and ".join(filter(None, directions)),
        "flag_masks": bit_names(attributes),
        "flag_meanings": "" if is_renumbered else attributes.text("flag_meanings"),
        "grid_mapping": _projection(dataset, attributes),
        **{name: attributes.texts(name) for name in ("categories", "classes", "class_names")},
    }


def _projection(dataset: Any, attributes: Attributes) -> dict[str, Any]:
    """The name and numbers of CF's map projection. Its other text varies with the writer."""
    name = attributes.text("grid_mapping")
    if not name or (mapping := follow(dataset.parent, name)) is None:
        return {}
    found = Attributes(mapping)
    numbers = {x: found.numbers(x) for x in mapping.attrs if not x.startswith("_")}
    rounded = {x: y.astype(np.float32).tolist() for x, y in numbers.items() if y.size}
    return {"name": found.text("grid_mapping_name"), **rounded}
