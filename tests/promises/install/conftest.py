import json
import shutil

import h5py
import hdf5plugin
import numpy as np
import pandas as pd
import pytest
import zarr
from PIL import Image

from tests.promises.install.environment import ROOT, Environment, uv
from tests.promises.install.jobs import IMAGES, LABELS
from tests.servers.http_server import HttpServer
from tests.streams import postgres
from tests.textures.network.models import Model


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """It is built from the source distribution, which therefore must be whole too."""
    folder = tmp_path_factory.mktemp("wheel")
    uv("build", "--out-dir", folder, ROOT)
    [path] = folder.glob("*.whl")
    return path


@pytest.fixture(scope="session")
def user(tmp_path_factory):
    """The environment, beside the files and servers that its jobs read."""
    if not (programs := postgres.Server.find_programs()):
        pytest.skip("needs PostgreSQL")
    folder = tmp_path_factory.mktemp("user")
    write_inputs(folder)
    with HttpServer(folder) as http, postgres.Server(programs) as database:
        url = database.url.replace("postgresql:", "postgresql+psycopg:")
        pd.read_csv(folder / "series.csv", parse_dates=["time"]).to_sql("series", url, index=False)
        urls = {"http": http.url("rows.h5"), "postgres": database.url}
        (folder / "urls.json").write_text(json.dumps(urls))
        yield Environment(folder)
    shutil.rmtree(folder)


def write_inputs(folder):
    for name, codec in (("rows", {"compression": "gzip"}), ("bzip2", hdf5plugin.BZip2())):
        with h5py.File(folder / f"{name}.h5", "w") as file:
            file.create_dataset("image", data=IMAGES, chunks=(4, 3, 8, 8), **codec)
            file["label"] = LABELS
    for number, image in enumerate(IMAGES[:8]):
        path = folder / "photos" / "ab"[number // 4] / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40 + number, 30), tuple(image[:, 0, 0])).save(path, quality=100)
    zarr.save_group(folder / "rows.zarr", image=IMAGES, label=LABELS)
    pd.DataFrame({"label": LABELS}).to_parquet(folder / "rows.parquet")
    hours = pd.date_range("2024-01-01", periods=len(LABELS), freq="h", name="time")
    pd.DataFrame({"load": LABELS}, hours).to_csv(folder / "series.csv")
    (folder / "rows.txt").write_text("rows.h5\n")
    (folder / "net.prototxt").write_text(
        'layer { type: "HDF5Data" top: "label" '
        'hdf5_data_param { source: "rows.txt" batch_size: 16 } }'
    )
    model = Model(3, 8, 8)
    model.Relu(model.Conv("x", np.eye(3)[::-1].reshape(3, 3, 1, 1)))
    model.save(folder)
