"""Python imports this as it starts, so the processes that tests start get the simulator too."""

from tests.devices.simulated_cuda.install import install

install()
