"""What the files, folders and classes of MNIST and its relatives are called."""

import re
import string
from typing import NamedTuple

from stoker.io.storage import Location

FOLDERS = ("raw", "MNIST/raw")  # Where torchvision downloads to.
# Its relatives' folders, and the one in EMNIST's own download. MNIST goes before them.
OTHER_FOLDERS = ("FashionMNIST/raw", "KMNIST/raw", "EMNIST/raw", "gzip")

_MERGED = string.digits + string.ascii_uppercase + "abdefghnqrt"
_EMNIST_CLASSES = {
    "balanced": _MERGED,
    "byclass": string.digits + string.ascii_uppercase + string.ascii_lowercase,
    "bymerge": _MERGED,
    "digits": string.digits,
    "letters": ("N/A", *string.ascii_lowercase),  # Its labels start at 1.
    "mnist": string.digits,
}
_FASHION_CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)
_KMNIST_CLASSES = ("o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo")
_match = re.compile(
    rf"(?:emnist-({'|'.join(_EMNIST_CLASSES)})-)?(train|t10k|test)-(images|labels)"
    r"[-.]idx[13]-ubyte(?:\.gz)?"
).fullmatch


class IdxName(NamedTuple):
    """What an idx file's name says."""

    variant: str  # Of EMNIST, or else empty.
    split: str
    kind: str

    @classmethod
    def of(cls, name: str) -> "IdxName | None":
        if not (found := _match(name.lower())) or (found[2] == "test" and not found[1]):
            return None
        return cls(found[1] or "", "train" if found[2] == "train" else "test", found[3])

    @property
    def prefix(self) -> str:
        if self.variant:
            return f"emnist-{self.variant}-{self.split}"
        return "train" if self.split == "train" else "t10k"


def usual_names(variant: str = "") -> list[str]:
    return [
        f"{IdxName(variant, split, '').prefix}-{kind}-ubyte{suffix}"
        for split in ("train", "test")
        for kind in ("images-idx3", "images.idx3", "labels-idx1", "labels.idx1")
        for suffix in ("", ".gz")
    ]


def classes_of(file: Location, variant: str) -> list[str]:
    """Fashion-MNIST and KMNIST have MNIST's own file names, so only their folders tell."""
    if variant:
        return list(_EMNIST_CLASSES[variant])
    folder = file.parent.parent if file.parent.name == "raw" else file.parent
    if "fashion" in (name := folder.name.lower()):
        return list(_FASHION_CLASSES)
    return list(_KMNIST_CLASSES if "kmnist" in name or "kuzushiji" in name else string.digits)
