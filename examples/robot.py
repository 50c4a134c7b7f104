"""Predict the next 16 actions from one observation, on generated episodes of different lengths."""

import tempfile
from pathlib import Path

import h5py
import numpy as np

import stoker

HORIZON = 16
JOINTS = 7


def write_episodes(path: Path) -> None:
    """An arm that moves towards a goal. Some episodes end before a whole window."""
    random = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        for number in range(200):
            start, goal = random.normal(size=(2, JOINTS))
            left = (goal - start) * 0.95 ** np.arange(random.integers(10, 60))[:, np.newaxis]
            episode = file.create_group(f"data/demo_{number}")
            episode["obs/state"] = np.hstack([goal - left, np.broadcast_to(goal, left.shape)])
            episode["actions"] = 0.05 * left + random.normal(0, 0.002, left.shape)


def make_loaders(path: Path) -> list[stoker.Loader]:
    steps = stoker.HDF5(path, {"state": "obs/state", "actions": "actions"}, groups="data/demo_*")
    clips = steps.windows({"state": ("state", 0), "actions": ("actions", range(HORIZON))})
    parts = clips.split([0.8, 0.2], by="file")
    return [stoker.Loader(part, 64, shuffle=True, as_tuple=True) for part in parts]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "demos.h5"
        write_episodes(path)
        train, held_out = make_loaders(path)
        weights = np.zeros((2 * JOINTS, HORIZON, JOINTS))
        for _ in range(5):
            for state, actions in train:
                error = np.tensordot(state, weights, 1) - actions
                weights -= 0.3 * np.tensordot(state.T, error, 1) / len(state)
        errors = [
            (np.abs(np.tensordot(state, weights, 1) - actions).mean(), np.abs(actions).mean())
            for state, actions in held_out
        ]
    model, idle = np.mean(errors, axis=0)
    print(f"error on held-out episodes: {model:.4f}; standing still gives {idle:.4f}")


if __name__ == "__main__":
    main()
