import mmap
import os

import pytest

from stoker.prefetch import limits
from stoker.prefetch.pool import usable_cores
from stoker.sources.reading.mapped import read_ahead_bytes
from tests.prefetch.fake_groups import VERSION_1, VERSION_2, enter, enter_container

NO_LIMIT = 9223372036854771712
ROOT_2 = VERSION_2.format(top="/")


def version_1(top):
    return [VERSION_1.format(top=top, name=name) for name in ("cpuset", "cpu,cpuacct", "memory")]


def groups_1(path):
    return [f"5:memory:{path}", "4:cpuset:/", f"3:cpu,cpuacct:{path}", "0::/"]


def cpu_1(folder, quota):
    prefix = f"cpu,cpuacct/{folder}cpu.cfs"
    return {f"{prefix}_quota_us": quota, f"{prefix}_period_us": 100_000}


TREES = {
    "no groups": ([], [], {}, (None, None)),
    "2, unlimited": (
        ["0::/"],
        [ROOT_2],
        {"cpu.max": "max 100000", "memory.max": "max"},
        (None, None),
    ),
    "2, half a core": (["0::/"], [ROOT_2], {"cpu.max": "50000 100000"}, (1, None)),
    "2, nested": (
        ["0::/job:7/step/task"],
        [ROOT_2],
        {
            "job:7/cpu.max": "125000 50000",
            "job:7/memory.max": 900,
            "job:7/step/cpu.max": "800000 100000",
            "job:7/step/memory.max": 700,
            "job:7/step/task/cpu.max": "max 100000",
            "job:7/step/task/memory.max": "max",
            "other/memory.max": 5,
        },
        (3, 700),
    ),
    "2, a name with a space": (
        ["0::/a b/c"],
        [VERSION_2.format(top=r"/a\040b")],
        {"c/memory.max": 700},
        (None, 700),
    ),
    "2, outside the mounted group": (["0::/../b"], [ROOT_2], {"memory.max": 5}, (None, None)),
    "2, nonsense": (["0::/"], [ROOT_2], {"cpu.max": "7 0", "memory.max": "x"}, (None, None)),
    "1, unlimited": (
        groups_1("/"),
        version_1("/"),
        cpu_1("", -1) | {"memory/memory.limit_in_bytes": NO_LIMIT},
        (None, None),
    ),
    "1, in a container": (
        groups_1("/docker/ab"),
        version_1("/docker/ab"),
        cpu_1("", 400_000) | {"memory/memory.limit_in_bytes": 800},
        (4, 800),
    ),
    "1, nested": (
        groups_1("/a/b"),
        version_1("/"),
        cpu_1("a/", 200_000)
        | cpu_1("a/b/", -1)
        | {"memory/a/memory.limit_in_bytes": 600, "memory/a/b/memory.limit_in_bytes": 800},
        (2, 600),
    ),
    "1, a hidden parent": (
        groups_1("/pod/ab"),
        version_1("/pod/ab"),
        {
            "memory/memory.limit_in_bytes": NO_LIMIT,
            "memory/memory.stat": "rss 1\nhierarchical_memory_limit 500\ntotal_rss 9",
        },
        (None, 500),
    ),
}


@pytest.mark.parametrize("name", TREES)
def test_the_tightest_limit_is_found(name, tmp_path, monkeypatch):
    *tree, expected = TREES[name]
    enter(monkeypatch, tmp_path, *tree)
    assert (limits.cpu_quota(), limits.memory_limit()) == expected


@pytest.mark.parametrize(("quota", "cores"), [("300000", 3), ("9900000", 16), ("max", 16)])
def test_cores_are_the_fewer_of_affinity_and_quota(quota, cores, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    enter_container(monkeypatch, tmp_path, {"cpu.max": f"{quota} 100000"})
    assert usable_cores() == cores


def test_nothing_is_read_ahead_that_the_limit_would_evict(tmp_path, monkeypatch):
    assert read_ahead_bytes(10**8) > mmap.PAGESIZE
    enter_container(monkeypatch, tmp_path, {"memory.max": 10**8})
    assert read_ahead_bytes(10**8) == mmap.PAGESIZE
