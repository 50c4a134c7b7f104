"""A user's environment, outside the checkout, which holds only what was last asked for."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


def uv(*arguments):
    command = [sys.executable, "-m", "uv", "--quiet", *arguments]
    subprocess.run(command, env=_variables(), check=True)


def packages_of(venv):
    return Path(sysconfig.get_path("purelib", vars={"base": venv}))


class Environment:
    """It stays in one place, so that its kernels and bytecode are compiled once."""

    def __init__(self, folder):
        self.folder, self.venv = folder, folder / "venv"
        uv("venv", "--python", sys.executable, self.venv)
        shutil.copy(Path(__file__).with_name("jobs.py"), folder)

    def install(self, *arguments, afresh=True):
        """Install this, remove all that it does not need, and check that the versions agree.

        Only if not `afresh` do the versions that are there count for more than others.
        """
        versions = "--upgrade" if afresh else "--no-upgrade"
        uv("pip", "install", "--python", self.venv, "--exact", versions, *arguments)
        uv("pip", "check", "--python", self.venv)

    def borrow(self, venv):
        """Hold the packages of another environment, as hard links, which saves a download."""
        shutil.rmtree(packages_of(self.venv))
        shutil.copytree(packages_of(venv), packages_of(self.venv), copy_function=_link_or_copy)

    def run(self, program, *arguments):
        command = [self.venv / "bin" / program, *arguments]
        variables = _variables() | {"NUMBA_CACHE_DIR": str(self.folder / "kernels")}
        return subprocess.run(
            command, cwd=self.folder, env=variables, capture_output=True, text=True, check=False
        )

    def do(self, *jobs):
        """Run these functions of jobs.py."""
        done = self.run("python", "jobs.py", *jobs)
        assert (done.returncode, done.stdout.split()) == (0, list(jobs)), done.stderr


def _variables():
    return {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}


def _link_or_copy(source, target):
    is_same_disk = Path(source).stat().st_dev == Path(target).parent.stat().st_dev
    (os.link if is_same_disk else shutil.copy2)(source, target)
