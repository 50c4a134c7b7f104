"""Stoker keeps accelerators fed."""

from stoker import transforms
from stoker.devices import device
from stoker.errors import ConfigError, DataError, DeviceError, StokerError, StokerWarning
from stoker.fields import Field
from stoker.loader import Loader
from stoker.sources.combined import concat, join
from stoker.sources.formats.arrays import Arrays
from stoker.sources.formats.cifar import Cifar
from stoker.sources.formats.dataset import from_dataset
from stoker.sources.formats.hdf5 import HDF5
from stoker.sources.formats.image_folder import ImageFolder
from stoker.sources.formats.members.files import Files
from stoker.sources.formats.members.tar import Tar
from stoker.sources.formats.mnist import Mnist
from stoker.sources.formats.parquet import Parquet
from stoker.sources.formats.zarr import Zarr
from stoker.sources.opening import open
from stoker.sources.source import Source

__version__ = "0.1.0"

__all__ = [
    "HDF5",
    "Arrays",
    "Cifar",
    "ConfigError",
    "DataError",
    "DeviceError",
    "Field",
    "Files",
    "ImageFolder",
    "Loader",
    "Mnist",
    "Parquet",
    "Source",
    "StokerError",
    "StokerWarning",
    "Tar",
    "Zarr",
    "concat",
    "device",
    "from_dataset",
    "join",
    "open",
    "transforms",
]
