"""The jpeg workload from 2,000 real photos in 8 shards or one archive.

Then the shards through nginx on loopback, which delays each request and shares the cores.
"""

import io
import json
import tarfile
import tempfile
import time
import warnings
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import stoker
from benchmarks import measure
from benchmarks.datasets import made
from benchmarks.peers import harness
from benchmarks.peers import workloads as w
from benchmarks.suites import jpeg
from benchmarks.threads import epochs
from stoker import transforms as T
from tests.servers.nginx import Nginx

FIELDS = {"image": "jpg", "label": "cls"}
FOLDER, TAR = "Stoker, a folder", "Stoker, tar shards"
PARQUET, STREAMED = "Stoker, Parquet shards", "Stoker, Parquet beyond memory"

_SHARDS, _LEAD = 8, 1.7
# Five times the shards in this much `memory` go through the window.
_TIMES, _MEMORY = 5, "800MB"


def run(folder: Path) -> None:
    warnings.simplefilter("ignore", stoker.StokerWarning)
    data = made(folder / "shards", write_data)
    race_local(data, made(folder / "shards-parquet", lambda x: write_parquet(data, x)))
    race_remote(data)


def make_loader(source: stoker.Source, **options: object) -> stoker.Loader:
    crop = T.RandomResizedCrop(w.JPEG_SIDE, w.SCALE, w.RATIO)
    steps = [crop, T.RandomHorizontalFlip(), T.ToFloat(), T.Normalize(w.MEAN, w.STD)]
    return stoker.Loader(source, w.JPEG_BATCH, shuffle=True, transform={"image": steps}, **options)


def race_local(data: Path, tables: Path) -> None:
    sources = {
        FOLDER: stoker.ImageFolder(data / "classes"),
        TAR: stoker.Tar(data / "tar", FIELDS),
        PARQUET: stoker.Parquet(tables),
        "Stoker, a zip": stoker.ImageFolder(data / "stored.zip"),
        "Stoker, a deflated zip": stoker.ImageFolder(data / "deflated.zip"),
    }
    with harness.contenders("shards", data / "tar", harness.SHARD_PEERS) as peers:
        ours = {name: epochs(make_loader(source)) for name, source in sources.items()}
        many = stoker.Parquet(sorted(tables.glob("*.parquet")) * _TIMES)
        ours[STREAMED] = epochs(make_loader(many, memory=_MEMORY))
        rates = measure.race("shards", ours | peers, seconds=1)
    for name in list(ours)[1:]:
        what, share = name.removeprefix("Stoker, "), 0.85 if "Parquet" in name else 0.95
        measure.verdict(f"{what}, share of the folder", rates[name] / rates[FOLDER], at_least=share)
        if peers:
            lead = rates[name] / max(rates[peer] for peer in peers)
            measure.verdict(f"{what}, times the best peer", lead, at_least=_LEAD)


def race_remote(data: Path) -> None:
    paths = sorted((data / "tar").glob("*.tar"))
    with Nginx(data, 0.03) as server, tempfile.NamedTemporaryFile("w") as listed:
        urls = [server.url(f"tar/{path.name}") for path in paths]
        print(*urls, sep="\n", file=listed, flush=True)
        options, start = {"storage_options": server.storage_options}, time.perf_counter()
        remote = stoker.Tar(urls * _TIMES, FIELDS, **options)
        print(f"\nIndexing {len(remote):,} remote samples took {time.perf_counter() - start:.1f} s")
        sources = {"Stoker, local": stoker.Tar(paths * _TIMES, FIELDS), "Stoker, at 30 ms": remote}
        loaders = {name: make_loader(x, memory=_MEMORY) for name, x in sources.items()}
        with harness.contenders("remote_shards", Path(listed.name), ["webdataset"]) as peers:
            contenders = {name: epochs(loader) for name, loader in loaders.items()} | peers
            rates = measure.race("shards at 30 ms", contenders, rounds=3, seconds=1)
        for loader in loaders.values():
            loader.close()
    local, ours, *theirs = rates.values()
    measure.verdict("share of the local rate", ours / local, at_least=0.85)
    for rate in theirs:
        measure.verdict("times WebDataset", ours / rate, at_least=_LEAD)


def write_data(folder: Path) -> None:
    real = sorted(jpeg.REAL_PHOTOS.glob("*/*"))
    if real:
        jpeg.repeat(real, folder / "classes")
    else:
        print(f"{jpeg.REAL_PHOTOS} is missing, so the photos are generated")
        jpeg.write_workload(folder / "generated", real).rename(folder / "classes")
    photos = list(zip(*w.list_photos(folder / "classes"), strict=True))
    (folder / "tar").mkdir()
    for shard in range(_SHARDS):
        with tarfile.open(folder / "tar" / f"{shard}.tar", "w") as tar:
            for path, label in photos[shard::_SHARDS]:
                add_member(tar, Path(path).name, Path(path).read_bytes())
                add_member(tar, f"{Path(path).stem}.cls", b"%d" % label)
    for name, method in (("stored", zipfile.ZIP_STORED), ("deflated", zipfile.ZIP_DEFLATED)):
        with zipfile.ZipFile(folder / f"{name}.zip", "w", method) as archive:
            for path, _ in photos:
                archive.write(path, Path(path).relative_to(folder))


def write_parquet(data: Path, folder: Path) -> None:
    """As Hugging Face lays images out, in row groups of 100."""
    photos = list(zip(*w.list_photos(data / "classes"), strict=True))
    notes = {"huggingface": json.dumps({"info": {"features": {"image": {"_type": "Image"}}}})}
    for shard in range(_SHARDS):
        rows = [
            {"image": {"bytes": Path(path).read_bytes(), "path": Path(path).name}, "label": int(y)}
            for path, y in photos[shard::_SHARDS]
        ]
        table = pa.Table.from_pylist(rows, metadata=notes)
        pq.write_table(table, folder / f"{shard}.parquet", row_group_size=100)


def add_member(tar: tarfile.TarFile, name: str, data: bytes) -> None:
    info = tarfile.TarInfo(name)
    info.size = len(data)
    tar.addfile(info, io.BytesIO(data))
