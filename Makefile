# Each target installs what it needs into .venv and node_modules. CONTRIBUTING.md says which to run when.

FUZZ_SECONDS ?= 1200
FUZZ_TARGETS ?= read ort run
CLANG ?= clang++-19

VENV := $(CURDIR)/.venv
ifeq ($(OS),Windows_NT)
SYSTEM_PYTHON ?= python
export PYTHON := $(VENV)/Scripts/python.exe
JOBS := $(NUMBER_OF_PROCESSORS)
else
SYSTEM_PYTHON ?= python3
export PATH := $(VENV)/bin:$(PATH)
export PYTHON := $(VENV)/bin/python
JOBS := $(shell getconf _NPROCESSORS_ONLN)
endif
export PYTHONPATH := $(CURDIR)/build/release/python
export ORTOLAN_BUILD := $(CURDIR)/build/release
export ORT_DISABLE_TELEMETRY := 1
# The tests start hundreds of interpreters. Without cached bytecode, each would compile NumPy, onnx or PyTorch anew.
unexport PYTHONDONTWRITEBYTECODE

CPP_FILES = $(shell find core bindings tests samples benchmarks -name node_modules -prune -o \
              \( -name '*.c' -o -name '*.cc' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh' \) -print)
PYTEST = $(PYTHON) -m pytest -q
GRAPH_TESTS := tests/python/test_fusions.py tests/python/test_random_graphs.py tests/python/test_hostile_models.py \
               tests/python/test_blocked_models.py tests/python/test_ort_format.py
OPERATOR_TESTS := tests/python/ops $(GRAPH_TESTS) tests/python/test_experts.py
PLUGIN_TESTS := tests/python/providers/test_partitioning.py tests/python/providers/test_device_values.py
C_TESTS := tests/c/test_api.py tests/c/test_lifetime.py
CUDA_TESTS := tests/cuda/provider
# For a program that was built without ASan. Its runtime must be loaded first, and it needs the C++ library.
ASAN_RUNTIME = $(shell $(CXX) -print-file-name=libasan.so) $(shell $(CXX) -print-file-name=libstdc++.so)

# $(call build,FOLDER,CMAKE OPTIONS,TARGETS)
define build
cmake -S . -B build/$1 -G Ninja --log-level=WARNING -Wno-unused-cli -DPython_EXECUTABLE=$(PYTHON) \
  -DCMAKE_CXX_COMPILER_LAUNCHER=$(shell command -v ccache) -DCMAKE_EXPORT_COMPILE_COMMANDS=ON $2 >/dev/null
cmake --build build/$1 -j $(JOBS) --target $3 -- --quiet
endef

# Targets share build folders and installers, so they are made one at a time, but for those that `test` makes together.
TOGETHER = $(MAKE) -j $(JOBS) --output-sync --no-print-directory PARALLEL=1
ifdef PARALLEL
unexport MAKEFLAGS PARALLEL  # The builds that tests start could not reach this make's job server.
else
.NOTPARALLEL:
endif

.PHONY: build build-tests demo test test-quick lint format test-python test-node test-c test-core test-asan test-full test-tsan \
        build-cuda test-nvcc test-gpu test-emulated test-cross test-minimal test-slow web demo-web test-web dist fuzz \
        build-all test-cuda test-heap test-marked-slow doctest browser clean

build: .venv/build.installed node_modules/.package-lock.json
	$(call build,release,-DORTOLAN_PYTHON=ON -DORTOLAN_NODE=ON,_core ortolan_node ortolan_c sample_provider)

build-tests: build doctest build/onnxruntime .venv/test.installed
	$(call build,release,-DORTOLAN_TESTS=ON,core_tests modelled_tests c_tests minimal_tests)

demo: build .venv/demo.installed
	python samples/digits/make_model.py build/digits
	python samples/digits/classify.py build/digits > build/digits/python.txt
	node samples/digits/classify.mjs build/digits > build/digits/node.txt
	@cd build/digits && tail -n +1 python.txt node.txt && cmp python.txt node.txt && echo && echo "Python and Node agree."

# All that `test` runs, in one build, so that no core waits between its parts. nvcc compiles for one kind of GPU.
ONE_GPU := -DORTOLAN_CUDA_CODE=arch=compute_80,code=sm_80
BUILD_TOOLS := .venv/build.installed .venv/cuda.installed node_modules/.package-lock.json doctest build/onnxruntime
build-all: $(BUILD_TOOLS)
	$(call build,release,-DORTOLAN_PYTHON=ON -DORTOLAN_NODE=ON -DORTOLAN_TESTS=ON -DORTOLAN_CUDA=ON $(ONE_GPU), \
	  _core ortolan_node sample_provider core_tests modelled_tests c_tests minimal_tests ortolan_cuda ortolan_cuda_emulated)

# Each step keeps every core busy. -o tells make that a target is already made.
BUILT := -o build -o build-tests -o build-all
test: $(BUILD_TOOLS)
	+$(TOGETHER) build-all .venv/test.installed browser
	$(MAKE) --no-print-directory $(BUILT) test-python
	+$(TOGETHER) $(BUILT) test-cuda test-node test-core test-c test-heap test-minimal lint

test-quick: test-core
	$(PYTEST) -n $(JOBS) $(OPERATOR_TESTS) tests/python/test_session.py

test-core: build-tests
	build/release/tests/core/core_tests
	build/release/tests/modelled/modelled_tests
	for models in wrong refused; do \
	  ORTOLAN_MODELS=$$models build/release/tests/modelled/modelled_tests --test-case='*modelled*,*stacks*' || exit; \
	done

test-python: build browser .venv/test.installed
	$(PYTEST) -n $(JOBS) --dist worksteal -m 'not slow'

test-marked-slow: build-all browser .venv/test.installed
	$(PYTEST) -n $(JOBS) --dist worksteal -m slow tests/python tests/minimal
	$(PYTEST) -n $(JOBS) --dist worksteal -m slow $(CUDA_TESTS)

test-node: build .venv/test.installed
	ORTOLAN_VERIFY=1 npm test

test-c: build-tests
	$(PYTEST) tests/c

# The ordinary build with ASan's allocator. That finds leaks, double frees and overruns by memcpy and its like, and fills
# new and freed blocks with garbage. Python's own leaks are overlooked.
test-heap: export ASAN_OPTIONS := allocator_may_return_null=1:max_free_fill_size=4096
test-heap: build-tests
	LD_PRELOAD="$(ASAN_RUNTIME)" build/release/tests/core/core_tests --source-file-exclude='*/kernels/*,*/base/*'
	ORTOLAN_PRELOAD="$(ASAN_RUNTIME)" $(PYTEST) $(C_TESTS)
	LD_PRELOAD="$(ASAN_RUNTIME)" LSAN_OPTIONS=detect_leaks=0 $(PYTEST) -m 'not slow' $(GRAPH_TESTS)

test-cuda: build-all .venv/test.installed
	$(PYTEST) -m 'not slow' tests/cuda

# The CUDA provider, compiled by the nvcc of NVIDIA's wheel for every kind of GPU.
build-cuda: build-tests .venv/cuda.installed
	$(call build,release,-DORTOLAN_CUDA=ON -UORTOLAN_CUDA_CODE,ortolan_cuda)

test-nvcc: build-cuda
	$(PYTEST) tests/cuda/nvcc

# Builds, tests and races on this machine's GPU. A host without a network runs the script itself.
test-gpu: .venv/test.installed .venv/cuda.installed .venv/nvidia.installed
	env -u PYTHONPATH python tools/gpu_report.py

# The same on the emulated device. Without ASan, a run's values lie side by side in the arena, as they do on a GPU.
test-emulated: .venv/test.installed .venv/cuda.installed
	env -u PYTHONPATH python tools/gpu_report.py --emulated

test-minimal: build-tests
	$(PYTEST) tests/minimal

lint: build-tests build/actionlint
	ruff check .
	ruff format --check .
	mypy
	npm run lint
	build/actionlint/bin/actionlint
	@clang-format --dry-run --Werror $(CPP_FILES) && echo "clang-format: nothing to change"
	python tools/tidy.py build/release

format: .venv/test.installed node_modules/.package-lock.json
	ruff check --fix .
	ruff format .
	npm run format
	@clang-format -i $(CPP_FILES)

# Python is not built with the sanitizers, so their runtime must be loaded first, and its own leaks overlooked.
test-asan: doctest build/onnxruntime .venv/test.installed .venv/cuda.installed
	$(call build,asan,-DORTOLAN_SANITIZE="address;undefined" -DORTOLAN_PYTHON=ON -DORTOLAN_TESTS=ON \
	  -DORTOLAN_CUDA=ON,_core core_tests c_tests sample_provider ortolan_cuda_emulated)
	ASAN_OPTIONS=allocator_may_return_null=1 build/asan/tests/core/core_tests
	ORTOLAN_BUILD=build/asan ORTOLAN_CUDA_LIBRARY=$(CURDIR)/build/asan/tests/cuda/ortolan/libortolan_cuda.so $(PYTEST) $(C_TESTS)
	PYTHONPATH=build/asan/python ORTOLAN_CUDA_LIBRARY=build/asan/tests/cuda/ortolan/libortolan_cuda.so \
	  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
	  LD_PRELOAD="$(ASAN_RUNTIME)" \
	  $(PYTEST) -n $(JOBS) $(OPERATOR_TESTS) tests/python/test_conformance.py $(PLUGIN_TESTS) $(CUDA_TESTS)

test-full: test test-marked-slow test-nvcc test-asan test-emulated test-tsan test-cross test-web test-slow

# For systems other than Linux on x86-64, with their own compilers. These need only CMake, Ninja and doctest.
.PHONY: build-native test-native
build-native:
	$(call build,release,-DORTOLAN_C=ON,ortolan_c)

test-native: build-native
	$(call build,release,-DORTOLAN_TESTS=ON,core_tests)
	build/release/tests/core/core_tests

# bindings/web/dist, which is ortolan/web.
web: .venv/build.installed node_modules/.package-lock.json
	tools/with-emscripten node bindings/web/scripts/build.js

demo-web: web .venv/demo.installed
	python samples/digits/make_model.py build/digits
	node samples/web/serve.mjs build/digits

# The sources that `make lint` does not see, and the kernels that have code of their own for WebAssembly.
ONLY_ON_WEB := bindings/web/ os/wasm/ absent.cc gemm/float_kernels gemm/int8_kernels gemm/low_bit_kernels

test-web: web build browser .venv/test.installed .venv/demo.installed .venv/genai.installed \
          tests/web/node_modules/.package-lock.json
	npm run test:web
	$(PYTEST) -n $(JOBS) tests/web
	python tools/tidy.py build/web $(ONLY_ON_WEB)

tests/web/node_modules/.package-lock.json: tests/web/package.json
	npm install --prefix tests/web --ignore-scripts --no-package-lock --no-audit --no-fund --loglevel=error

# This build also shows that each file compiles alone.
test-tsan: build doctest build/onnxruntime .venv/test.installed
	$(call build,tsan,-DORTOLAN_SANITIZE=thread -DORTOLAN_UNITY=OFF -DORTOLAN_TESTS=ON,core_tests c_tests)
	build/tsan/tests/core/core_tests --source-file='*/base/*,*/session/*'
	ORTOLAN_BUILD=build/tsan $(PYTEST) $(C_TESTS)

# NEON with and without the dot product, older x86-64 processors, and the packages for Arm and Windows. The kernels are
# optimised in any build type.
test-cross: build-tests dist windows-tests
	tools/need-packages wine wine wine64
	tools/need-packages qemu-aarch64 qemu-user
	tools/need-packages aarch64-linux-gnu-g++ g++-aarch64-linux-gnu
	for cpu in Nehalem Haswell; do \
	  qemu-x86_64 -cpu $$cpu build/release/tests/core/core_tests --source-file='*/kernels/*,*/session/*' || exit; \
	done
	$(PYTEST) tests/macos
	$(call build,aarch64,--toolchain cmake/aarch64.toolchain.cmake -DCMAKE_BUILD_TYPE=None -DORTOLAN_TESTS=ON,core_tests)
	qemu-aarch64 build/aarch64/tests/core/core_tests --source-file='*/kernels/*,*/tensor/*,*/session/*'
	for cpu in cortex-a53 neoverse-n1; do \
	  qemu-aarch64 -cpu $$cpu build/aarch64/tests/core/core_tests --source-file='*/kernels/int8_*,*/kernels/low_bit_*,*/dispatch_*' || exit; \
	done
	PLATFORMS="linux-aarch64 windows-x86_64" $(PYTEST) tests/installed

# Packages, minimal builds, heavy clients and heavy exporters.
test-slow: build-tests dist .venv/test.installed .venv/lora.installed .venv/tvm.installed .venv/cuda.installed .venv/nvidia.installed
	$(PYTEST) tests/slow
	npm run test:packages

# The packages of all platforms, or of PLATFORMS. tools/packages/platforms.py has their names.
dist: web .venv/dist.installed node_modules/.package-lock.json
	$(PYTHON) -m tools.packages $(PLATFORMS)

# The programs that the tests of the Windows packages run. It needs the build folder that `make dist` leaves.
.PHONY: windows-tests
windows-tests: build/onnxruntime
	cmake --build build/dist/windows-x86_64 -j $(JOBS) --target windows_tests -- --quiet

# Installs and tests what is in dist/: for this machine, or for PLATFORMS, under emulators where it must.
.PHONY: test-installed
test-installed: .venv/packages.installed
	PLATFORMS="$(PLATFORMS)" $(PYTEST) tests/installed

# -fork starts a new process now and then. After some 30,000 inputs in one, a run can take twenty times as long in ASan's
# allocator of stack frames, and be reported as a timeout.
fuzz: build .venv/test.installed
	tools/need-packages $(CLANG) clang-19 libclang-rt-19-dev
	PYTHONPATH=$(PYTHONPATH):tests/fuzz $(PYTEST) -p seeds --seeds build/seeds $(OPERATOR_TESTS)
	PYTHONPATH=$(PYTHONPATH):tests/python $(PYTHON) tests/fuzz/ort_seeds.py build/seeds build/seeds_ort
	$(call build,fuzz,-DCMAKE_CXX_COMPILER=$(CLANG) -DORTOLAN_SANITIZE="address;undefined" -DORTOLAN_FUZZ=ON,$(FUZZ_TARGETS:%=fuzz_%))
	cd build/fuzz && for target in $(FUZZ_TARGETS); do \
	  mkdir -p corpus_$$target && seeds=../seeds && { [ $$target != ort ] || seeds=../seeds_ort; } && \
	  tests/fuzz/fuzz_$$target corpus_$$target $$seeds -max_total_time=$(FUZZ_SECONDS) -timeout=10 \
	    -mutate_depth=2 -rss_limit_mb=4096 -fork=1 -ignore_timeouts=0 -ignore_ooms=0 || exit; \
	done

doctest:
	tools/need-packages /usr/include/doctest/doctest.h doctest-dev

build/onnxruntime: tools/fetch-onnxruntime-sdk
	$< $@

build/actionlint:
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge actionlint=1.7.12

browser:
	tools/need-packages chromedriver chromium chromium-driver

$(PYTHON):
	$(SYSTEM_PYTHON) -m venv $(VENV)
	$(PYTHON) -m pip install -q 'pip>=25.1'

# The groups are in pyproject.toml.
.venv/%.installed: pyproject.toml | $(PYTHON)
	$(PYTHON) -m pip install -q --no-compile --group $*
	touch $@

node_modules/.package-lock.json: package-lock.json
	npm ci --ignore-scripts --no-audit --no-fund --loglevel=error

clean:
	rm -rf build dist bindings/node/bin bindings/web/dist
