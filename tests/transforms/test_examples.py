"""The examples that train on photos learn generated patterns."""

import itertools
import re

import pytest

import stoker

torch = pytest.importorskip("torch")

from examples import dino, imagenet  # noqa: E402


@pytest.mark.parametrize(("example", "steps"), [(imagenet, 60), (dino, 30)])
def test_an_example_learns(example, steps, monkeypatch, capsys, request):
    threads = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    torch.set_num_threads(1)  # More would only wait for each other beside other tests.
    monkeypatch.setattr("sys.argv", ["example", "--steps", str(steps)])
    example.main()
    error, baseline = map(float, re.findall(r"\d+\.\d+", capsys.readouterr().out))
    assert error < baseline / 2


def test_a_new_size_goes_on_with_the_same_samples_and_draws(tmp_path):
    imagenet.write_patterns(tmp_path)
    source = stoker.ImageFolder(tmp_path)
    growing = list(imagenet.growing_batches(source, 3, [24, 32], 10, "ra"))
    assert [batch["image"].shape[-1] for batch in growing] == [24] * 5 + [32] * 5
    with imagenet.make_loader(source, 3, 32, "ra") as loader:
        for found, expected in zip(growing[5:], itertools.islice(loader, 5, 10), strict=True):
            torch.testing.assert_close(found, expected, rtol=0, atol=0)
