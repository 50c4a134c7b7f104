"""The commits whose programs and files keep working, as git holds them."""

import fnmatch
import subprocess
from pathlib import Path

import pytest

RELEASES = ["fe74c57"]
ROOT = Path(__file__).resolve().parents[3]


def git(*arguments):
    done = subprocess.run(["git", "-C", ROOT, *arguments], capture_output=True, check=False)
    if done.returncode:
        reason = f"needs the whole history of the repository: {done.stderr.decode().strip()}"
        pytest.skip(reason, allow_module_level=True)
    return done.stdout


def files(*patterns):
    """Each release, with each of its files that matches."""
    return [
        (release, name)
        for release in RELEASES
        for name in git("ls-tree", "-r", "--name-only", release).decode().splitlines()
        if any(fnmatch.fnmatch(name, pattern) for pattern in patterns)
    ]


def read(release, name):
    return git("show", f"{release}:{name}").decode()


def unpack(release, name, folder):
    """Put one file or folder of a release under `folder`, and give its path there."""
    subprocess.run(["tar", "-x", "-C", folder], input=git("archive", release, name), check=True)
    return folder / name
