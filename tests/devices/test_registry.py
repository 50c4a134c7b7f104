"""Naming devices, and saying why one does not work."""

import sys

import pytest

import stoker
from stoker.devices.cuda_extra import cuda_extra
from stoker.devices.registry import survey
from tests.devices.support import run_python

FAILURES = """
from stoker.devices.registry import survey
for status in survey():
    if not status.works:
        print(status.name, "|", status.detail)
"""


def failures(prelude="", **variables):
    lines = run_python(prelude + FAILURES, **variables).splitlines()
    return dict(line.split(" | ", 1) for line in lines if " | " in line)


@pytest.mark.parametrize("name", ["gpu", "", "cuda:", "cuda:-1", "opencl:0:0", 0, None])
def test_an_unknown_name_lists_the_kinds(name):
    with pytest.raises(stoker.DeviceError, match=r"the kinds are cpu, .*opencl"):
        stoker.device(name)


def test_importing_stoker_loads_no_driver():
    modules = run_python("import sys, stoker; stoker.device('cpu'); print(*sys.modules)").split()
    assert not {"pyopencl", "cupy", "torch", "jax"} & set(modules)


def test_the_survey_lists_each_working_device(opencl_devices):
    working = {status.name: status.detail for status in survey() if status.works}
    assert "cpu" in working
    for device in opencl_devices:
        assert device.description in working[device.name]


def test_a_missing_package_names_its_extra():
    reasons = failures("import sys; sys.modules.update(pyopencl=None, cupy=None)")
    assert 'pip install ".[opencl]"' in reasons["opencl"]
    assert 'pip install ".[cuda1' in reasons["cuda"]


@pytest.mark.parametrize(
    ("line", "extra"),
    [
        ("cuda: Optional[str] = '13.0'", "cuda13"),
        ("cuda: Optional[str] = '12.8'", "cuda12"),
        ('cuda = "13.2"', "cuda13"),
        ("cuda: Optional[str] = None\nhip = '13.0'", "cuda12"),
        (None, "cuda12"),
    ],
)
def test_the_cuda_extra_matches_pytorch_which_is_not_imported(tmp_path, monkeypatch, line, extra):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch" / "__init__.py").write_text("raise AssertionError('imported')")
    if line:
        (tmp_path / "torch" / "version.py").write_text(f"__all__ = ['cuda']\n{line}\n")
    monkeypatch.syspath_prepend(tmp_path)
    for module in ("torch", "stoker.devices.cuda"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(stoker.DeviceError, match=rf'pip install "\.\[{extra}\]"'):
        stoker.device("cuda:98")


def test_the_cuda_extra_without_pytorch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert cuda_extra() == "cuda12"


def test_a_missing_driver_says_what_to_install(tmp_path):
    pytest.importorskip("pyopencl")
    pytest.importorskip("cupy")
    reasons = failures(OCL_ICD_VENDORS=str(tmp_path), CUDA_VISIBLE_DEVICES="")
    assert "pocl-opencl-icd" in reasons["opencl"]
    assert "install its driver" in reasons["cuda"]
