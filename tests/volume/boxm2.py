"""boxm2's files, written and read from the description of the format alone."""

import itertools
import struct
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np

TYPES = {8: "boxm2_mog3_grey", 16: "boxm2_mog3_grey16"}
COLOUR_TYPES = {8: "boxm2_gauss_rgb", 16: "stoker_gauss_yuv16"}


@dataclass
class Block:
    id: tuple
    origin: tuple
    side: float
    shape: tuple
    splits: list  # For each tree, the set of its split nodes.
    alpha: np.ndarray
    mixtures: np.ndarray
    counts: np.ndarray
    levels: int = 4

    @property
    def suffix(self):
        return "id_{}_{}_{}.bin".format(*self.id)

    def leaves(self):
        """Each leaf's index in the data, lowest corner and side."""
        base = 0
        for place, splits in zip(np.ndindex(*self.shape), self.splits, strict=True):
            pending = [(0, self.origin + self.side * np.array(place), self.side)]
            while pending:
                node, corner, side = pending.pop()
                if node in splits:
                    for c in range(8):
                        half = np.array([c % 2, c // 2 % 2, c // 4]) * side / 2
                        pending.append((8 * node + 1 + c, corner + half, side / 2))
                else:
                    before = sum(split < (node - 1) // 8 for split in splits)
                    yield base + (node and 1 + 8 * before + (node - 1) % 8), corner, side
            base += 1 + 8 * len(splits)


def uniform_block(shape, side, alpha, grey, origin=(0, 0, 0), splits=None, id=(0, 0, 0)):
    """With 16-bit appearances of one component, whose deviation is 0.2."""
    splits = splits or [set() for _ in np.ndindex(*shape)]
    cells = sum(1 + 8 * len(nodes) for nodes in splits)
    record = np.array([round(65535 * grey), 13107, 65535, 0, 0, 0, 0, 0], np.uint16)
    contents = np.full(cells, alpha, np.float32), np.tile(record, (cells, 1))
    return Block(id, origin, side, shape, splits, *contents, np.zeros((cells, 4), np.uint16))


def random_block(random, id, origin, shape, side=0.25, bits=16):
    splits = [_random_splits(random) for _ in np.ndindex(*shape)]
    cells = sum(1 + 8 * len(nodes) for nodes in splits)
    alpha = (10 ** random.uniform(-3, 0.4, cells) / side).astype(np.float32)
    # From no component to three.
    kinds = np.array([(0, 0, 0), (1, 0, 0), (0.8, 0.2, 0), (0.6, 0.3, 0.1)])
    weights = kinds[random.integers(4, size=cells)]
    means, deviations = random.random((cells, 3)), random.uniform(0.03, 0.2, (cells, 3))
    records = np.dstack([means, deviations, weights]) * (weights > 0)[..., None]
    mixtures = np.rint(records.reshape(cells, 9)[:, :8] * (2**bits - 1)).astype(f"u{bits // 8}")
    counts = random.integers(1, 300, (cells, 4)) * (np.c_[weights, weights[:, 0]] > 0)
    return Block(id, origin, side, shape, splits, alpha, mixtures, counts.astype(np.uint16))


def _random_splits(random):
    splits = {0} if random.random() < 0.4 else set()
    for node in range(1, 73):
        if (node - 1) // 8 in splits and random.random() < 0.2:
            splits.add(node)
    return splits


def random_blocks(layout, seed=0, bits=16):
    random = np.random.default_rng(seed)
    return [
        random_block(random, (number, -1, 0), tuple(0.25 * np.array(corner)), shape, bits=bits)
        for number, (corner, shape) in enumerate(LAYOUTS[layout])
    ]


def random_colour_blocks(layout, seed=0, bits=16):
    random, blocks = np.random.default_rng(seed), random_blocks(layout, seed)
    for block in blocks:
        size = len(block.alpha), 4
        records = np.hstack([random.uniform(0.3, 0.7, size), random.uniform(0.03, 0.2, size)])
        block.mixtures = np.rint(records * (2**bits - 1)).astype(f"u{bits // 8}")
        block.counts = block.counts[:, 3:].copy()
    return blocks


# Each block's corner and shape, in trees.
LAYOUTS = {
    "single": [((0, 0, 0), (4, 3, 5))],
    # A grid with thin blocks at its edges and one missing, which distance would misorder.
    "uneven": [
        tuple(zip(*spans, strict=True))
        for spans in itertools.product([(0, 4), (4, 1)], [(0, 1), (1, 3)], [(0, 3), (3, 1)])
    ][1:],
    # No plane separates these.
    "pinwheel": [
        ((0, 0, 0), (3, 1, 4)),
        ((3, 0, 0), (1, 3, 4)),
        ((1, 3, 0), (3, 1, 4)),
        ((0, 1, 0), (1, 3, 4)),
        ((1, 1, 0), (2, 2, 4)),
    ],
}


def write(folder, blocks, version=2, header="<q3i4d4i"):
    folder.mkdir(parents=True, exist_ok=True)
    grey = blocks[0].counts.shape[1] == 4
    appearance = (TYPES if grey else COLOUR_TYPES)[8 * blocks[0].mixtures.itemsize]
    counts = "boxm2_num_obs" if grey else "boxm2_num_obs_single"
    lines = ["<scene>", '<scene_paths path="./" is_model_local="true"></scene_paths>']
    lines += ['<version number="2"/>'] if version == 2 else []
    lines += [f'<appearance apm="{name}"/>' for name in (appearance, counts)]
    for block in blocks:
        names = [f"id_{c}" for c in "ijk"] + [
            f"{n}_{c}" for n in ("origin", "dim", "num") for c in "xyz"
        ]
        values = [*block.id, *block.origin, *[block.side] * 3, *block.shape]
        attributes = " ".join(f'{n}="{v}"' for n, v in zip(names, values, strict=True))
        lines.append(f'<block {attributes} max_level="{block.levels}"/>')
        trees = _pack(block.splits)
        if version == 1:
            tail = bytes(4 * len(block.splits) + 14)
            size = struct.calcsize(header) + len(trees) + len(tail)
            fields = size, 1, block.levels, 100, *[block.side] * 3, 0, *block.shape, 0
            trees = struct.pack(header, *fields) + trees + tail
        (folder / block.suffix).write_bytes(trees)
        block.alpha.tofile(folder / f"alpha_{block.suffix}")
        block.mixtures.tofile(folder / f"{appearance}_{block.suffix}")
        block.counts.tofile(folder / f"{counts}_{block.suffix}")
    (folder / "scene.xml").write_text("\n".join([*lines, "</scene>"]))
    return folder


def _pack(all_splits):
    trees, base = b"", 0
    for splits in all_splits:
        bits = sum(1 << node - 1 for node in splits if node)
        trees += bytes([0 in splits]) + bits.to_bytes(9, "little") + struct.pack("<ixx", base)
        base += 1 + 8 * len(splits)
    return trees


def data_folder(folder):
    return folder / ElementTree.parse(folder / "scene.xml").find("scene_paths").get("path")


def read(folder):
    """A version 2 scene whose bases are running totals."""
    root, data = ElementTree.parse(folder / "scene.xml"), data_folder(folder)
    appearance, counts = (element.get("apm") for element in root.findall("appearance"))
    blocks = []
    for element in root.findall("block"):
        id = tuple(int(element.get(f"id_{c}")) for c in "ijk")
        suffix = "id_{}_{}_{}.bin".format(*id)
        trees = (data / suffix).read_bytes()
        splits = []
        for at in range(0, len(trees), 16):
            bits = trees[at] | int.from_bytes(trees[at + 1 : at + 10], "little") << 1
            splits.append({node for node in range(73) if bits >> node & 1})
        assert _pack(splits) == trees
        dtype = "<u2" if appearance.endswith("16") else "u1"
        block = Block(
            id,
            tuple(float(element.get(f"origin_{c}")) for c in "xyz"),
            float(element.get("dim_x")),
            tuple(int(element.get(f"num_{c}")) for c in "xyz"),
            splits,
            np.fromfile(data / f"alpha_{suffix}", "<f4"),
            np.fromfile(data / f"{appearance}_{suffix}", dtype).reshape(-1, 8),
            np.fromfile(data / f"{counts}_{suffix}", "<u2").reshape(
                -1, 1 if "single" in counts else 4
            ),
            int(element.get("max_level")),
        )
        blocks.append(block)
    return blocks
