"""Tests of Keras, which has one back end in a process. test_keras.py starts one for each.

TensorFlow is too large for CI. Where it is installed, run this file with KERAS_BACKEND=tensorflow.
"""

import itertools
import runpy
import threading
from pathlib import Path

import keras
import numpy as np
import pytest
from keras.src.trainers.data_adapters import get_data_adapter

import stoker
from tests.sources.real_jobs.support import run

COUNT = 10
IDS = np.arange(COUNT, dtype="f4")[:, None]
SOURCE = stoker.Arrays({"x": IDS, "y": 2**IDS})  # The sum of a batch's y tells its samples.


class LastSum(keras.metrics.Metric):
    def __init__(self):
        super().__init__(name="sum")
        self.sum = self.add_variable((), "zeros")

    def update_state(self, y, predicted, sample_weight=None):
        self.sum.assign(keras.ops.sum(y))

    def result(self):
        return self.sum.value


class Seen(keras.callbacks.Callback):
    def __init__(self):
        self.training, self.validation = [], []

    def on_epoch_begin(self, epoch, logs):
        self.training.append([])

    def on_train_batch_end(self, step, logs):
        self.training[-1].append(int(logs["sum"]))

    def on_test_batch_end(self, step, logs):
        self.validation.append(int(logs["sum"]))


def new_model(**options):
    """It is not built, so Keras peeks. It predicts its input, and learns nothing."""
    model = keras.Sequential([keras.layers.Dense(1, kernel_initializer="ones")])
    model.compile(keras.optimizers.SGD(0.0), "mae", metrics=[LastSum()], **options)
    return model


@pytest.fixture(scope="module")
def model():
    return new_model()


def shuffled(batch_size=2, **arguments):
    return stoker.Loader(SOURCE, batch_size, shuffle=True, **arguments)


def sums(batches, steps=None):
    return [int(batch["y"].sum()) for batch in itertools.islice(batches, steps)]


def fit(model, data, **options):
    seen = Seen()
    model.fit(data, callbacks=[seen], **{"verbose": 0} | options)
    return seen


@pytest.mark.parametrize("batch_size", [2, COUNT])
def test_a_peek_changes_no_epoch_and_the_bar_knows_the_length(batch_size, capsys):
    loader, plain = shuffled(batch_size), shuffled(batch_size)
    seen = fit(new_model(), loader.as_keras(), epochs=2, verbose=1)
    assert seen.training == [sums(plain), sums(plain)]
    assert loader.state_dict() == plain.state_dict()
    assert f"1/{len(plain)}" in capsys.readouterr().out


def test_calls_go_on_from_each_other_and_from_set_epoch(model):
    loader, plain = shuffled(), shuffled()
    loader.set_epoch(7), plain.set_epoch(7)
    data = loader.as_keras()
    assert [fit(model, data).training for _ in range(2)] == [[sums(plain)], [sums(plain)]]


@pytest.mark.parametrize("steps", [1, 4, 5])
def test_a_restored_epoch_is_finished_and_the_next_is_whole(model, steps):
    loader, plain = shuffled(), shuffled()
    batches = iter(plain)
    sums(batches, steps)
    loader.load_state_dict(plain.state_dict())
    seen = fit(new_model() if steps == 1 else model, loader.as_keras(), epochs=2)
    assert seen.training == [sums(batches) or sums(plain), sums(plain)]


@pytest.mark.skipif(keras.backend.backend() == "tensorflow", reason="it reads ahead")
def test_a_state_counts_the_steps_that_were_taken(model):
    loader, plain = shuffled(), shuffled()
    stop = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda step, logs: setattr(model, "stop_training", step == 2)
    )
    model.fit(loader.as_keras(), callbacks=[stop], verbose=0)
    sums(plain, 3)
    assert loader.state_dict() == plain.state_dict()


@pytest.mark.parametrize(("loop", "steps"), [(False, 1), (False, 3), (True, 1), (True, 3)])
def test_steps_per_epoch_go_on_in_one_loop(model, loop, steps):
    plain = shuffled(loop=loop)
    seen = fit(model, shuffled(loop=loop).as_keras(), epochs=7, steps_per_epoch=steps)
    endless = itertools.chain.from_iterable(itertools.repeat(plain))
    assert seen.training == [sums(endless, steps) for _ in range(7)]


@pytest.mark.parametrize(("loop", "steps"), [(False, None), (False, 3), (True, 3)])
def test_a_later_initial_epoch_goes_on_as_if_unbroken(model, loop, steps):
    unbroken, resumed = (
        fit(model, shuffled(loop=loop).as_keras(), epochs=4, steps_per_epoch=steps, initial_epoch=k)
        for k in (0, 2)
    )
    assert resumed.training == unbroken.training[2:]


def test_a_backup_goes_on_in_its_epoch(model, tmp_path):
    def crash(epoch, logs):
        if epoch == 1:
            raise InterruptedError

    seen, plain, backup = Seen(), shuffled(), keras.callbacks.BackupAndRestore(tmp_path)
    crashing = keras.callbacks.LambdaCallback(on_epoch_begin=crash)
    backed_up = new_model()
    backed_up.build((None, 1))
    with pytest.raises(InterruptedError):
        backed_up.fit(shuffled().as_keras(), epochs=2, callbacks=[backup, crashing], verbose=0)
    backed_up.fit(shuffled().as_keras(), epochs=2, callbacks=[backup, seen], verbose=0)
    assert seen.training == [sums(plain), sums(plain)][1:]


def test_a_state_stands_for_the_initial_epoch_and_no_epoch_is_short(model):
    loader, plain = shuffled(), shuffled()
    endless = itertools.chain(plain, plain)
    sums(endless, 3)
    loader.load_state_dict(plain.state_dict())
    seen = fit(model, loader.as_keras(), initial_epoch=1, epochs=3, steps_per_epoch=2)
    assert seen.training == [sums(endless, 2), sums(endless, 2)]


def test_training_data_that_is_also_validated_and_predicted_has_an_end(model):
    data, predicted = stoker.Loader(SOURCE, 2).as_keras(), []
    predict = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: predicted.append(len(model.predict(data, verbose=0)))
    )
    model.fit(data, steps_per_epoch=2, callbacks=[predict], verbose=0)
    assert predicted == [COUNT]
    assert len(fit(model, data, steps_per_epoch=2, validation_data=data).validation) == len(data)


@pytest.mark.parametrize("steps", [None, 2])
def test_each_validation_starts_afresh(model, steps):
    data = stoker.Loader(SOURCE, 2).as_keras()
    seen = fit(model, shuffled().as_keras(), epochs=3, validation_data=data, validation_steps=steps)
    assert seen.validation == sums(stoker.Loader(SOURCE, 2), steps) * 3


def test_several_steps_in_one_execution():
    plain = shuffled()
    seen = fit(new_model(steps_per_execution=2), shuffled().as_keras(), epochs=2)
    assert seen.training == [[epoch[k] for k in (1, 3, 4)] for epoch in (sums(plain), sums(plain))]


@pytest.mark.parametrize("last", ["partial", "pad"])
def test_evaluate_and_predict_see_each_sample_once(last):
    model, data = new_model(), stoker.Loader(SOURCE, 4, last=last, ids=True).as_keras()
    np.testing.assert_array_equal(model.predict(data, verbose=0), IDS)
    assert model.evaluate(data, verbose=0)[0] == pytest.approx(np.mean(2**IDS - IDS))


def test_padding_is_cut_off_wherever_a_step_has_moved_it(model):
    reverse = stoker.transforms.MapBatch(lambda batch: {k: x[::-1] for k, x in batch.items()})
    data = stoker.Loader(SOURCE, 4, last="pad", transform=[reverse]).as_keras()
    assert sorted(model.predict(data, verbose=0).ravel()) == list(range(COUNT))


def test_padding_that_is_kept_weighs_nothing(model):
    data = stoker.Loader(SOURCE, 2, last="pad", shard=(0, 2)).as_keras()
    assert model.evaluate(data, verbose=0)[0] == pytest.approx(np.sum((2**IDS - IDS)[::2]) / 6)


def test_class_weights_count(model):
    history = model.fit(shuffled().as_keras(), class_weight={512: 0.0}, verbose=0).history
    assert history["loss"] == [pytest.approx(np.sum((2**IDS - IDS)[:-1]) / COUNT)]


def test_a_look_at_a_batch_moves_nothing(model):
    data, wanted = shuffled().as_keras(), sums(shuffled())
    assert [int(data[k][1].sum()) for k in (0, 3, -1, 0)] == [wanted[k] for k in (0, 3, -1, 0)]
    for beyond in (len(data), -len(data) - 1):
        with pytest.raises(IndexError):
            data[beyond]
    assert fit(model, data).training == [wanted]


def test_a_look_at_a_batch_reads_none_before_it():
    read = []
    note = stoker.transforms.MapBatch(lambda batch: read.extend(batch["x"].ravel()) or batch)
    data = stoker.Loader(SOURCE, 2, transform=[note]).as_keras()
    read.clear()  # Of the example that shows the transform's fields.
    assert data[-1][0].ravel().tolist() == read == [8, 9]


def test_the_calls_of_tensorflows_trainer():
    """It peeks at two batches for their shapes, and a thread of its own reads between epochs."""
    data, plain, seen = shuffled().as_keras(), shuffled(), []
    adapter = get_data_adapter(data, shuffle=True)
    assert data[0][1].sum() != data[1][1].sum()
    adapter.on_epoch_end()
    for _ in range(2):
        batches = adapter.get_numpy_iterator()
        ahead = threading.Thread(target=seen.extend, args=[itertools.islice(batches, 2)])
        ahead.start(), ahead.join()
        adapter.on_epoch_begin()
        seen += batches
        adapter.on_epoch_end()
    assert [int(y.sum()) for _, y in seen] == sums(plain) + sums(plain)


def test_the_calls_of_tensorflows_predict():
    """Nothing ends its peek before the epoch begins."""
    data = stoker.Loader(SOURCE, 2).as_keras()
    adapter = get_data_adapter(data)
    data[0], data[1]
    adapter.on_epoch_begin()
    np.testing.assert_array_equal(np.vstack([x for x, _ in adapter.get_numpy_iterator()]), IDS)


def test_no_batch_is_copied():
    given = []
    keep = stoker.transforms.MapBatch(lambda batch: given.append(batch["x"]) or batch)
    loader = stoker.Loader(stoker.Arrays({"x": np.ones((8, 64), "f4")}), 8, transform=[keep])
    adapter = get_data_adapter(loader.as_keras())
    if keras.backend.backend() == "torch":
        address = next(iter(adapter.get_torch_dataloader()))[0].data_ptr()
    else:
        address = next(adapter.get_jax_iterator())[0].ctypes.data
    assert address in [x.ctypes.data for x in given]


@pytest.mark.parametrize(
    ("options", "names", "wanted"),
    [
        ({"as_tuple": True}, {}, (1, 2, 3)),
        ({}, {"y": "a"}, ({"b": 2, "c": 3}, 1)),
        ({}, {"x": "c"}, (3,)),
        ({}, {"sample_weight": "a"}, (2, 3, 1)),
        ({}, {"x": "b", "y": ["c", "a"]}, (2, {"c": 3, "a": 1})),
        ({"last": "pad"}, {"x": "a", "y": "b", "sample_weight": "_valid"}, (2, 4, 1)),
        ({"last": "pad", "on_error": "mask"}, {"sample_weight": "c"}, (2, 4, 3)),
        ({}, {}, "say which of a, b, c"),
        ({}, {"y": "label"}, "no field 'label'"),
        ({}, {"x": "a", "sample_weight": "c"}, "only with targets"),
    ],
)
def test_fields_become_inputs_targets_and_weights(options, names, wanted):
    source = stoker.Arrays({"a": [1], "b": [2], "c": [3]})
    data = stoker.Loader(source, 2, **options).as_keras(**names)
    if isinstance(wanted, str):
        with pytest.raises(stoker.ConfigError, match=wanted):
            data[0]
    else:
        assert keras.tree.map_structure(lambda x: int(x.sum()), data[0]) == wanted


def test_the_example_learns():
    keras.utils.set_random_seed(0)
    found = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "with_keras.py"))
    assert found["accuracy"] > 0.85
    assert np.mean(found["predicted"] == found["points"][2500:, :4].argmax(1)) == pytest.approx(
        found["accuracy"]
    )


def test_the_recipe_learns():
    points = np.random.default_rng(0).normal(size=(1501, 4)).astype("f4")
    train, validation = stoker.Arrays({"x": points, "label": points.argmax(1)}).split([1200, 301])
    layer = keras.layers.Dense(4, activation="softmax", kernel_initializer="zeros")
    model = keras.Sequential([layer])
    model.compile(keras.optimizers.SGD(1.0), "sparse_categorical_crossentropy", metrics=["acc"])
    history = run("Keras", model=model, train=train, validation=validation)["history"]
    assert history.history["val_acc"][-1] > 0.9
