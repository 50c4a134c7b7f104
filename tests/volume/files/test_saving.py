"""Whatever interrupts a save, the folder holds the old scene or the new one."""

import contextlib
import errno
import itertools
import os
import resource
import subprocess
import sys

import numpy as np
import pytest

import stoker
from stoker import volume
from tests.volume import boxm2
from tests.volume.support import contents, open_blocks, still_life_scene, still_life_views

# Saves over copies of the old scene, each time killed one file operation later.
KILLED_SAVES = """
import itertools, os, shutil, signal, sys
from stoker import volume

os.chdir(sys.argv[1])
new = volume.Scene.open("new")
for step in itertools.count():
    shutil.copytree("old", f"attempt{step}")
    if not os.fork():
        events = itertools.count()
        def die(event, arguments):
            if event.startswith(("open", "os.", "shutil.")) and next(events) == step:
                signal.raise_signal(signal.SIGKILL)
        sys.addaudithook(die)
        new.save(f"attempt{step}")
        os._exit(0)
    if not os.WIFSIGNALED(os.wait()[1]):
        break
"""


@pytest.fixture
def old_and_new(tmp_path):
    scenes = []
    for seed, name in enumerate(["old", "new"]):
        scenes.append(open_blocks(tmp_path / f"{seed}", boxm2.random_blocks("uneven", seed)[:2]))
        scenes[-1].save(tmp_path / name)
    return scenes


def holds(folder, scene):
    return np.array_equal(contents(volume.Scene.open(folder)), contents(scene))


@contextlib.contextmanager
def no_file_beyond(nbytes):
    """The kernel then cuts writes short and fails them, as it does on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_kill_at_any_step(old_and_new, tmp_path):
    old, new = old_and_new
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", KILLED_SAVES, tmp_path], check=True, env=environment)
    attempts = [tmp_path / f"attempt{n}" for n in range(len(list(tmp_path.glob("attempt*"))))]
    switch = next(step for step, folder in enumerate(attempts) if not holds(folder, old))
    assert 10 < switch < len(attempts) - 5
    assert all(holds(folder, new) for folder in attempts[switch:])

    littered = attempts[switch - 1]
    assert len(list(littered.iterdir())) == 3
    new.save(littered)
    assert len(list(littered.iterdir())) == 2


def test_a_disk_that_fills_at_any_step(old_and_new, tmp_path, monkeypatch):
    old, new = old_and_new
    files = sorted((tmp_path / "old").rglob("*"))
    for step in range(12):
        calls = itertools.count()

        def fsync(descriptor, step=step, calls=calls):
            if next(calls) == step:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        monkeypatch.setattr(os, "fsync", fsync)
        with pytest.raises(stoker.DataError, match=r"old: .*No space"):
            new.save(tmp_path / "old")
        assert sorted((tmp_path / "old").rglob("*")) == files
        assert holds(tmp_path / "old", old)


def test_a_write_that_is_cut_short_loses_nothing(old_and_new, tmp_path):
    old, new = old_and_new
    with no_file_beyond(1000), pytest.raises(stoker.DataError, match="cannot save"):
        new.save(tmp_path / "old")
    assert holds(tmp_path / "old", old)
    new.save(tmp_path / "old")
    assert holds(tmp_path / "old", new)


def test_changes_outlive_a_full_scratch_disk(any_device, tmp_path):
    scene, expected = still_life_scene((2, 1, 1)), still_life_scene((2, 1, 1))
    (view,) = still_life_views(1)
    with volume.Tracer(expected, any_device) as tracer:
        tracer.update(view)
    tracer = volume.Tracer(scene, any_device)
    tracer.update(view)
    for action in lambda: scene.save(tmp_path), tracer.refine, tracer.close:
        with no_file_beyond(1000), pytest.raises(stoker.DataError, match="TMPDIR"):
            action()
    scene.save(tmp_path)
    assert holds(tmp_path, expected)


def test_an_opened_folder_changes_only_with_a_save(tmp_path):
    still_life_scene((2, 2, 2)).save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    scene = volume.Scene.open(tmp_path)
    with volume.Tracer(scene, memory=scene.nbytes // 2) as tracer:
        for view in still_life_views(2):
            before = contents(volume.Scene.open(tmp_path))
            tracer.update(view)
            assert np.array_equal(contents(volume.Scene.open(tmp_path)), before)
            scene.save(tmp_path)
            assert holds(tmp_path, scene)
            assert not np.array_equal(contents(scene), before)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_note_that_xml_cannot_hold_does_not_cost_the_old_scene(old_and_new, tmp_path):
    old, new = old_and_new
    new.metadata["bell"] = "\a"
    with pytest.raises(stoker.ConfigError, match="bell"):
        new.save(tmp_path / "old")
    assert holds(tmp_path / "old", old)
