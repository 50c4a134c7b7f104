"""The arguments that say what to read of a file, checked before any file is opened."""

import numbers
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple, TypeAlias

from stoker.errors import ConfigError

Fields: TypeAlias = str | Sequence[str] | Mapping[str, str] | None
SampleAxis: TypeAlias = int | Sequence[int | None] | Mapping[str, int | None] | None
Groups: TypeAlias = str | Iterable[str | bytes] | None
PathsByName: TypeAlias = Mapping[str, str] | None


class SourceArguments(NamedTuple):
    """What is asked of each file or group. The dicts map names in the batch to paths."""

    fields: dict[str, str] | None
    sample_axis: SampleAxis
    group_axis: int | None
    offsets: dict[str, str]
    constants: dict[str, str]

    @classmethod
    def of(
        cls,
        noun: str,
        fields: Fields,
        sample_axis: SampleAxis,
        group_axis: int | None,
        offsets: PathsByName,
        constants: Fields,
    ) -> "SourceArguments":
        if isinstance(group_axis, bool) or not isinstance(group_axis, numbers.Integral | None):
            raise ConfigError(f"group_axis must be an int or None, not {group_axis!r}")
        if not isinstance(offsets, Mapping | None):
            raise ConfigError(
                f'offsets must be a dict such as {{"hits": "hit_offsets"}}, not {offsets!r}'
            )
        if offsets and group_axis is not None:
            raise ConfigError("offsets= and group_axis= cannot be combined; see .grouped()")
        return cls(
            None if fields is None else parse_paths(fields, "fields", noun),
            sample_axis,
            None if group_axis is None else int(group_axis),
            parse_paths(offsets, "offsets", noun, may_be_empty=True),
            parse_paths(constants, "constants", noun, may_be_empty=True),
        )

    @property
    def helpers(self) -> list[str]:
        """The paths that offsets and constants are read from."""
        holders = (split_attribute(path)[0] for path in self.constants.values())
        return [*self.offsets.values(), *filter(None, holders)]

    def described(self) -> str:
        """Text that differs for any other arguments."""
        axes: object = self.sample_axis
        if isinstance(axes, Mapping | Sequence):  # Its own text might be shortened, or say nothing.
            axes = dict(axes) if isinstance(axes, Mapping) else list(axes)
        return repr((self._replace(sample_axis=None), axes))

    def with_default_fields(self, names: Iterable[str]) -> dict[str, str]:
        """The fields, given the variables that would be read if nothing were named."""
        if self.fields is not None:
            return self.fields
        taken = {path.lstrip("/") for path in (*self.offsets.values(), *self.constants.values())}
        found = {name: name for name in names if name not in taken}
        return found | {name: name for name in self.offsets}


def split_attribute(path: str) -> tuple[str, str | None]:
    """What holds a constant such as "fields/u@nu", and the attribute if it names one."""
    holder, at, name = path.rpartition("@")
    return (holder, name) if at else (path, None)


def parse_groups(groups: Groups) -> str | list[str] | None:
    """A pattern, or the paths of groups."""
    if groups is None or isinstance(groups, str):
        return groups
    try:
        # The order of a set differs from process to process.
        given = [] if isinstance(groups, Set) else list(groups)
    except TypeError:
        given = []
    names = [x.decode(errors="surrogateescape") if isinstance(x, bytes) else x for x in given]
    if not names or not all(isinstance(x, str) and x for x in names):
        raise ConfigError(
            f'groups must be a pattern such as "data/demo_*", or a list of names, not {groups!r}'
        )
    return list(map(str, names))


def parse_axes(sample_axis: SampleAxis, names: list[str]) -> dict[str, int | None]:
    axes: dict[str, Any]
    if isinstance(sample_axis, Mapping):
        axes = dict.fromkeys(names, 0) | dict(sample_axis)
    elif isinstance(sample_axis, Sequence) and len(sample_axis) == len(names):
        axes = dict(zip(names, sample_axis, strict=True))
    else:
        axes = dict.fromkeys(names, sample_axis)
    if len(axes) > len(names) or not all(
        isinstance(x, numbers.Integral | None) for x in axes.values()
    ):
        raise ConfigError(
            f"sample_axis must be an int or None, or one for each of {names}, not {sample_axis!r}"
        )
    return {name: None if axis is None else int(axis) for name, axis in axes.items()}


def parse_paths(
    given: Fields, argument: str, noun: str, may_be_empty: bool = False
) -> dict[str, str]:
    try:
        names = [given] if isinstance(given, str) else list(given or ())
        paths = dict(given) if isinstance(given, Mapping) else {name: name for name in names}
    except TypeError:
        paths = {"": ""}
    if not (paths or may_be_empty) or not all(
        isinstance(x, str) and x for pair in paths.items() for x in pair
    ):
        raise ConfigError(f"{argument} must be {noun} names, or map names to them, not {given!r}")
    return paths
