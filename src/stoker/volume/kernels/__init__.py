"""The work on one block, written once for the host and once for OpenCL and CUDA."""

__all__: list[str] = []
