"""Accelerate in one process."""

import itertools

import pytest

import stoker
from stoker import transforms as T
from tests.frameworks.support import STEPS, epochs, loader, numbers

accelerate = pytest.importorskip("accelerate")
torch = pytest.importorskip("torch")


def prepared(*arguments, **options):
    accelerator = accelerate.Accelerator(cpu=True)
    return accelerator, accelerator.prepare(loader(*arguments, **options).as_dataloader())


def test_batches_go_to_the_accelerators_device_if_it_places_them(monkeypatch):
    monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", "meta")
    accelerator = accelerate.Accelerator()
    placed, left = accelerator.prepare(
        loader().as_dataloader(), loader().as_dataloader(), device_placement=[None, False]
    )
    skipping = accelerator.skip_first_batches(placed, 1)
    devices = [next(iter(x))["x"].device.type for x in (placed, skipping, left)]
    assert devices == ["meta", "meta", "cpu"]


@pytest.mark.parametrize(("skip", "wanted"), [(0, [0, 1, 0, 1, 1]), (2, [0, 1, 1])])
def test_accumulation_syncs_at_an_epochs_end(skip, wanted):
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
    model, batches = accelerator.prepare(torch.nn.Linear(1, 1), loader(18).as_dataloader())
    for loop in (accelerator.skip_first_batches(batches, skip), batches):
        synced = []
        for _ in loop:
            with accelerator.accumulate(model):
                synced.append(accelerator.sync_gradients)
        assert synced == (wanted if loop is not batches else [0, 1, 0, 1, 1])
    assert not accelerator.gradient_state.in_dataloader


@pytest.mark.parametrize("last", ["partial", "pad"])
def test_metrics_leave_out_padding(last):
    accelerator, batches = prepared(shuffle=False, last=last)
    gathered = [accelerator.gather_for_metrics(batch["x"]) for batch in batches]
    assert torch.cat(gathered).tolist() == list(range(11))


@pytest.mark.parametrize("as_objects", [False, True])
def test_metrics_leave_out_padding_that_a_step_has_moved(as_objects):
    reverse = T.MapBatch(lambda batch: {name: x[::-1] for name, x in batch.items()})
    accelerator, batches = prepared(shuffle=False, last="pad", transform=[reverse])
    rows = (batch["x"].tolist() if as_objects else batch["x"] for batch in batches)
    assert sorted(int(x) for y in rows for x in accelerator.gather_for_metrics(y)) == [*range(11)]


@pytest.mark.parametrize("steps", range(2 * STEPS + 1))
@pytest.mark.parametrize("way", ["load", "skip", "both"])
@pytest.mark.parametrize("loop", [False, True])
def test_resuming_is_exact_and_reads_nothing_that_it_skips(loop, way, steps, tmp_path):
    def endlessly(*loops):
        return itertools.chain(
            *loops[:-1], itertools.chain.from_iterable(itertools.repeat(loops[-1]))
        )

    def note(batch):
        read.append(batch["x"].tolist())
        return batch

    read = []
    accelerator, first = prepared(loop=loop)
    unbroken = endlessly(first)
    seen = numbers(itertools.islice(unbroken, steps))
    accelerator.save_state(tmp_path)

    accelerator, second = prepared(loop=loop, transform=[T.MapBatch(note)], threads=1, prefetch=1)
    epoch, skip = (0, steps) if loop else divmod(steps, STEPS)
    if way == "skip":
        second.set_epoch(epoch)
    else:
        accelerator.load_state(tmp_path)
    loops = [second] if way == "load" else [accelerator.skip_first_batches(second, skip), second]
    random = torch.get_rng_state()
    rest = numbers(itertools.islice(endlessly(*loops), 5))
    assert rest == numbers(itertools.islice(unbroken, 5))
    assert rest[0] in read and not any(batch in read for batch in seen)
    assert torch.equal(torch.get_rng_state(), random)


@pytest.mark.parametrize("loads", [False, True])
def test_skipping_a_whole_epoch_leads_to_the_next(loads):
    (accelerator, batches), finished = prepared(), loader()
    list(finished)
    if loads:
        batches.load_state_dict(finished.state_dict())
    assert list(accelerator.skip_first_batches(batches, STEPS)) == []
    assert numbers(batches) == epochs(2)[STEPS:]


def test_a_place_from_another_batch_size_stands_for_the_skipped_batches():
    small, (accelerator, batches) = loader(batch_size=1), prepared()
    seen = numbers(itertools.islice(small, 5))
    batches.load_state_dict(small.state_dict())
    seen += numbers(accelerator.skip_first_batches(batches, 5))
    assert sorted(itertools.chain(*seen)) == list(range(11))


def test_an_automatic_shard_that_is_not_the_accelerators_warns(monkeypatch):
    accelerator = accelerate.Accelerator(cpu=True)
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.warns(stoker.StokerWarning, match="into 2 shares, but this trainer needs 1"):
        accelerator.prepare(loader(shard="auto").as_dataloader())


def test_split_batches_is_refused():
    config = accelerate.DataLoaderConfiguration(split_batches=True)
    with pytest.raises(stoker.ConfigError, match="split_batches=False"):
        accelerate.Accelerator(cpu=True, dataloader_config=config).prepare(loader().as_dataloader())
