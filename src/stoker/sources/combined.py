"""Sources that are made of several others."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from stoker.errors import ConfigError, DataError
from stoker.sources.model.view import View
from stoker.sources.ops.concatenation import concatenated
from stoker.sources.ops.joins import joined
from stoker.sources.source import Source, StoredSource, assigned_categories, view_of


def join(sources: Iterable[Source]) -> Source:
    """The fields of sources of one length side by side, however each is cut into files.

    Sample `i` has sample `i` of each. Time coordinates that differ give a warning.

    Args:
        sources: Sources with as many samples, and no field's name in common.
    """
    listed = _listed(sources, "join")
    whole = joined([*map(view_of, listed)])
    source = StoredSource(whole, next((x.classes for x in listed if x.classes is not None), None))
    for each in listed:
        source.categories |= assigned_categories(each)
    return source


def concat(sources: Iterable[Source]) -> Source:
    """One source after the other, of any formats.

    Categorical fields get codes in the union of all their categories. Units are not converted.

    Args:
        sources: Sources whose fields agree in name, type and fixed shape, and whose `classes`
            agree.
    """
    listed = _listed(sources, "concat")
    views = _with_classes_as_categories([*map(view_of, listed)], listed)
    whole = concatenated(views)
    has_labels = any(x.dtype.kind in "iu" and not x.shape for x in whole.fields.values())
    classes = _common_classes(whole, views, listed) if has_labels else None
    source, assigned = StoredSource(whole, classes), [*map(assigned_categories, listed)]
    for name in dict.fromkeys(name for each in assigned for name in each):
        tables = [x.get(name, y.categories.get(name)) for x, y in zip(assigned, views, strict=True)]
        source.categories[name] = _agreed(views, tables, f"categories of {name!r}")
    return source


def _listed(sources: Iterable[Source], function: str) -> list[Source]:
    is_list = isinstance(sources, Iterable) and not isinstance(sources, str | Mapping | Source)
    if not (listed := list(sources) if is_list else []):
        raise ConfigError(f"{function} needs a list of sources, as in stoker.{function}([a, b])")
    return listed


def _with_classes_as_categories(views: list[View], sources: Sequence[Source]) -> list[View]:
    """Where one source's labels are categories, the `classes` of the others name theirs."""

    def named(view: View, classes: Sequence[str] | None) -> View:
        if not classes or "label" not in view.layouts or "label" in view.categories:
            return view
        layout = view.layouts["label"]
        members = tuple(replace(x, categories=tuple(classes)) for x in layout.members)
        return replace(view, layouts={**view.layouts, "label": replace(layout, members=members)})

    if not any("label" in view.categories for view in views):
        return views
    return [named(view, source.classes) for view, source in zip(views, sources, strict=True)]


def _common_classes(whole: View, views: Sequence[View], sources: Sequence[Source]) -> Any:
    """Classes that are a field's categories are renumbered with those."""
    classes = _agreed(views, [x.classes for x in sources], "classes")
    for name, union in whole.categories.items() if classes is not None else ():
        if any([*map(str, x.categories.get(name, ()))] == list(classes) for x in views):
            return list(map(str, union))
    return classes


def _agreed(views: Sequence[View], names: Sequence[Any], what: str) -> Any:
    """The names of some codes, if all the sources that have any have the same."""
    given = [(view, x) for view, x in zip(views, names, strict=True) if x is not None]
    for view, own in given:
        if list(own) != list(given[0][1]):
            raise DataError(
                f"the {what} of {given[0][0].table.labels[0]} and {view.table.labels[0]} differ, "
                "so one code would stand for two of them"
            )
    return given[0][1] if given else None
