"""Stoker as users install it. No test tool is there to hide a missing dependency."""

import re
import subprocess
import tomllib

import pytest

from tests.promises.install.environment import ROOT

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
WITHOUT_CUDA = [name for name in EXTRAS if not name.startswith("cuda")]
WITH_TORCH = ROOT / "build" / "torchvision"

# The first run downloads gigabytes of CUDA libraries.
pytestmark = pytest.mark.timeout(900)


def having(wheel, *extras):
    return f"{wheel}[{','.join(extras)}]"


def assert_main_job_runs(user):
    user.do("main")
    for command in ("inspect rows.h5", "check rows.h5", "preview photos -o grid.png", "devices"):
        done = user.run("stoker", *command.split())
        assert done.returncode == 0, done.stderr
    assert "JPEG: native" in user.run("stoker", "--version").stdout


def advised_extra(user, job):
    """The one that a job's error says to install, in one line."""
    done = user.run("python", "jobs.py", job)
    advice = re.fullmatch(r'.*run: pip install "\.\[([\w-]+)\]".*\n', done.stderr)
    assert done.returncode == 1 and advice, done.stderr
    return advice[1]


def test_the_main_job_runs_from_the_wheel(user, wheel):
    user.install(wheel)
    assert_main_job_runs(user)


def test_the_main_job_runs_from_a_git_url(user, tmp_path):
    """The repository holds the checkout as it is now, less what git ignores."""
    git = ["git", "-C", ROOT, f"--git-dir={tmp_path}/.git", f"--work-tree={ROOT}"]
    author = ["-c", "user.name=Test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=0"]
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    subprocess.run([*git, "add", "--all"], check=True)
    subprocess.run([*git, *author, "commit", "--quiet", "--message=Test"], check=True)
    user.install(f"git+{tmp_path.as_uri()}")
    assert_main_job_runs(user)


# Without PyTorch, the advice for CUDA is cuda12.
@pytest.mark.parametrize("extra", [name for name in EXTRAS if name != "cuda13"])
def test_a_missing_extra_is_named_in_one_line(user, wheel, extra):
    user.install(wheel)
    assert advised_extra(user, extra) == extra


@pytest.mark.parametrize("extra", EXTRAS)
def test_an_extra_works_alone(user, wheel, extra):
    user.install(having(wheel, extra))
    user.do(extra)


def test_the_extras_work_at_their_lowest_versions(user, wheel):
    libraries = [x for name in WITHOUT_CUDA for x in EXTRAS[name] if not x.startswith("stoker[")]
    user.install("--resolution=lowest-direct", wheel, *libraries)
    user.do(*WITHOUT_CUDA)


def test_all_extras_work_beside_pytorch(user, wheel):
    if not (WITH_TORCH / "installed").exists():
        pytest.skip("needs PyPI's PyTorch: make build/torchvision/installed")
    user.borrow(WITH_TORCH)
    version = user.run("python", "-c", "import importlib.metadata as m; print(m.version('torch'))")
    torch = f"torch=={version.stdout.strip()}"
    user.install(wheel, torch, afresh=False)
    extras = [advised_extra(user, "cuda13"), *WITHOUT_CUDA]
    user.install(having(wheel, *extras), torch, afresh=False)
    user.do("torch", "main", *extras)
