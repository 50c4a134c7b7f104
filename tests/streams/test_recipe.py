"""`Windows.save` and `Preprocessor.load`."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stoker
from stoker import streams
from stoker.streams.stages.stage import Provided
from tests.streams.support import (
    STAGES,
    assert_served_as_trained,
    by_key,
    long_table,
    ns,
    samples_by_key,
)

VERSION_1 = Path(__file__).with_name("recipe_v1.json")


def lagged(values):
    return values[:, :-1]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "recipe.json"


def test_every_built_in_stage_comes_back_and_fields_are_found_by_name(path):
    frame = long_table(ids=(1, 2), hours=120, missing=0.02)
    feed = streams.read(frame, fields=["x", "y"], id="id")
    stages = [
        streams.Fill(limit=2, fields="x"),
        streams.Standardize.fit(feed, "2024-03-02"),
        streams.Fill("zero"),
        streams.RollingMean(2, fields="y", append=True),
        *(stage for name, (stage, _) in STAGES.items() if name != "logreturn"),
        streams.Calendar("weekday", tz="Asia/Tokyo", cyclic=False),
        streams.LogReturn(2, fields="weekday"),
    ]
    public = {x for x in vars(streams).values() if isinstance(x, type) and issubclass(x, Provided)}
    assert set(map(type, stages)) == public
    source = streams.Windows(feed, 5, 0, stages, max_gap="2h", nan="keep")
    source.split([0.5, 0.5])[0].save(path)

    other = frame[["size", "y", "id", "time", "x"]].rename(columns={"x": "X"}).astype({"id": str})
    with streams.Preprocessor.load(path, streams.read(other, id="id")) as live:
        served = {(int(id), time): window for (id, time), window in by_key(live).items()}
    assert len(served) == len(source) and live.fields == source.past_fields
    assert_served_as_trained(served, samples_by_key(source))


def test_a_recipe_of_version_1_gives_these_numbers():
    times = pd.to_datetime(["2024-01-01 05:00", "2024-01-01 06:00", "2024-01-01 07:00"])
    rows = pd.DataFrame({"time": times, "size": 9, "promo": [0, 0, 1], "x": [12, np.nan, 18]})
    feed = streams.read(pd.concat([rows.assign(id="a"), rows.assign(id="new")]), id="id")
    plans = streams.read(pd.DataFrame({"time": [pd.Timestamp("2024-01-01 08:00")], "promo": 5}))
    with streams.Preprocessor.load(VERSION_1, feed, known=plans) as live:
        seen, new = live
    assert live.categories == {"id": ["a"]}
    assert (seen.id, seen.time) == ("a", ns("2024-01-01 07:00"))
    assert seen.values.tolist() == [[0, 3], [0, 1], [9, 9]]
    assert (seen.loc.tolist(), seen.scale.tolist()) == ([10, 0, 0], [2, 1, 1])
    assert (seen.known.tolist(), seen.static.tolist()) == ([[0, 1, 5], [7, 8, 9]], [9])
    assert new.values[0].tolist() == [0, 1.5]


def test_a_custom_stage_must_be_passed_again_and_be_alike(path):
    feed = streams.read(long_table(), id="id")
    stages = [streams.Diff(), streams.Custom(lagged, history=1), streams.ZScore()]
    source = streams.Windows(feed, 4, 0, stages)
    source.save(path)
    for given in (stages, stages[1:2]):
        with streams.Preprocessor.load(path, feed, stages=given) as live:
            assert_served_as_trained(by_key(live), samples_by_key(source))
    for given, message in [
        ([], r"Custom\(lagged\)\) must be passed again"),
        ([streams.Custom(lagged, history=2)], "history of 3, but in training.*history of 2"),
        ([streams.Custom(lagged, history=1, rescales=True)], "differs in `rescales`"),
        ([streams.Diff(2), *stages[1:]], "differs from the recipe's stages"),
    ]:
        with pytest.raises(stoker.ConfigError, match=message):
            streams.Preprocessor.load(path, feed, stages=given)


def test_a_feed_or_an_option_that_does_not_fit_is_refused(path):
    frame = long_table()
    feed = streams.read(frame, id="id")
    streams.Windows(feed, 4).save(path)
    for other, options, message in [
        (streams.read(frame.drop(columns="y"), id="id"), {}, "no field 'y', only x, promo, size"),
        (streams.read(frame.query("id == 'a'").drop(columns="id")), {}, "needs id="),
        (feed, {"depth": 5}, "no option 'depth'"),
        (feed, {"known": feed}, "no known fields"),
    ]:
        with pytest.raises(stoker.ConfigError, match=message):
            streams.Preprocessor.load(path, other, **options)
    with pytest.raises(stoker.StokerError, match="cannot be written"):
        streams.Windows(feed, 4).save(path / "below a file")


def test_serving_knows_the_place_that_each_id_had_in_batches(path):
    frame = long_table().assign(zone=3)
    source = streams.Windows(streams.read(frame, id=["zone", "id"]), 4)
    source.save(path)
    feed = streams.read(frame.query("id == 'c'"), id=["zone", "id"])
    with streams.Preprocessor.load(path, feed) as live:
        assert live.categories == source.categories
        assert live.categories["id"].index(live.step().id) == 2


def test_a_feed_with_other_steps_than_in_training_is_warned_of(path):
    ticks = streams.read(long_table(hours=300), fields="x", id="id")
    streams.Windows(streams.resample(ticks, "6h", "mean"), 4).save(path)
    with pytest.warns(stoker.StokerWarning, match="1h apart, but in training they were 6h") as told:
        list(streams.Preprocessor.load(path, ticks))
    assert len(told) == 1
    with pytest.warns(stoker.StokerWarning, match="gives no window.*4 rows.*over 9h") as told:
        assert not list(streams.Preprocessor.load(path, streams.resample(ticks, "12h", "mean")))
    assert len(told) == 1


def test_both_sides_leave_out_the_windows_that_an_infinity_turns_into_nan(path):
    frame = long_table(ids="a", hours=30)
    frame.loc[10, "x"] = np.inf
    feed, stages = streams.read(frame, id="id"), [streams.ZScore()]
    with pytest.warns(stoker.StokerWarning, match=r"4 of \d+ windows hold NaN.*missing=\[inf"):
        streams.Windows(feed, 4, 0, stages)
    (source := streams.Windows(feed, 4, 0, stages, nan="drop")).save(path)
    assert by_key(streams.Preprocessor.load(path, feed)).keys() == samples_by_key(source).keys()
    streams.Windows(streams.read(frame, id="id", missing=np.inf), 4, 0, [streams.Fill(), *stages])


def test_a_subclass_of_a_built_in_stage_is_a_custom_one(path):
    class Smooth(streams.EMA):
        def __init__(self):
            super().__init__(2)

    feed = streams.read(long_table(), id="id")
    (source := streams.Windows(feed, 4, 0, [Smooth()])).save(path)
    with streams.Preprocessor.load(path, feed, stages=[Smooth()]) as live:
        assert_served_as_trained(by_key(live), samples_by_key(source))


def changed(**entries):
    return json.dumps(json.loads(VERSION_1.read_text()) | entries).encode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps(streams.ZScore()), "no recipe"),
        (VERSION_1.read_bytes()[:100], "cut off"),
        (b"[" * 100_000, "no recipe"),
        (changed(version=2), "version 2.*upgrade"),
        (changed(depth="many"), "depth must be"),
        (changed(stages=[{"stage": "os.system"}]), "damaged"),
        (changed(stages=[{"stage": "Diff", "color": 1}]), "damaged"),
        (changed(stages=[{"stage": "Standardize", "fields": ["x"]}]), "damaged|deviation"),
        (changed(known=None), "damaged"),
    ],
    ids=range(9),
)
def test_a_file_that_is_no_sound_recipe_is_refused(path, content, message):
    path.write_bytes(content)
    with pytest.raises(stoker.StokerError, match=rf"recipe\.json.*({message})"):
        streams.Preprocessor.load(path, streams.Push("x"))
