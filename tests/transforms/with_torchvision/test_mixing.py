"""MixUp and CutMix pair, weigh and draw as torchvision's do."""

import numpy as np
import pytest
import scipy.stats
import torch
from numpy.testing import assert_allclose
from torchvision.transforms import v2

import stoker
from stoker import transforms as T
from tests.transforms.support import load, samples


def measures(images, labels):
    """Of a mixture of zeros with ones: the share of the ones, and where they lie."""
    image = np.asarray(images[0, 0], np.float64)
    y, x = np.indices(image.shape)
    return np.round([float(labels[0, 1]), (image * y).sum(), (image * x).sum()], 4)


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_distributions(name):
    torch.manual_seed(0)
    labels = np.arange(2000) % 2
    images = labels.astype("f4").reshape(-1, 1, 1, 1) * np.ones((9, 14), "f4")
    theirs, ours = (getattr(x, name)(alpha=0.7, num_classes=2) for x in (v2, T))
    pair = torch.from_numpy(images[:2]), torch.from_numpy(labels[:2])
    expected = np.array([measures(*theirs(*pair)) for _ in range(1000)])
    loader = stoker.Loader(stoker.Arrays({"image": images, "label": labels}), 2, transform=ours)
    found = np.array([measures(x["image"], x["label"]) for x in loader])
    assert scipy.stats.ks_2samp(found, expected).pvalue.min() > 0.005


def test_values_at_one_weight(monkeypatch):
    given = {"image": samples((3, 5, 6), "f4"), "label": np.arange(12)}
    batch, theirs = load(T.MixUp(num_classes=12), given), v2.MixUp(num_classes=12)
    monkeypatch.setattr(theirs, "make_params", lambda _: {"lam": float(batch["label"][0, 0])})
    images, labels = theirs(*map(torch.from_numpy, given.values()))
    assert_allclose(batch["image"], images, atol=1e-6)
    assert_allclose(batch["label"], labels, atol=1e-6)
