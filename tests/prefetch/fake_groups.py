"""Trees of control groups in a test's own folder."""

from stoker.prefetch import limits

VERSION_2 = "30 24 0:26 {top} /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
VERSION_1 = "31 24 0:27 {top} /sys/fs/cgroup/{name} rw - cgroup cgroup rw,{name}"
OTHER = "24 1 8:1 / / rw,relatime - ext4 /dev/sda1 rw"


def enter(monkeypatch, root, groups, mounts, files):
    """`groups` and `mounts` are lines, and `files` has text by path under /sys/fs/cgroup."""
    tree = {f"sys/fs/cgroup/{path}": text for path, text in files.items()}
    tree["proc/self/cgroup"] = "\n".join(groups)
    tree["proc/self/mountinfo"] = "\n".join([OTHER, *mounts])
    for path, text in tree.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(f"{text}\n")
    monkeypatch.setattr(limits, "ROOT", root)


def enter_container(monkeypatch, root, files):
    """As Docker shows version 2."""
    enter(monkeypatch, root, ["0::/"], [VERSION_2.format(top="/")], files)
