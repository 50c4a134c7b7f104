"""Small data sets for docs/recipes.md, each in its project's layout, written to the current folder.

Chunks are tiny, so that a budget smaller than the data still mixes many of them.
"""

import io
from pathlib import Path

import h5py
import numpy as np
import scipy.sparse
import tifffile
import xarray
import zarr
from PIL import Image

CAMERAS = ["cam_high", "cam_left_wrist", "cam_right_wrist"]
LEVELS = [50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000]


def _store(group, name, values, rows=1, compression="gzip", **options):
    """With `compression=None` the dataset is contiguous, unless `chunks` says otherwise."""
    if compression:
        options = {"chunks": (rows, *values.shape[1:]), "compression": compression, **options}
    return group.create_dataset(name, data=values, **options)


def _new_file(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return h5py.File(path, "w")


def aloha(compression=None):
    rng = np.random.default_rng(1)
    for number, steps in enumerate([130, 60, 210, 101]):
        frames = []
        for pixels in rng.integers(0, 256, (3 * steps, 3 + number, 8, 3), np.uint8):
            Image.fromarray(pixels).resize((32, 24)).save(jpeg := io.BytesIO(), "JPEG", quality=50)
            frames.append(jpeg.getvalue())
        rows = np.array(frames).view(np.uint8).reshape(3, steps, -1)
        with _new_file(f"aloha/episode_{number}.hdf5") as file:
            file.attrs.update(sim=True, compress=True)
            file["compress_len"] = np.reshape([len(x) for x in frames], (3, steps)).astype("f4")
            for camera, padded in zip(CAMERAS, rows, strict=True):
                name = f"observations/images/{camera}"
                _store(file, name, padded, 1, compression, chunks=padded[:1].shape)
            for name in ("observations/qpos", "observations/qvel", "action"):
                file[name] = rng.normal(np.arange(14), 2, (steps, 14)).astype("f4")
            file["action"][:, 6] = 0  # A gripper that the task never uses.


def robomimic():
    rng = np.random.default_rng(2)
    with _new_file("lift.hdf5") as file:
        for number, steps in enumerate([1, 90, 7, 120, 64, 33, 80, 101, 55, 70, 95, 11]):
            demo = file.create_group(f"data/demo_{number}")
            demo.attrs["num_samples"] = steps
            images = rng.integers(0, 256, (steps, 20, 20, 3), np.uint8)
            _store(demo, "obs/agentview_image", images, min(steps, 4))
            demo["obs/robot0_eef_pos"] = rng.random((steps, 3))
            demo["actions"], demo["rewards"] = rng.random((steps, 7)), rng.random(steps)
        file["mask/valid"] = np.array(["demo_5", "demo_8"], "S")
        file["mask/train"] = np.array([f"demo_{k}" for k in (0, 1, 10, 11, 2, 3, 4, 6, 7, 9)], "S")


def pusht():
    rng = np.random.default_rng(3)
    ends = np.cumsum([5, 8, 17, *rng.integers(50, 200, 20)])
    root = zarr.open_group("pusht.zarr", mode="w", zarr_format=2)
    root.create_array("meta/episode_ends", data=ends)
    for name, row in {"keypoint": (9, 2), "state": (5,), "action": (2,)}.items():
        values = rng.random((ends[-1], *row), np.float32)
        root.create_array(f"data/{name}", data=values, chunks=(32, *row))


def _era5():
    rng = np.random.default_rng(4)
    time = np.arange("2015-12-01", "2017-01-10", 24, "datetime64[h]").astype("datetime64[ns]")
    grid = {"lat": np.linspace(-84, 84, 16), "lon": np.arange(32) * 11.25}
    z = rng.normal(np.arange(13)[:, None, None] * 1e3, 50, (len(time), 13, 16, 32))
    variables = {
        "z": (("time", "level", *grid), z.astype("f4")),
        "t2m": (("time", *grid), rng.normal(280, 9, (len(time), 16, 32)).astype("f4")),
        "lsm": (tuple(grid), rng.random((16, 32), np.float32)),
    }
    return xarray.Dataset(variables, {"time": time, "level": LEVELS, **grid})


def weatherbench():
    era5 = _era5()
    for folder, name in {"geopotential": "z", "2m_temperature": "t2m"}.items():
        Path("era5", folder).mkdir(parents=True)
        chunks = (*[1] * (era5[name].ndim - 2), 16, 32)
        storage = {name: {"zlib": True, "complevel": 1, "chunksizes": chunks}}
        storage["time"] = {"units": "hours since 1900-01-01", "dtype": "int32"}
        for year, part in era5[[name]].groupby("time.year"):
            path = f"era5/{folder}/{folder}_{year}_11.25deg.nc"
            part.to_netcdf(path, engine="h5netcdf", encoding=storage)
    era5[["lsm"]].to_netcdf("era5/constants.nc", engine="h5netcdf")


def weatherbench_2():
    era5 = _era5().transpose(..., "lon", "lat").rename(lon="longitude", lat="latitude")
    era5 = era5.rename(z="geopotential", t2m="2m_temperature", lsm="land_sea_mask")
    names = ["geopotential", "2m_temperature"]
    storage = {name: {"chunks": (1, *era5[name].shape[1:])} for name in names}
    era5.to_zarr("era5.zarr", zarr_format=2, encoding=storage)
    rng = np.random.default_rng(4)
    np.save("mean.npy", rng.normal([[[7e3]], [[1e4]], [[280]]], 5, (3, 16, 8)))
    np.save("std.npy", rng.uniform(5, 50, (3, 16, 8)))


def the_well(compression=None):
    rng = np.random.default_rng(5)
    for tcool, trajectories in {0.03: 16, 0.1: 12, 1.0: 20}.items():
        with _new_file(f"well/turbulent_radiative_layer_tcool_{tcool:.2f}.hdf5") as file:
            file.attrs.update(n_trajectories=trajectories, n_spatial_dims=2, tcool=tcool)
            file["scalars/tcool"] = np.float32(tcool)
            file["dimensions/time"] = np.arange(51, dtype="f4")
            for order, names in enumerate([["density", "pressure"], ["velocity"], []]):
                group = file.create_group(f"t{order}_fields")
                group.attrs["field_names"] = np.array(names, h5py.string_dtype())
                for name in names:
                    values = rng.random((trajectories, 51, 6, 8, *[2] * order), np.float32)
                    chunks = {"chunks": (1, 1, *values.shape[2:])} if compression else {}
                    dataset = _store(group, name, values, 1, compression, **chunks)
                    dataset.attrs.update(sample_varying=True, time_varying=True)


def fastmri(compression=None):
    rng = np.random.default_rng(6)
    for number, (coils, width) in enumerate([(4, 10), (6, 12), (4, 12), (2, 9)] * 3):
        slices = 30 + number
        kspace = rng.normal(0, 1e-4, (slices, coils, 16, 2 * width)).astype("f4").view("c8")
        target = rng.random((slices, 8, 8), np.float32)
        with _new_file(f"multicoil_train/file{1000000 + number}.h5") as file:
            _store(file, "kspace", kspace, 1, compression)
            file["reconstruction_rss"], file["ismrmrd_header"] = target, b"<ismrmrdHeader/>"
            file.attrs.update(max=float(target.max()), acquisition="CORPD_FBK", norm=0.1)


def nnunet():
    """A large organ and a tiny lesion, in opposite corners. The last two cases are too thin."""
    rng = np.random.default_rng(7)
    for number, shape in enumerate([*rng.integers(30, 36, (88, 3)), (13, 40, 40), (40, 12, 40)]):
        seg = np.zeros((1, *shape), np.int8)
        seg[:, :3, :3, :3], seg[:, -2, -2, -2] = 1, 2
        data = rng.integers(1, 128, (2, *shape)).astype(np.float32) / 64
        with _new_file(f"cases/case_{number}.h5") as file:
            for name, values in {"data": data, "seg": seg}.items():
                _store(file, name, values, chunks=(1, 12, 12, 12), compression_opts=1)


def atlas():
    rng = np.random.default_rng(8)
    kinds = [["B", "NK", "T"], ["T", "monocyte", "B"], ["platelet", "NK"]]
    for number, names in enumerate(kinds):
        counts = scipy.sparse.csr_matrix(rng.poisson(0.3, (3000 + number, 200)).astype("f4"))
        with _new_file(f"atlas/donor_{number}.h5ad") as file:
            _encoded(file, "anndata")
            rows = _encoded(file.create_group("X"), "csr_matrix", shape=counts.shape)
            for name in ("data", "indices", "indptr"):
                _store(rows, name, getattr(counts, name), 500)
            for name, length in zip(("obs", "var"), counts.shape, strict=True):
                frame = _encoded(file.create_group(name), "dataframe", "0.2.0", _index="_index")
                frame["_index"] = [f"{name}{k}" for k in range(length)]
            label = file.create_group("obs/cell_type")
            _encoded(label, "categorical", "0.2.0", ordered=False)
            label["codes"] = rng.integers(len(names), size=counts.shape[0], dtype=np.int8)
            label["categories"] = names


def _encoded(node, kind, version="0.1.0", **attributes):
    node.attrs.update({"encoding-type": kind, "encoding-version": version}, **attributes)
    return node


def particles():
    rng = np.random.default_rng(9)
    lengths = rng.lognormal(np.log(12), 1, 4000).astype(int)
    with _new_file("events.h5") as file:
        _store(file, "hits", rng.random((lengths.sum(), 4), np.float32), 64)
        file["hit_offsets"], file["label"] = np.cumsum([0, *lengths]), rng.integers(5, size=4000)


def speech():
    rng = np.random.default_rng(10)
    with _new_file("speech.h5") as file:
        waves = file.create_dataset("wave", (1500,), h5py.vlen_dtype(np.int16))
        for row, length in enumerate(rng.lognormal(np.log(800), 0.6, 1500).astype(int)):
            waves[row] = rng.integers(-3000, 3000, length, np.int16)
        file["speaker"] = rng.integers(40, size=1500)


def runs():
    rng = np.random.default_rng(11)
    for number in range(3):
        columns = [*rng.random((2, 12_000), np.float32), rng.random(12_000) < 0.03]
        with _new_file(f"run_{number}.h5") as file:
            _store(file, "events", np.rec.fromarrays(columns, names="pt,eta,signal"), 32)


def real_and_simulated():
    rng = np.random.default_rng(12)
    with _new_file("real.h5") as file:
        _store(file, "image", rng.integers(0, 256, (2000, 3, 8, 8), np.uint8), 2)
        file["label"] = rng.integers(10, size=2000)
    root = zarr.open_group("simulated.zarr", mode="w")
    renders = rng.integers(0, 256, (200, 3, 8, 8), np.uint8)
    root.create_array("render", data=renders, chunks=(2, 3, 8, 8))
    root.create_array("class", data=rng.integers(10, size=200))


def station():
    rng = np.random.default_rng(13)
    with _new_file("station.h5") as file:
        _store(file, "state", rng.normal(0, 0.1, (4000, 24)).cumsum(axis=0).astype("f4"), 8)
        _store(file, "wind", rng.normal(0, 5, (4000, 2)).astype("f4"), 8)


def ligo():
    with _new_file("ligo.h5") as file:
        _store(file, "strain/Strain", np.random.default_rng(14).normal(0, 1e-19, 16 * 4096), 2048)


def eurosat():
    rng = np.random.default_rng(0)
    for number in range(10):
        path = Path("eurosat", ["Forest", "River"][number % 2], f"{number}.tif")
        path.parent.mkdir(parents=True, exist_ok=True)
        bands = rng.integers(0, 300 * np.arange(1, 14), (64, 64, 13)).astype("u2")
        tifffile.imwrite(path, bands, photometric="minisblack", planarconfig="contig")


def microscopy():
    rng = np.random.default_rng(0)
    Path("cells").mkdir()
    for number in range(5):
        stack = rng.integers(0, 4096, (3, 2, 70 + number, 90), "u2")
        tifffile.imwrite(f"cells/{number}.tif", stack, imagej=True, metadata={"axes": "ZCYX"})


def fineweb():
    """As llm.c writes it. Gives each shard's tokens."""
    rng = np.random.default_rng(12)
    shards = [rng.integers(0, 50_257, count, np.uint16) for count in (20_000, 8193, 8192)]
    Path("fineweb").mkdir()
    for number, tokens in enumerate(shards):
        header = np.pad([20240520, 1, len(tokens)], (0, 253)).astype("<i4")
        Path(f"fineweb/train_{number:06}.bin").write_bytes(header.tobytes() + tokens.tobytes())
    return shards


def write_all():
    for write in (
        *(aloha, robomimic, pusht, weatherbench, weatherbench_2, the_well, fastmri, nnunet, atlas),
        *(particles, speech, runs, real_and_simulated, station, ligo, eurosat, microscopy),
        fineweb,
    ):
        write()
