"""Recognises Hugging Face's images in files that another tool rewrote without their notes."""

from collections.abc import Collection, Sequence

from stoker.sources.formats.parquet.columns import first_rows
from stoker.sources.formats.parquet.file import ParquetFile
from stoker.sources.formats.parquet.leaves import IMAGE, SchemaLeaf
from stoker.sources.ops.encoded import starts_like_an_image


def mark_images(files: Sequence[ParquetFile], wanted: Collection[str] | None) -> None:
    """Those are structs of "bytes" and "path" whose first value is an image; sound has them too."""
    first = files[0]
    for leaf in [x for x in first.leaves if x.name.endswith(".bytes")]:
        name = leaf.name.removesuffix(".bytes")
        members = {x for x in first.by_name if x.startswith(f"{name}.")}
        is_wanted = wanted is None or name in wanted
        if is_wanted and members == {leaf.name, f"{name}.path"} and _holds_images(first, leaf):
            for file in files:
                file.leaves = [_marked(x, name) for x in file.leaves]
                vars(file).pop("by_name", None)


def _holds_images(file: ParquetFile, leaf: SchemaLeaf) -> bool:
    cells = first_rows(file, leaf) if leaf._replace(feature=IMAGE).is_image else None
    return bool(cells and any(map(starts_like_an_image, cells.values.drop_null()[:1].to_pylist())))


def _marked(leaf: SchemaLeaf, name: str) -> SchemaLeaf:
    if leaf.name == f"{name}.bytes":
        return leaf._replace(name=name, feature=IMAGE)
    return leaf._replace(is_default=False) if leaf.name == f"{name}.path" else leaf
