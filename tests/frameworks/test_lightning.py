"""Lightning's Trainer and Fabric in one process, against a plain loop or an unbroken run."""

import itertools

import pytest

import stoker
from tests.frameworks.support import BATCH, SAMPLES, STEPS, epochs, loader, numbers

pytest.importorskip("lightning")

import lightning
from lightning.pytorch.callbacks import LambdaCallback

from tests.frameworks.lightning_runs import Recorder, Saver, fit, trainer

pytestmark = pytest.mark.filterwarnings(
    "ignore::lightning.fabric.utilities.warnings.PossibleUserWarning"
)

# The states that matter: Lightning loads none between epochs, and an exception saves inside a step.
HOOKS = ["on_train_batch_end", "on_train_epoch_end", "on_validation_end"]
RARE_HOOKS = ["on_train_epoch_start", "on_train_batch_start"]


@pytest.fixture(params=["plain", "as_dataloader"])
def make(request):
    """`make(**options)` gives a function that makes a loader, as Lightning is to get it."""
    wrap = stoker.Loader.as_dataloader if request.param == "as_dataloader" else lambda x: x
    return lambda *arguments, **options: lambda: wrap(loader(*arguments, **options))


def validation():
    return loader(shuffle=False, last="pad")


def batches_of(model):
    return [batch for _, batch in model.seen]


def test_fit_sees_the_epochs_of_a_plain_loop(make):
    model = fit(make(), validation=make(shuffle=False, last="pad"), max_epochs=3)
    assert model.seen == [(k // STEPS, batch) for k, batch in enumerate(epochs(3))]
    sanity_check = list(range(2 * BATCH))
    assert model.validated == sanity_check + 3 * list(range(SAMPLES))


RUNS = {
    "epochs": {"max_epochs": 3},
    "steps": {"max_steps": 7},
    "validated": {"max_epochs": 2, "validation": validation},
    "validated inside": {"max_steps": 5, "validation": validation, "val_check_interval": 2},
    "limited": {"max_steps": 5, "limit_train_batches": 2},
    "accumulated": {"max_epochs": 2, "accumulate_grad_batches": 2},
    "reloaded": {"max_epochs": 3, "reload_dataloaders_every_n_epochs": 1},
    "overfitted": {"max_epochs": 2, "overfit_batches": 2},
    "endless": {"max_steps": 7, "max_epochs": 1},
    "endless, limited": {"max_epochs": 2, "limit_train_batches": 3},
}


@pytest.mark.parametrize("name", RUNS)
def test_a_resumed_fit_goes_on_as_if_unbroken(make, name, tmp_path):
    training = make(loop="endless" in name)
    saver = Saver(tmp_path, HOOKS + RARE_HOOKS * (name in ("epochs", "endless")))
    unbroken = fit(training, saver, **RUNS[name])
    for (path, steps), estimates in itertools.product(saver.saved, (False, True)):
        resumed = fit(training, checkpoint=path, estimates=estimates, **RUNS[name])
        assert resumed.seen == unbroken.seen[steps:], (path.name, estimates)
        assert resumed.weight == unbroken.weight or name == "accumulated"


@pytest.mark.parametrize(("loop", "first"), [(False, 2), (False, 3), (True, 4)])
def test_a_finished_fit_can_be_made_longer_and_resumed_again(make, loop, first, tmp_path):
    training = make(loop=loop)
    unbroken = fit(training, max_steps=7).seen
    ends = Saver(tmp_path, ["on_train_epoch_end", "on_fit_end"])
    fit(training, ends, max_steps=first)
    for path, _ in ends.saved:
        saver = Saver(tmp_path / path.stem, ["on_train_batch_end"])
        assert fit(training, saver, checkpoint=path, max_steps=7).seen == unbroken[first:]
        for again, steps in saver.saved:
            assert fit(training, checkpoint=again, max_steps=7).seen == unbroken[first + steps :]


@pytest.mark.parametrize("first", [1, STEPS, STEPS + 2])
@pytest.mark.parametrize("validation", [None, validation])
def test_an_epoch_that_was_stopped_is_finished(first, validation, tmp_path):
    """As `max_time` stops one."""

    def stop(trainer, *_):
        trainer.should_stop = trainer.global_step == first

    options = {"max_epochs": 3, "validation": validation}
    saver = Saver(tmp_path, ["on_train_epoch_end", "on_fit_end"])
    fit(loader, saver, LambdaCallback(on_train_batch_end=stop), **options)
    unbroken = fit(loader, **options).seen
    for path, steps in saver.saved:
        assert fit(loader, checkpoint=path, **options).seen == unbroken[steps:], path.name


@pytest.mark.parametrize(("before", "after"), [(3, 8), (8, 3)])
@pytest.mark.parametrize("most", [-1, 99])
def test_at_another_batch_size_each_epoch_is_whole_and_validated(before, after, most, tmp_path):
    saver = Saver(tmp_path, [*HOOKS, "on_train_batch_start"])
    first = fit(lambda: loader(batch_size=before), saver, max_epochs=1, validation=validation)
    options = {"max_epochs": 2, "max_steps": most, "validation": validation}
    for k, (path, steps) in enumerate(saver.saved):
        then = fit(lambda: loader(batch_size=after), checkpoint=path, estimates=k % 2, **options)
        seen = [(epoch, x) for epoch, batch in first.seen[:steps] + then.seen for x in batch]
        assert sorted(seen) == list(itertools.product((0, 1), range(SAMPLES))), path.name
        assert len(then.validated) >= SAMPLES * len({epoch for epoch, _ in then.seen}), path.name


def test_a_reloaded_endless_loader_does_not_go_through_the_same_epochs_again(make):
    options = {"max_epochs": 3, "limit_train_batches": 2 * STEPS}
    reloaded = fit(make(loop=True), reload_dataloaders_every_n_epochs=1, **options)
    assert reloaded.seen == fit(make(loop=True), **options).seen


def test_a_search_for_the_learning_rate_leaves_the_epochs_whole(make, tmp_path):
    model, fitter = Recorder(make()), trainer(max_epochs=2, default_root_dir=tmp_path)
    lightning.pytorch.tuner.Tuner(fitter).lr_find(model, num_training=4, update_attr=False)
    model.seen.clear()
    fitter.fit(model)
    assert batches_of(model) == epochs(2)


@pytest.mark.parametrize("method", ["fit", "validate", "predict"])
def test_one_device_inside_a_larger_job_warns_that_it_gets_a_share(make, method, monkeypatch):
    """Lightning advises to test so after training on several."""
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    half = make(shard="auto", last="pad")()
    with pytest.warns(stoker.StokerWarning, match="into 2 shares, but this trainer needs 1"):
        getattr(trainer(max_epochs=1), method)(Recorder(), half)


@pytest.mark.parametrize("loop", [False, True])
def test_a_cycled_loader_beside_another_resumes(make, loop, tmp_path):
    def both():
        return [make()(), make(5, loop=loop)()]

    saver = Saver(tmp_path, ["on_train_batch_end"])
    unbroken = fit(both, saver, max_steps=7)
    for path, steps in saver.saved:
        assert fit(both, checkpoint=path, max_steps=7).seen == unbroken.seen[steps:]


def test_overfitting_repeats_the_same_batches(make):
    assert batches_of(fit(make(), max_epochs=3, overfit_batches=2)) == 3 * epochs(1)[:2]


def test_a_rank_that_is_cut_short_by_the_trainer_does_not_warn(make):
    half = make(21, shard=(0, 2), last="pad")
    model = fit(half, validation=half, max_epochs=3, limit_train_batches=2)
    assert [epoch for epoch, _ in model.seen] == [0, 0, 1, 1, 2, 2]


def test_a_restored_loop_stays_ahead_of_the_trainers_epoch():
    endless, restored = (loader(loop=True) for _ in range(2))
    batches = iter(endless)
    for _ in range(3 * STEPS):
        next(batches)
    restored.load_state_dict(endless.state_dict())
    assert fit(lambda: restored, max_steps=1).seen == [(0, next(batches)["x"].tolist())]


def test_a_place_in_other_data_warns_where_lightning_would_not_have_loaded_it(tmp_path):
    saver = Saver(tmp_path, ["on_train_batch_end"])
    fit(loader, saver, max_epochs=1)
    with pytest.warns(stoker.StokerWarning, match="not restored: this state is from other data"):
        fit(lambda: loader(12), checkpoint=saver.saved[0][0], estimates=True, max_epochs=1)


def test_an_unknown_lightning_still_gets_its_epochs(monkeypatch):
    def forget(trainer, _):
        del trainer.fit_loop._loaded_from_state_dict

    monkeypatch.setattr("lightning.pytorch.loops._FitLoop.update_restart_stage", lambda _: None)
    forgetting = LambdaCallback(on_train_start=forget)
    with pytest.warns(stoker.StokerWarning, match="version of Lightning"):
        assert batches_of(fit(loader, forgetting, max_epochs=2)) == epochs(2)


def test_predict_gives_each_sample_in_order(make):
    predicted = trainer().predict(Recorder(), make(shuffle=False)())
    assert predicted == epochs(1, shuffle=False)


@pytest.mark.parametrize("steps", range(2 * STEPS + 1))
def test_fabric_resumes_at_every_step(steps, tmp_path):
    fabric = lightning.Fabric(accelerator="cpu")
    first, second = fabric.setup_dataloaders(loader().as_dataloader(), loader().as_dataloader())
    seen = numbers(itertools.islice(itertools.chain(first, first), steps))
    fabric.save(tmp_path / "state", {"loader": first})
    fabric.load(tmp_path / "state", {"loader": second})
    assert second.state_dict() == first.state_dict()
    while len(seen) < 4 * STEPS:
        seen += numbers(second)
    assert seen == epochs(4)
