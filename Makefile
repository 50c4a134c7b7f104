PYTHON ?= python3
BIN := .venv/bin
STOKER_PEERS ?= .peers
EXTRAS := caffe,gl,gles,hdf5-filters,meshes,onnx,opencl,parquet,plot,postgres,remote,streams,zarr
TORCHVISION_TESTS := tests/transforms/with_torchvision
# These start many processes, each of which imports a framework or compiles its kernels.
PROCESS_TESTS := tests/loader/distributed tests/native/test_disk_cache.py tests/loader/test_stress.py \
	tests/cli/test_demo.py tests/io/test_cache_damage.py \
	tests/frameworks tests/loader/sharing/test_processes.py tests/stress
OTHER_PRODUCTS := tests/streams tests/textures tests/volume
# Poisoning runs Python as a lease ends, where the tests of Ctrl-C would lose their interrupts.
# The others are slow, and are about processes, requests or metadata, not about kernels.
UNCHECKED_TESTS := tests/loader/test_interrupts.py tests/loader/distributed tests/loader/sharing \
	tests/loader/test_absurd_arguments.py tests/loader/test_failures.py tests/loader/report \
	tests/sources/real_jobs tests/sources/formats/zarr/test_stores.py \
	$(addprefix tests/sources/formats/hdf5/,remote test_many_files.py test_opening.py)

# Tests start hundreds of processes, and each would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-products test-processes test-servers test-checked test-simulated-cuda test-oclgrind test-torchvision test-versions test-released test-install test-gpu stress lint docs bench speed peers

demo: .venv/installed
	$(BIN)/python -m benchmarks.demo $(if $(DATA),"$$DATA")

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2 -m "not slow_server" $(addprefix --ignore=,$(OTHER_PRODUCTS) $(PROCESS_TESTS))

test-products: .venv/installed-dev
	$(BIN)/pytest -q -n 2 $(OTHER_PRODUCTS)

test-processes: .venv/installed-dev
	$(BIN)/pytest -q -n 2 $(PROCESS_TESTS)

# Those in tests/stress start a process of their own, which has the caps and the memory checks.
stress: .venv/installed-dev
	STOKER_STRESS=10 $(BIN)/pytest -q -n 2 --timeout=0 $(or $(ONLY),tests/stress tests/loader/test_stress.py)

# SeaweedFS is slow to start, so one process runs all of its tests.
test-servers: .venv/installed-dev
	$(BIN)/pytest -q -rs -m slow_server

# A bad access ends the process, so pytest must not hold back what it writes to descriptor 2.
test-checked: .venv/installed-dev
	STOKER_CHECKED=1 $(BIN)/pytest -q -n 2 --capture=sys $(addprefix --ignore=,$(UNCHECKED_TESTS)) \
		-m "not slow_server" tests/loader tests/sources tests/prefetch tests/codecs

# The `gpu` tests, through the real CuPy on a simulated driver. It needs g++.
test-simulated-cuda: .venv/installed-dev
	$(BIN)/python -m pytest -q -rs -n 2 -m gpu -p tests.devices.simulated_cuda.plugin $(ONLY)

# Without the optimiser, Oclgrind sees each access just as the source has it.
test-oclgrind: .venv/installed-dev
	PYOPENCL_NO_CACHE=1 oclgrind --data-races --uniform-writes --check-api --max-errors 1000000 \
		--build-options -cl-opt-disable $(BIN)/pytest -q tests/devices/oclgrind/check_*.py

test-torchvision: build/torchvision/installed build/resnet18.a1_in1k/model.safetensors
	build/torchvision/bin/pytest -q -rs -n 2 $(TORCHVISION_TESTS)

# The built wheel, beside the newest and the lowest libraries, and without the GIL. It needs micromamba.
test-versions: .venv/installed-dev
	PATH="$(abspath $(BIN)):$$PATH" $(MAKE) -j 2 --output-sync wheel-newest wheel-lowest wheel-free-threaded

wheel-%:
	.ci/test-wheel $*

test-released: .venv/installed-dev
	$(BIN)/pytest -q -rs tests/promises/released

# One process, so that all its tests share one environment's kernels.
test-install: .venv/installed-dev build/torchvision/installed
	$(BIN)/pytest -q -rs tests/promises/install

# For a machine with an NVIDIA GPU. It installs nothing: PYTHON needs CuPy, PyTorch and the test tools.
# The benchmarks run even if a test fails, or cannot be imported for want of some other extra.
test-gpu: export PYTHONPATH := src$(if $(PYTHONPATH),:$(PYTHONPATH))
test-gpu:
	STOKER_REQUIRE_DEVICES=cuda $(PYTHON) -m pytest -q -rs -m gpu --continue-on-collection-errors $(ONLY); \
	tests=$$?; $(PYTHON) -m benchmarks devices machine && exit $$tests

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	$(BIN)/python -m docs.site
	$(BIN)/python -m mkdocs build

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks $(ONLY)

# Measures and rewrites every figure in the docs. It wants all peers, and an idle machine.
speed: .venv/installed-dev
	$(BIN)/python -m benchmarks.page

# The loaders that benchmarks compare with, each in an environment of its own: about 15 GB.
peers:
	$(MAKE) $(foreach peer,$(or $(ONLY),torch dali tf ffcv),$(STOKER_PEERS)/$(peer)/installed)

$(STOKER_PEERS)/%/installed: benchmarks/peers/requirements/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q --no-compile -r $<
	touch $@

build/torchvision/installed: pyproject.toml $(TORCHVISION_TESTS)/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q --no-compile -e . -r $(TORCHVISION_TESTS)/requirements.txt
	touch $@

build/%/model.safetensors: | build/torchvision/installed
	build/torchvision/bin/hf download --quiet --local-dir $(@D) timm/$* config.json $(@F)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-dev: .venv/installed requirements-dev.txt
	$(BIN)/pip install -q -e ".[$(EXTRAS)]" -r requirements-dev.txt
	touch $@
