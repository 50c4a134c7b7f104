import functools

import pytest

# Collected only when named, as `make test-torchvision` does in an environment of its own.
collect_ignore = ["with_torchvision"]


@pytest.fixture
def device(any_device, monkeypatch, request):
    """Each back end. OpenCL gets the thread layout of a GPU, and its kernels also go to NVRTC."""
    if any_device.kind == "opencl":
        request.getfixturevalue("ptx")
        monkeypatch.setattr(any_device, "is_processor", False)
    return any_device


@pytest.fixture
def ptx(opencl_device, compile_as_cuda, monkeypatch):
    """The PTX of each kernel that the test asks of the OpenCL device."""
    texts, compile_kernel = [], opencl_device.kernel

    def kernel(source, name, defines):
        texts.append(_ptx(compile_as_cuda, source, tuple(defines.items())))
        return compile_kernel(source, name, defines)

    monkeypatch.setattr(opencl_device, "kernel", kernel)
    return texts


@functools.cache
def _ptx(compile_as_cuda, source, defines):
    return compile_as_cuda(source, dict(defines))
