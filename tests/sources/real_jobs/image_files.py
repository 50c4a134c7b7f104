"""Small sets of images for docs/recipes.md, as they are distributed, in the current folder."""

import io
import json
import zipfile
from pathlib import Path

import h5py
import numpy as np
import tifffile
from PIL import Image

from tests.sources.formats.members.support import write_tar
from tests.sources.formats.parquet.support import write as write_parquet

COUNT = 30
BIRDS = ["crow", "gull", "wren"]


def jpeg(number):
    pixels = np.random.default_rng(number).integers(256, size=(40, 24 + number, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG")
    return stream.getvalue()


def _write_table(path, header, name, labels=range(3)):
    """Its rows are not in the order of the names."""
    rows = (f"{name.format(COUNT - k)},{labels[k % 3]}\n" for k in range(COUNT))
    Path(path).write_text(f"{header}\n{''.join(rows)}")


def imagenet():
    for k in range(72):
        Path(f"imagenet/train/n{k % 3}").mkdir(parents=True, exist_ok=True)
        Path(f"imagenet/train/n{k % 3}/{k}.JPEG").write_bytes(jpeg(k))


def leaves():
    Path("leaves/train_images").mkdir(parents=True)
    for k in range(COUNT):
        Path(f"leaves/train_images/{COUNT - k}.jpg").write_bytes(jpeg(k))
    _write_table("leaves/train.csv", "image_id,label", "{}.jpg", BIRDS)


def voc():
    """The left of each photo is dark, and of class 0. Its right is bright, and of its own class."""
    for folder in ("ImageSets/Segmentation", "JPEGImages", "SegmentationClass"):
        Path("voc", folder).mkdir(parents=True)
    for k in range(COUNT):
        classes = np.zeros((40, 30 + 2 * k), np.uint8)
        classes[:, 15 + k :] = k + 1
        photo = Image.fromarray(np.where(classes, 200, 100).astype(np.uint8)).convert("RGB")
        photo.save(f"voc/JPEGImages/2007_{k:06}.jpg")
        mask = Image.fromarray(classes)
        mask.putpalette(bytes(range(256))[::-1] * 3)
        mask.save(f"voc/SegmentationClass/2007_{k:06}.png")
    names = "".join(f"2007_{k:06}\n" for k in range(COUNT))
    Path("voc/ImageSets/Segmentation/train.txt").write_text(names)


def coco():
    """Dark photos, some grey. Two in three have a white object, whose class is their number."""
    Path("coco/train2017").mkdir(parents=True)
    images, annotations = [], []
    for k in range(12):
        photo = Image.new("RGB" if k % 4 else "L", (60 + 5 * k, 70))
        if k % 3:
            photo.paste("white", (4 * k, 20, 4 * k + 30, 50))
            annotations.append({"image_id": 7 * k, "bbox": [4 * k, 20, 30.0, 30], "category_id": k})
        photo.save(f"coco/train2017/{7 * k:012}.jpg", quality=95)
        images.append({"id": 7 * k, "file_name": f"{7 * k:012}.jpg"})
    notes = {"images": images, "annotations": annotations[::-1]}
    Path("coco/instances_train2017.json").write_text(json.dumps(notes))


def div2k():
    Path("div2k").mkdir()
    for k in range(4):
        pixels = np.random.default_rng(k).integers(256, size=(200, 200 + 8 * k, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(f"div2k/{k:04}.png")


def videos():
    """A frame's red is its number, its green its video's, and its blue its class's."""
    for video, frame in np.ndindex(6, 12):
        folder = Path("videos", BIRDS[video % 2], f"take_{video}")
        folder.mkdir(parents=True, exist_ok=True)
        picture = Image.new("RGB", (20 + video, 16), (20 * frame, 20 * video, 20 * (video % 2)))
        picture.save(folder / f"frame_{frame}.jpg", quality=100)


def floods():
    """Each band is a thousand times the mask's class, plus its own number and one."""
    for folder in ("scenes", "masks"):
        Path("floods", folder).mkdir(parents=True)
    for k in range(4):
        mask = np.random.default_rng(k).integers(3, size=(50 + 10 * k, 70), dtype=np.uint8)
        bands = (1000 * mask[..., None].astype(int) + np.arange(1, 14)).astype(np.uint16)
        layout = {"photometric": "minisblack", "planarconfig": "contig"}
        tifffile.imwrite(f"floods/scenes/{k}_S2.tif", bands, **layout)
        tifffile.imwrite(f"floods/masks/{k}_label.tif", mask)
    Path("floods/scenes/1_S2.tif.aux.xml").write_text("<PAMDataset/>")


def isic():
    Path("isic").mkdir()
    with h5py.File("isic/train-image.hdf5", "w") as file:
        for k in range(COUNT):
            file[f"ISIC_{COUNT - k:07}"] = np.bytes_(jpeg(k))
    _write_table("isic/train-metadata.csv", "isic_id,target", "ISIC_{:07}")


def captions():
    for shard, numbers in enumerate((range(17), range(17, 20), range(20, COUNT))):
        members = {}
        for k in numbers:
            notes = json.dumps({"width": 24 + k}).encode()
            members |= {f"{k}.jpg": jpeg(k), f"{k}.txt": b"photo %d" % k, f"{k}.json": notes}
        write_tar(Path(f"captions/train-{shard:03}.tar"), members)


def birds():
    with zipfile.ZipFile("birds.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for k in range(COUNT):
            archive.writestr(f"birds/train/{BIRDS[k // 10]}/{k:02}.jpg", jpeg(k))
        archive.writestr("birds/val/wren/0.jpg", jpeg(0))


def food():
    Path("food/data").mkdir(parents=True)
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": BIRDS}}
    shards = {"train-0": range(19), "train-1": range(19, COUNT), "test-0": range(3)}
    for name, numbers in shards.items():
        images = [{"bytes": jpeg(k), "path": f"{k}.jpg"} for k in numbers]
        columns = {"image": images, "label": [k % 3 for k in numbers]}
        write_parquet(f"food/data/{name}.parquet", columns, features, row_group_size=4)


def gear():
    """Black photos, each with up to two white objects side by side."""
    Path("gear/data").mkdir(parents=True)
    images, objects = [], []
    for k in range(COUNT):
        pixels, boxes = np.zeros((120, 150 + k, 3), np.uint8), [[10, k, 50, 70], [90, 40, 50, 60]]
        for left, top, width, height in boxes[: k % 3]:
            pixels[top : top + height, left : left + width] = 255
        Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG", quality=95)
        images.append({"bytes": stream.getvalue(), "path": f"{k}.jpg"})
        bbox = np.array(boxes[: k % 3], float).tolist()
        objects.append({"bbox": bbox, "category": [1, 2][: k % 3]})
    columns, features = {"image": images, "objects": objects}, {"image": {"_type": "Image"}}
    write_parquet("gear/data/train-0.parquet", columns, features, row_group_size=4)


def pets():
    Path("pets").mkdir()
    for k in range(40):
        np.save(f"pets/{k}.npy", np.asarray(Image.open(io.BytesIO(jpeg(k)))).transpose(2, 0, 1))


def write_all():
    for write in (imagenet, leaves, voc, isic, captions, birds, food, gear, pets):
        write()
    for write in (coco, div2k, videos, floods):
        write()
