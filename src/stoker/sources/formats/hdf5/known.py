"""What is looked up once for an open file, and then serves all its datasets."""

from typing import Any, NamedTuple

import h5py
import numpy as np

from stoker.io.file import File
from stoker.io.remote.file import RemoteFile
from stoker.sources.formats.hdf5.access import file_of
from stoker.sources.formats.hdf5.dimensions import Dimensions
from stoker.sources.formats.hdf5.dtypes import is_verbatim


class Home(NamedTuple):
    """The file in which a dataset lies."""

    file: File | RemoteFile
    user_block: int  # The bytes before HDF5's own.


class Known:
    """It also serves the files that links lead to. Other files may share its `types`."""

    def __init__(self, types: dict[bytes, tuple[np.dtype[Any], bool]] | None = None) -> None:
        self.dimensions, self.types = Dimensions(), {} if types is None else types
        self._homes: dict[Any, Home] = {}

    def home_of(self, dataset: Any) -> Home:
        if (number := dataset.id.fileno) not in self._homes:
            properties = h5py.h5i.get_file_id(dataset.id).get_create_plist()
            self._homes[number] = Home(file_of(dataset), properties.get_userblock())
        return self._homes[number]

    def type_of(self, dataset: Any) -> tuple[np.dtype[Any], bool]:
        """For a dataset's id: its dtype, and whether items are stored as NumPy lays them out."""
        stored = dataset.get_type()
        if (key := stored.encode()) not in self.types:
            self.types[key] = (dtype := stored.dtype), is_verbatim(stored, dtype)
        return self.types[key]
