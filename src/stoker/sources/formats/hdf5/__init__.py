"""HDF5 files, read in place. h5py reads their metadata, and whatever kernels cannot."""

from stoker.sources.formats.hdf5.source import HDF5

__all__ = ["HDF5"]
