"""The limits that a container or a job scheduler sets through Linux's control groups.

Both versions of control groups are read. A group's parents limit it too, so the tightest counts.
"""

import functools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

# The folder that holds `proc` and `sys`.
ROOT = Path("/")
# Version 1 writes "no limit" as a number just under 2**63.
_UNLIMITED = 2**62


def cpu_quota() -> int | None:
    """The cores' worth of time that this process may use, rounded up, or None without a quota."""
    return _cpu_quota(ROOT)


def memory_limit() -> int | None:
    """The bytes that this process and the others of its group may use, or None without a limit."""
    return _memory_limit(ROOT)


def usable_memory() -> int:
    """The machine's memory, or the limit if that is less. The page cache counts towards both."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(installed, memory_limit() or installed)


@functools.cache
def _cpu_quota(root: Path) -> int | None:
    quotas = []
    for group in _groups(root, "cpu"):
        version_1 = _read(group / "cpu.cfs_quota_us") + " " + _read(group / "cpu.cfs_period_us")
        figures = [_limit(word) for word in (_read(group / "cpu.max") or version_1).split()]
        match figures:
            case [int(quota), int(period)]:
                quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)


@functools.cache
def _memory_limit(root: Path) -> int | None:
    figures = []
    for group in _groups(root, "memory"):
        figures += [_read(group / "memory.max"), _read(group / "memory.limit_in_bytes")]
        # Version 1 also tells the limit of parents that a container cannot see.
        figures += re.findall(r"hierarchical_memory_limit (\d+)", _read(group / "memory.stat"))
    return min(filter(None, map(_limit, figures)), default=None)


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """The folder of this process's group, and those of its parents."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        own = PurePosixPath(path)
        # Version 2 has one tree, and lists no controllers.
        for top, folder in _mounts(root, controller if controllers else None):
            if own.is_relative_to(top) and ".." not in own.parts:
                inside = own.relative_to(top)
                yield from (folder / x for x in (inside, *inside.parents))


def _mounts(root: Path, controller: str | None) -> Iterator[tuple[str, Path]]:
    """For each mount of a tree of groups: the group at its top, and that group's folder."""
    for line in _read(root / "proc/self/mountinfo").splitlines():
        places, _, system = line.partition(" - ")
        kind, *details = system.split(" ")
        if controller:
            is_wanted = kind == "cgroup" and controller in details[-1].split(",")
        else:
            is_wanted = kind == "cgroup2"
        if is_wanted:
            top, folder = map(_unescaped, places.split(" ")[3:5])
            yield top, root / folder.lstrip("/")


def _unescaped(path: str) -> str:
    """The list of mounts writes a space or a backslash as a backslash and three octal digits."""
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), path)


def _limit(text: str) -> int | None:
    """None for "max", -1 and the other ways to say that there is none."""
    return int(text) if text.isdecimal() and 0 < int(text) < _UNLIMITED else None


def _read(path: Path) -> str:
    """The text is empty where a system or a version lacks the file."""
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
