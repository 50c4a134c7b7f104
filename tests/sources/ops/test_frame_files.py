"""Windows of frames that each have a file."""

import shutil

import pytest
from PIL import Image

import stoker

VIDEOS = [0] * 11 + [1] * 11


def write(folder, name):
    for video in "ab":
        (folder / video).mkdir()
        for frame in range(11):
            Image.new("L", (2, 2), frame).save(folder / video / name.format(frame))
    return folder


def test_windows_across_folders_are_doubted(tmp_path):
    frames = stoker.ImageFolder(write(tmp_path, "{:02}.png"))
    with pytest.warns(stoker.StokerWarning, match=r"across folders, from .*a/00.png to .*b/10.png"):
        frames.windows(3)
    assert len(frames.grouped(by=VIDEOS).windows(3)) == 18
    assert len(frames.windows(3, across_files=True)) == 20
    assert len(frames.subset(slice(11)).windows(3)) == 9


def test_frames_that_are_sorted_as_text_are_doubted(tmp_path):
    frames = stoker.ImageFolder(write(tmp_path, "f{}.png")).grouped(by=VIDEOS)
    with pytest.warns(stoker.StokerWarning, match=r"f10.png before .*f2.png"):
        frames.windows(3)
    clips = stoker.Files({"image": tmp_path / "*/*.png"}).grouped(by=VIDEOS).windows(3)
    assert clips[8]["image"][:, 0, 0, 0].tolist() == [8, 9, 10]
    backwards = stoker.Files({"image": [tmp_path / f"a/f{k}.png" for k in (2, 1, 0)]})
    assert len(backwards.windows(3)) == 1


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_frames_in_an_archive_are_doubted_too(tmp_path, kind):
    (tmp_path / "frames").mkdir()
    folder = write(tmp_path / "frames", "f{}.png")
    frames = stoker.ImageFolder(shutil.make_archive(str(folder), kind, folder))
    with pytest.warns(stoker.StokerWarning, match=r"across folders, from .*a/f0.png to .*b/f9.png"):
        frames.windows(3)
    with pytest.warns(stoker.StokerWarning, match=r"f10.png before .*f2.png.*unpacked"):
        frames.grouped(by=VIDEOS).windows(3)
    assert len(frames.subset(slice(3, 11)).windows(3)) == 6
