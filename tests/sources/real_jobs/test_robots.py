"""Each reference does what that project's own Dataset does."""

import io
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from PIL import Image

from tests.sources.real_jobs import files
from tests.sources.real_jobs.support import (
    assert_each_once,
    cook,
    kept_and_streamed,
    kept_in_place_and_streamed,
    padded,
    two_epochs,
)

# Long windows make long row groups, and these data sets are too short to stream 64 of them at once.
few_row_groups = pytest.mark.filterwarnings("ignore:.*poorly mixed")


def act_samples():
    samples, actions = [], []
    for path in sorted(Path("aloha").iterdir()):
        with h5py.File(path) as file:
            actions.append(action := file["action"][:])
            cameras = [file["observations/images"][name][:] for name in files.CAMERAS]
            for step, qpos in enumerate(file["observations/qpos"][:]):
                frames = np.array([Image.open(io.BytesIO(rows[step])) for rows in cameras])
                coming = action[step : step + 100]
                sample = {
                    "images": frames.transpose(0, 3, 1, 2) / np.float32(255),
                    "qpos": qpos,
                    "actions": padded(coming, (100, 14)),
                    "actions_valid": np.arange(100) < len(coming),
                }
                samples.append(sample)
    mean, std = np.concatenate(actions).mean(axis=0), np.concatenate(actions).std(axis=0)
    return [x | {"actions": (x["actions"] - mean) / std.clip(0.01)} for x in samples]


@kept_in_place_and_streamed("800kB")
def test_aloha(compression, memory):
    files.aloha(compression)
    loader = cook("Camera frames and the next actions", memory, 2)["loader"]
    assert_each_once(two_epochs(loader, memory, compression), act_samples(), atol=1e-4)


def robomimic_samples(frame_stack=2, seq_length=10):
    with h5py.File("lift.hdf5") as file:
        for name in file["mask/train"]:
            demo = file["data"][name.decode()]
            steps = demo.attrs["num_samples"]
            arrays = {
                "image": demo["obs/agentview_image"][:].transpose(0, 3, 1, 2) / np.float32(255),
                "position": demo["obs/robot0_eef_pos"][:],
                "actions": demo["actions"][:],
            }
            for step in range(steps):
                first, end = step - frame_stack + 1, step + seq_length
                rows = np.arange(max(first, 0), min(end, steps))
                padding = (rows[0] - first, end - 1 - rows[-1])
                sample = {key: x[np.pad(rows, padding, "edge")] for key, x in arrays.items()}
                mask = np.pad(np.ones(len(rows), bool), padding)
                yield sample | {f"{key}_valid": mask for key in arrays}


@few_row_groups
@kept_and_streamed("750kB")
def test_robomimic(memory):
    files.robomimic()
    loader = cook("Episodes from a list", memory, 2)["loader"]
    assert_each_once(two_epochs(loader, memory), list(robomimic_samples()), atol=1e-6)


def diffusion_policy_samples(horizon=16, pad_before=1, pad_after=7):
    root = zarr.open_group("pusht.zarr", mode="r")
    ends = root["meta/episode_ends"][:]
    arrays = {name: root["data"][name][:] for name in ("keypoint", "action")}
    arrays["agent"] = root["data/state"][:, :2]
    for begin, end in zip([0, *ends[:-1]], ends, strict=True):
        for first in range(begin - pad_before, end - horizon + pad_after + 1):
            rows = np.arange(first, first + horizon).clip(begin, end - 1)
            yield {name: values[rows] for name, values in arrays.items()}


@few_row_groups
@kept_and_streamed("250kB")
def test_diffusion_policy(memory):
    files.pusht()
    loader = cook("Episodes in one array", memory, 8)["loader"]
    assert_each_once(two_epochs(loader, memory), list(diffusion_policy_samples()))


@few_row_groups
@kept_and_streamed("2400kB")
def test_diffusion_policy_on_the_real_demonstrations(shared_data, memory):
    Path("pusht.zarr").symlink_to(shared_data / "zarr" / "pusht.zarr")
    loader = cook("Episodes in one array", memory)["loader"]
    expected = list(diffusion_policy_samples())
    assert len(expected) == 25_650 - 7 * 206
    assert_each_once(two_epochs(loader, memory), expected)
