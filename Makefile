# Targets work in $(VENV), and install there the Python packages that are missing.
PYTHON ?= python3
VENV ?= .venv
BUILD ?= build
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
# Each worker takes some of the GPU's memory.
PYTEST_JOBS ?= $(shell echo $$(( $(JOBS) < 4 ? $(JOBS) : 4 )))
# SANITIZE=full runs all the GoogleTest cases for the host that way, and not a sample.
SANITIZE ?= quick
FUZZ_SECONDS ?= 600
# The oldest NVRTC that is supported, those of PyTorch's CUDA 12 builds, and the newest.
NVRTC_RELEASES ?= 12.1 12.6 12.8 13

OUTER_PYTHON := $(shell $(PYTHON) -c 'import sys; print(sys.executable)')
OUTER_SCRIPTS := $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("scripts"))')
export VIRTUAL_ENV := $(abspath $(VENV))
export PATH := $(VIRTUAL_ENV)/bin:$(OUTER_SCRIPTS):$(PATH)
export CMAKE_BUILD_PARALLEL_LEVEL ?= $(JOBS)
export SOFTLIGHT_TEST_LIBRARY ?= $(abspath $(BUILD))/test/lib/libsoftlight.so
export WHEEL_TOOLS := $(abspath $(BUILD))/wheel/tools

# Through env, because make itself looks programs up in the PATH that it was started with.
RUN := env
INSTALL_MISSING := $(RUN) python tools/install_missing.py
INSTALL_SOFTLIGHT := $(RUN) python -m pip install . --no-build-isolation --no-deps --no-index \
  --disable-pip-version-check
CONDA_CREATE := micromamba create --yes --quiet --override-channels --channel conda-forge
FOR_WHEEL := $(RUN) PATH="$(WHEEL_TOOLS)/bin:$$PATH" CFLAGS= CXXFLAGS= LDFLAGS=

WITH_NVRTC = SOFTLIGHT_NVRTC="$${SOFTLIGHT_NVRTC:-$$(python tools/find_nvrtc.py)}"
CTEST := $(RUN) ctest --parallel $(JOBS) --output-on-failure --no-tests=error
# Idle OpenMP threads would spin on the cores that the other workers need.
# Tests start many processes, each of which would compile PyTorch anew with no bytecode cache.
PYTEST := OMP_WAIT_POLICY=passive PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX=$(abspath $(BUILD))/pycache \
  python -m pytest -n $(PYTEST_JOBS) --dist loadfile
# The folders of tests/ that concern the CPU, and the tests in them that do not.
CPU_TESTS := support core cpu dense loss divergence selection sparse api fuzz
NOT_CPU := [Gg]pu|emulated|Kernels\.|Api.install
# The tests that together compile a kernel of every schedule and family.
EVERY_KERNEL := CompilesEverySchedule/sm_90|^DenseKernels|^DivergenceKernels|^SelectionKernels|^SparseKernels.(All|TheUsual)

# The Python tests that also run without libtorch's private symbols.
WITHOUT_INTERNALS := $(patsubst %,tests/python/test_%.py,torch torch_limits torch_switch \
  torch_switch_dense saved_tensors)
# Those that run under the newest PyTorch, which is served without them too.
UNDER_NEWEST_TORCH := $(patsubst %,tests/python/test_%.py,torch torch_switch torch_switch_dense \
  autograd losses_autograd transformers)

SOURCE_FOLDERS := include src python tests examples tools
UNITS = $(shell find $(SOURCE_FOLDERS) -name '*.c' -o -name '*.cpp')
# What the build compiles, so a unity file stands for those that it includes.
BUILT_UNITS = $(shell sed -n 's|^ *"file": "\(.*\)",\?$$|\1|p' $(BUILD)/test/compile_commands.json | sort -u | \
  grep -E $(foreach folder,$(SOURCE_FOLDERS),-e '^$(CURDIR)/$(folder)/') -e /Unity/)
HEADERS = $(shell find $(SOURCE_FOLDERS) -name '*.h' -o -name '*.hpp' -o -name '*.cuh')

.PHONY: demo test test-build test-compilers test-x86 test-arm sanitize-gpu check-packages lint format clean
.PHONY: test-newest-torch test-without-internals sanitize sanitize-build fuzz races wheel
.NOTPARALLEL:

demo: $(VENV)/ready
	$(INSTALL_MISSING) bench
	$(INSTALL_SOFTLIGHT) --config-settings=build-dir=$(BUILD)/demo
	$(RUN) python examples/demo.py

test: test-build
	$(WITH_NVRTC) $(CTEST) --test-dir $(BUILD)/test
	$(PYTEST)

test-without-internals: test-build
	SOFTLIGHT_TORCH_INTERNALS=0 $(PYTEST) $(WITHOUT_INTERNALS)

test-newest-torch: test-build $(BUILD)/newest-torch/ready
	PYTHONPATH=$(abspath $(BUILD))/newest-torch $(PYTEST) $(UNDER_NEWEST_TORCH)

$(BUILD)/newest-torch/ready: | $(VENV)/bin/uv
	$(RUN) uv pip install --quiet --upgrade --target $(@D) torch
	touch $@

test-compilers: test-build $(NVRTC_RELEASES:%=$(BUILD)/nvrtc/%/ready)
	for release in $(NVRTC_RELEASES); do echo "NVRTC $$release"; \
	  SOFTLIGHT_NVRTC=$$(echo $(abspath $(BUILD))/nvrtc/$$release/nvidia/*/lib/libnvrtc.so.1?) \
	  SOFTLIGHT_REQUIRE_NVRTC=1 $(CTEST) --test-dir $(BUILD)/test -R '$(EVERY_KERNEL)' || exit; done

$(BUILD)/nvrtc/%/ready: | $(VENV)/ready
	$(RUN) python -m pip install --disable-pip-version-check --no-deps --upgrade --target $(@D) \
	  'nvidia-cuda-nvrtc$(if $(filter 12.%,$*),-cu12)==$*.*'
	touch $@

# `make test` gives the public API the widest instruction set; this gives it the others.
test-x86: test-build
	for isa in baseline avx2; do export SOFTLIGHT_ISA=$$isa; \
	  for part in $(CPU_TESTS); do \
	    $(CTEST) --test-dir $(BUILD)/test/tests/$$part -E '$(NOT_CPU)' || exit; done; \
	  $(PYTEST) -m 'not gpu' || exit; done

# Cross-builds the C and C++ tests, and runs them under qemu. qemu 7.2 itself aborts when a forked
# child starts threads, so that test is left out.
test-arm: $(VENV)/ready
	$(INSTALL_MISSING)
	$(RUN) cmake -S . -B $(BUILD)/arm -G Ninja --toolchain cmake/aarch64-linux-gnu.cmake \
	  -Wno-deprecated -DSOFTLIGHT_TESTS=ON -DSOFTLIGHT_WERROR=ON
	$(RUN) cmake --build $(BUILD)/arm --target $(CPU_TESTS:%=tests/%/all)
	for part in $(CPU_TESTS); do \
	  $(CTEST) --test-dir $(BUILD)/arm/tests/$$part -E '$(NOT_CPU)|ForkedChild' || exit; done

# Needs a GPU, and compute-sanitizer from the CUDA toolkit.
sanitize-gpu: test-build
	$(WITH_NVRTC) python tools/sanitize_gpu.py $(BUILD)/test/bin

# One build makes the Python package, the C++ tests and the compile commands for clang-tidy.
test-build: $(VENV)/ready
	$(INSTALL_MISSING) test
	$(INSTALL_SOFTLIGHT) --verbose --config-settings=build-dir=$(BUILD)/test \
	  --config-settings=build.targets=all \
	  --config-settings=cmake.define.SOFTLIGHT_TESTS=ON \
	  --config-settings=cmake.define.SOFTLIGHT_WERROR=ON

sanitize: sanitize-build races
	$(RUN) ctest --test-dir $(BUILD)/sanitize -R '^$(SANITIZE)' --parallel $(JOBS) --output-on-failure --no-tests=error

fuzz: sanitize-build
	cd $(BUILD)/sanitize && bin/seeded_fuzz 0 1000 corpus && bin/fuzz -max_total_time=$(FUZZ_SECONDS) corpus

races: test-build
	$(RUN) cmake --build $(BUILD)/test --target races
	$(BUILD)/test/bin/races

# The library under ASan and UBSan, linked to the tests of test-build. It needs Clang and its runtimes.
sanitize-build: test-build
	$(RUN) cmake -S tests/sanitize/address -B $(BUILD)/sanitize -DTEST_BUILD=$(abspath $(BUILD)/test) \
	  -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++
	$(RUN) cmake --build $(BUILD)/sanitize

# One wheel for Python 3.12 and later, on x86-64 Linux with glibc 2.28 or later. It needs
# micromamba, and has its own compiler and Python in $(WHEEL_TOOLS).
wheel: $(WHEEL_TOOLS)/ready
	rm -f $(BUILD)/wheel/*.whl dist/*.whl
	$(FOR_WHEEL) python -m build --wheel --no-isolation --outdir $(BUILD)/wheel \
	  -Cbuild-dir=$(BUILD)/wheel/cmake -Ccmake.toolchain-file=$(CURDIR)/cmake/manylinux.cmake
	$(FOR_WHEEL) auditwheel repair --plat manylinux_2_28_x86_64 --only-plat --wheel-dir dist \
	  $(BUILD)/wheel/*.whl

# libstdc++ 7 is the newest that manylinux_2_28 promises. See cmake/manylinux.cmake.
$(WHEEL_TOOLS)/oldest/ready:
	rm -rf $(WHEEL_TOOLS)
	$(CONDA_CREATE) --prefix $(WHEEL_TOOLS) gxx_impl_linux-64=12 sysroot_linux-64=2.28 python=3.12 pip
	$(CONDA_CREATE) --prefix $(@D) libstdcxx-ng=7.5
	touch $@

$(WHEEL_TOOLS)/ready: $(WHEEL_TOOLS)/oldest/ready pyproject.toml
	$(FOR_WHEEL) python -c 'import sys, tomllib; \
	  print(*tomllib.load(sys.stdin.buffer)["build-system"]["requires"], sep="\n")' \
	  < pyproject.toml > $(@D)/requirements.txt
	$(FOR_WHEEL) python -m pip install --quiet -r $(@D)/requirements.txt auditwheel build cmake ninja patchelf
	touch $@

# Installs that wheel, and the last commit with pip and with CMake. It is slow, and needs the network.
check-packages: wheel $(VENV)/ready
	$(INSTALL_MISSING)
	$(RUN) python tools/check_packages.py dist/*.whl $(WHEEL_TOOLS)/bin/python

lint: test-build
	$(INSTALL_MISSING) lint
	@echo clang-format && clang-format --dry-run --Werror $(UNITS) $(HEADERS)
	$(RUN) ruff format --check
	$(RUN) ruff check
	@echo mypy and clang-tidy; MYPYPATH=$(BUILD)/test/python/stubs python -m mypy & \
	  printf '%s\n' $(BUILT_UNITS) | xargs -n 1 -P $(JOBS) clang-tidy --quiet -p $(BUILD)/test; \
	  tidy=$$?; wait $$! && exit $$tidy

format: $(VENV)/ready
	$(INSTALL_MISSING) lint
	@echo clang-format && clang-format -i $(UNITS) $(HEADERS)
	$(RUN) ruff check --select I --fix
	$(RUN) ruff format

clean:
	rm -rf $(BUILD)/demo $(BUILD)/test $(BUILD)/arm $(BUILD)/sanitize $(BUILD)/nvrtc $(BUILD)/pycache \
	  $(BUILD)/newest-torch $(BUILD)/wheel dist

# It installs PyTorch in a third of pip's time, but does not see the outer Python's packages.
$(VENV)/bin/uv: | $(VENV)/ready
	$(RUN) python -m pip install --quiet --disable-pip-version-check --ignore-installed uv

$(VENV)/ready:
	$(OUTER_PYTHON) tools/make_venv.py $(VENV)
	touch $@
