from tests.transforms.conftest import device, ptx

__all__ = ["device", "ptx"]
