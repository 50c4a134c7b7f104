"""Caffe's files, checkpoints, and what streams, textures and volumes read."""

import csv
import gzip
import io
import json
import shutil
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import stoker
from stoker import streams, volume
from stoker.textures.network import saving
from stoker.textures.network.importing import calibration, floats
from stoker.textures.network.importing.reader import OnnxModel
from stoker.textures.network.running.plan import Plan
from stoker.volume import orbits, viewpoints
from stoker.volume.photos.calibration import read_points
from tests.loader.support import checked_ids, write_counting
from tests.stress.caps import SCALE
from tests.stress.damage.harms import in_bytes, in_json, in_words
from tests.stress.damage.trials import ROWS, UNKNOWN, Specimen, by_row, numbers
from tests.textures.network import models
from tests.volume.photos import test_formats, test_views

_TESTS = Path(__file__).parents[2]
_PROTOTXT = """
layer {
  name: "input"  type: "HDF5Data"  top: "x"  top: "y"
  include { phase: TRAIN  min_level: 0 }
  hdf5_data_param { source: "train.txt"  batch_size: 3  shuffle: false }
}
layer { name: "loss"  type: "Softmax"  bottom: "x"  loss_weight: 0.5 }
"""


def caffe(folder):
    """Damage may lose a line of the list, but each row that comes must be one of the files'."""
    names = [x.name for x in write_counting(folder, [4] * (2 + SCALE))]
    (listing := folder / "train.txt").write_text("\n".join(names))
    (prototxt := folder / "net.prototxt").write_text(_PROTOTXT)

    def read(dice):
        with stoker.Loader.from_caffe(prototxt, loop=False, batch_size=4) as loader:
            batches = [x for x in loader if x.keys() == {"x", "y"}]
        return {("y", row): True for batch in batches for row in checked_ids(batch)}

    return Specimen({listing: in_words, prototxt: in_words}, read)


def checkpoint(folder, **options):
    """Whatever is accepted must lead to sound rows, each once, and as many as were promised."""
    source = stoker.HDF5(write_counting(folder, [10 * ROWS]))
    make = partial(stoker.Loader, source, ROWS, shuffle=True, **options)
    with make(shard=(0, 2)) as first, make() as second:
        next(iter(first))
        second.load_state_dict(first.state_dict())
        next(iter(second))
        (path := folder / "state.json").write_text(json.dumps(second.state_dict()))

    def read(dice):
        try:
            state = json.loads(path.read_bytes())
        except ValueError:
            state = None
        with make() as loader:
            loader.load_state_dict(state)
            promised = loader.remaining
            ids = [row for batch in loader for row in checked_ids(batch)]
        assert len(set(ids)) == len(ids) == (promised or len(source))  # Or the next epoch.
        return by_row({"ids": [ids]})

    return Specimen({path: in_json}, read, UNKNOWN, named="state|no field")


def _series():
    times = pd.date_range("2024-01-01", periods=ROWS, freq="h")
    return pd.DataFrame({"time": times, "x": numbers() / 4, "promo": numbers(seed=1), "size": 9})


def _read_feed(path):
    """Rows by their time, since damage may lose or move some."""
    feed = streams.read(path, time="time", fields=["x", "promo"])
    times, values = feed.load()
    return {
        ("rows", (int(t), *map(repr, x.tolist()))): True for t, x in zip(times, values, strict=True)
    }


class _HasRow:
    def __init__(self, frame):
        times = pd.to_datetime(frame["time"], format="mixed", errors="coerce", utc=True)
        values = [[repr(_number(x)) for x in frame[name]] for name in ("x", "promo")]
        self._rows = set(zip((x.value for x in times), *values, strict=True))

    def __getitem__(self, row):
        return row in self._rows


def _number(cell):
    try:
        return float(cell)
    except (TypeError, ValueError):
        return float("nan")


def stream_file(folder, name):
    text, path = _series().to_csv(index=False).encode(), folder / name

    def reference():
        if path.suffix == ".parquet":
            return {"rows": _HasRow(pd.read_parquet(path))}
        lines = io.StringIO(path.read_text(errors="replace"))
        return {"rows": _HasRow(pd.DataFrame(csv.DictReader(lines)))}

    if path.suffix == ".parquet":
        _series().to_parquet(path, row_group_size=ROWS // 2)
    else:
        path.write_bytes(gzip.compress(text, mtime=0) if path.suffix == ".gz" else text)
    harm = in_words if path.suffix == ".csv" else in_bytes()
    return Specimen({path: harm}, lambda _: _read_feed(path), path.suffix != ".gz" and reference)


def recipe(folder):
    path = Path(shutil.copy(_TESTS / "streams/recipe_v1.json", folder))
    frame = _series().assign(id="a")
    feed, plans = streams.read(frame[:4], id="id"), streams.read(frame[["time", "promo"]])

    def read(dice):
        with streams.Preprocessor.load(path, feed, known=plans) as live:
            return by_row({"windows": [x.values.copy() for x in live]})

    return Specimen({path: in_json}, read, UNKNOWN)


def _in_floats(graph, levels):
    """The network's result. It is planned too, which is all that depends on the file."""
    Plan(graph, levels, 2048)
    tensors = [np.linspace(-1, 1, np.prod(graph.shapes[0]), dtype="f4").reshape(graph.shapes[0])]
    for layer in graph.layers:
        values = floats.evaluate(layer, [tensors[x] for x in layer.inputs])
        activation = getattr(layer, "activation", None)
        tensors.append(floats.activate(activation, values) if activation else values)
    return tensors[-1].ravel()


def network(folder, whole):
    path = Path(shutil.copy(_TESTS / "textures/network/version_1.network", folder))
    with zipfile.ZipFile(path) as archive:
        members = [Path(archive.extract(x, folder)) for x in archive.namelist()]

    def read(dice):
        if not whole:
            with zipfile.ZipFile(path, "w") as archive:
                for member in members:
                    archive.write(member, member.name)
        return by_row({"result": [_in_floats(*saving.load(path)[:2])]})

    if whole:
        return Specimen({path: in_bytes(b"PK", reach=50)}, read)
    return Specimen({members[0]: in_json}, read, UNKNOWN)


class _Near:
    """Equal to any values within rounding of its own."""

    def __init__(self, values):
        self.values = values

    def __eq__(self, other):
        other = getattr(other, "values", other)
        return np.shape(other) == self.values.shape and np.allclose(other, self.values, atol=1e-3)

    def __repr__(self):
        return repr(self.values)


def onnx(folder):
    path = models.every_layer().save(folder)
    image = np.linspace(-1, 1, 360, dtype="f4").reshape(3, 12, 10)

    def read(dice):
        graph = OnnxModel(path).graph(image.shape)
        return by_row({"result": [_Near(_in_floats(graph, calibration.calibrate(graph, [image])))]})

    def reference():
        return {"result": [models.reference(path, [image]).ravel()]}

    harm = in_bytes(b"pads|strides|kernel_shape|group|axis|transB|constant_", reach=24)
    return Specimen({path: harm}, read, reference)


def scene(folder, version, pattern):
    shutil.copytree(_TESTS / f"volume/scene_version_{version}", folder, dirs_exist_ok=True)

    def read(dice):
        opened = volume.Scene.open(folder)
        orbits.Orbit.of(opened).cameras(2), viewpoints.of(opened)
        opened.save(folder / "copy")
        leaves = [opened.leaves(block) for block in opened.blocks]
        return by_row({x: [getattr(y, x) for y in leaves] for x in ("centre", "density", "colour")})

    harms = {".bin": in_bytes(), ".json": in_json, ".xml": in_words}
    harms = {x: harms[x.suffix] for x in sorted(folder.glob(pattern))}
    return Specimen(
        harms,
        read,
        UNKNOWN if pattern == "scene.xml" else None,
        f"{folder.name}|<metadata>|<scene_paths>",
    )


def cameras(folder, write):
    """Any camera that is accepted must be one: finite, and turned by a rotation."""
    write(folder)

    def read(dice):
        views, points = volume.read_views(folder), read_points(folder)
        for view in views:
            camera = view.camera
            assert all(np.isfinite(x).all() for x in (camera.K, camera.t, view.image, points))
            assert np.allclose(camera.R @ camera.R.T, np.eye(3), atol=0.02)
        return by_row({x: [getattr(y.camera, x) for y in views] for x in "KRt"})

    harms = {".bin": in_bytes(), ".json": in_json, ".txt": in_words}
    harms = {x: harms[x.suffix] for x in sorted(folder.rglob("*")) if x.suffix in harms}
    return Specimen(harms, read, UNKNOWN)


_LENS = {"fl_x": 10, "camera_angle_y": 0.6, "w": 8, "h": 6, "cx": 4, "k1": 0.1}
KINDS = {
    "caffe": caffe,
    "checkpoint": checkpoint,
    "checkpoint of a window": partial(checkpoint, memory=f"{45 * SCALE}kB"),
    "checkpoint of buckets": partial(checkpoint, memory=f"{45 * SCALE}kB", bucket_by="y"),
    "stream csv": partial(stream_file, name="a.csv"),
    "stream csv packed": partial(stream_file, name="a.csv.gz"),
    "stream parquet": partial(stream_file, name="a.parquet"),
    "stream recipe": recipe,
    "network": partial(network, whole=True),
    "network description": partial(network, whole=False),
    "onnx": onnx,
    "scene 1": partial(scene, version=1, pattern="*/*"),
    "scene 2": partial(scene, version=2, pattern="*/*"),
    "scene description": partial(scene, version=2, pattern="scene.xml"),
    "middlebury": partial(cameras, write=test_views.middlebury),
    "colmap text": partial(cameras, write=test_views.colmap),
    "colmap binary": partial(cameras, write=test_formats.binary),
    "nerf": partial(cameras, write=partial(test_formats.transforms, **_LENS)),
}
