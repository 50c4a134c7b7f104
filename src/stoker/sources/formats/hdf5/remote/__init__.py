"""HDF5 files at URLs. h5py reads them from memory, into which their bytes are fetched ahead."""

__all__: list[str] = []
