import gc
import os
import signal
from pathlib import Path

import hypothesis
import pytest
from hypothesis.internal.conjecture import providers

import stoker
from stoker.prefetch import limits, pool
from tests.servers.http_server import HttpServer
from tests.servers.nginx import Nginx
from tests.servers.seaweedfs import SeaweedFs

# Read when the driver loads. PoCL then shows three devices that run beside each other.
os.environ.setdefault("POCL_DEVICES", "pthread pthread pthread")
# A background job ignores SIGINT, and would pass that on to the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

COMPUTE_DEVICES = ["opencl", pytest.param("cuda", marks=pytest.mark.gpu)]
SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")
# It would also draw the literals of those of our modules that earlier tests happen to have
# imported. No setting turns that off.
providers.is_local_module_file = lambda path: False


@pytest.fixture(scope="session", autouse=True)
def no_container(tmp_path_factory):
    """No test depends on the limits of the container that it runs in."""
    limits.ROOT = tmp_path_factory.mktemp("no_container")


@pytest.fixture(scope="session", autouse=True)
def patient_pools():
    """A pause of the machine must not pass for stuck work, whose thread would be left behind."""
    pool._PATIENCE_SECONDS = 30


@pytest.fixture(scope="session", autouse=True)
def images_are_kept():
    """Collecting a test that imports the benchmarks turns that off for the whole process."""
    os.environ.pop("STOKER_KEEP_IMAGES", None)


@pytest.fixture
def no_earlier_garbage():
    """The collector passes over all that is older than the test.

    So it finalizes nothing that other tests left, and never stops all threads for long.
    """
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def no_gc_callbacks():
    """Hypothesis and JAX run Python as garbage is collected, where an interrupt is dropped."""
    callbacks, gc.callbacks[:] = gc.callbacks[:], []
    yield
    gc.callbacks[:] = callbacks


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real public files, which is kept beside the checkout."""
    if not SHARED_DATA.is_dir():
        pytest.skip("needs ../shared/data")
    return SHARED_DATA


@pytest.fixture
def http_server(tmp_path):
    """Our own server for `tmp_path`, over HTTP and S3. Set its `folder` to serve another."""
    with HttpServer(tmp_path) as server:
        yield server


@pytest.fixture
def nginx(tmp_path):
    """A real HTTP server for `tmp_path`."""
    if not Nginx.find_program():
        pytest.skip("needs nginx and its echo module")
    with Nginx(tmp_path, log=True) as server:
        yield server


@pytest.fixture(scope="session")
def seaweedfs():
    """A real S3, to which tests `upload` their files."""
    if not SeaweedFs.find_program():
        pytest.skip("needs SeaweedFS: `weed` on the PATH, or in build/seaweedfs/bin")
    with SeaweedFs() as server:
        yield server


@pytest.fixture(scope="session", params=COMPUTE_DEVICES)
def compute_device(request):
    """Each back end that runs C kernels."""
    return _device_or_skip(request.param)


@pytest.fixture(scope="session", params=["cpu", *COMPUTE_DEVICES])
def any_device(request):
    """The host, then each back end that runs C kernels."""
    return _device_or_skip(request.param)


@pytest.fixture(scope="session")
def opencl_device():
    return _device_or_skip("opencl")


@pytest.fixture(scope="session")
def opencl_devices():
    """Three OpenCL devices, each with its own context."""
    return [_device_or_skip(f"opencl:{index}") for index in range(3)]


@pytest.fixture(scope="session")
def compile_as_cuda():
    """`compile_as_cuda(source, defines=None)` gives PTX or fails with the log. It needs no GPU."""
    pytest.importorskip("cuda.bindings.nvrtc")
    from tests.devices.nvrtc import compile_as_cuda

    return compile_as_cuda


def _device_or_skip(name):
    try:
        return stoker.device(name)
    except stoker.DeviceError as error:
        if name in os.environ.get("STOKER_REQUIRE_DEVICES", "").split():
            raise
        pytest.skip(str(error))


def pytest_itemcollected(item):
    if "seaweedfs" in item.fixturenames:
        item.add_marker("slow_server")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    return _fail_skips_in_ci((yield), item)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_skips_in_ci((yield), collector)


def _fail_skips_in_ci(report, node):
    excuse = "real_gpu" if os.environ.get("STOKER_SIMULATED_CUDA") else "gpu"
    if report.skipped and os.environ.get("CI") and not node.get_closest_marker(excuse):
        report.outcome = "failed"
        report.longrepr = f"CI must not skip this test: {report.longrepr}"
    return report
