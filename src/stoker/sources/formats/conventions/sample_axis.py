"""Puts a variable's sample axis first."""

from stoker.errors import ConfigError, DataError


def checked_axis(shape: tuple[int, ...], sample_axis: int | None, what: str) -> int | None:
    """The sample axis counted from the front, if the shape has it."""
    if sample_axis is None:
        return None
    if not shape:
        raise DataError(f"{what} is a single value, with no rows to give; see sample_axis=None")
    if not -len(shape) <= sample_axis < len(shape):
        raise ConfigError(f"{what} has shape {shape}, so no sample_axis {sample_axis}")
    return sample_axis % len(shape)


def sample_first(values: tuple[int, ...], axis: int | None, for_new_axis: int) -> tuple[int, ...]:
    """One value for each axis, reordered. Without a sample axis, a new one comes first."""
    if axis is None:
        return (for_new_axis, *values)
    return (values[axis], *values[:axis], *values[axis + 1 :])


def stored_axes(
    shape: tuple[int, ...], sample_axis: int | None, group_axis: int, what: str
) -> tuple[int | None, int]:
    """Both axes as they are stored, given a sample axis that counts in what the groups leave."""
    if not -len(shape) <= group_axis < len(shape):
        raise ConfigError(
            f"{what} has shape {shape}, so no group_axis {group_axis}; what is the same for all "
            "groups goes in constants="
        )
    group_axis %= len(shape)
    rest = shape[:group_axis] + shape[group_axis + 1 :]
    axis = checked_axis(rest, sample_axis, f"each group of {what}") if rest else None
    return None if axis is None else axis + (axis >= group_axis), group_axis
