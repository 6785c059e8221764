# Every target sets up what it needs, inside .venv/ and build/. See docs/building.md.

PYTHON ?= python3
TENSORFLOW ?= 2.21.0
TORCH ?= 2.16.0
JOBS ?= 2
ONNXRUNTIME ?= 1.32.0
WHEEL ?= build/local-wheel/*.whl

# uv installs no bytecode, and without it every import of TensorFlow takes three times as long.
unexport PYTHONDONTWRITEBYTECODE

# For whatever uv or pip installs, in the tests too.
export UV_CONSTRAINT := $(CURDIR)/tools/constraints.txt
export PIP_CONSTRAINT := $(UV_CONSTRAINT)

BIN := .venv/bin
# For the programs that come from PyPI, such as cmake, where the system has none.
export PATH := $(PATH):$(CURDIR)/$(BIN)
PIP := $(BIN)/uv pip install --quiet --python $(BIN)/python
PYTEST := $(BIN)/pytest --numprocesses $(JOBS) --dist loadfile
TORCH_BIN := build/torch-$(TORCH)/bin
TORCH_PIP := $(BIN)/uv pip install --quiet --python $(TORCH_BIN)/python
ONNX_BIN := build/onnxruntime-$(ONNXRUNTIME)/bin
TENSORFLOW_PACKAGE := $(if $(filter x86_64,$(shell uname -m)),tensorflow-cpu,tensorflow)
PACKAGE_FILES := $(shell find engine tensorflow_plugin onnxruntime_plugin zentf tools -type f -not -name '*.pyc')
CPP_FILES = $(shell find engine tensorflow_plugin onnxruntime_plugin zentf tests examples java/src \
	-name '*.c' -o -name '*.cc' -o -name '*.h' -o -name '*.java')

# What the system lacks comes from conda-forge.
TOOLS := $(CURDIR)/build/tools
MANYLINUX := $(CURDIR)/build/manylinux
ONNX_CPP := $(CURDIR)/build/onnxruntime-cpp
ARCH := $(shell uname -m)
CONDA_PLATFORM := linux-$(ARCH:x86_64=64)
SYSTEM_BAZEL := $(shell command -v bazelisk || command -v bazel)
BAZEL ?= $(or $(SYSTEM_BAZEL),JAVA_HOME=$(TOOLS)/lib/jvm $(TOOLS)/bin/bazel)
CONDA := $(shell command -v micromamba || command -v mamba || command -v conda)
lacks = $(if $(wildcard /usr/include/$(1) /usr/local/include/$(1)),,$(1))
CONDA_PACKAGES := $(strip $(if $(SYSTEM_BAZEL),,bazel=7.7) $(call lacks,gtest) $(call lacks,simde))
CONDA_CREATE = $(or $(CONDA),$(error Install micromamba, or else these: $(1))) create --yes --quiet \
	--prefix $(@:/conda-meta/history=) --override-channels --channel conda-forge $(1)
JAVA_TOOLS := $(if $(shell command -v mvn),,$(CURDIR)/build/java-tools)

.PHONY: demo test test-cpp test-python test-slow test-sanitizers test-sanitizers-quick test-matrix \
	test-wheel fuzz lint format tools java-tools environment plugin install local-wheel wheel peers \
	llama-peer test-onnx onnx-environment test-torch torch-environment torch-peers cpp-package java-package test-java benchmark-hosts

demo: .venv/zentf.stamp
	$(BIN)/python -m benchmarks.export resnet50 build/demo 2> build/demo.log || \
		{ cat build/demo.log; false; }
	$(BIN)/zentf bench build/demo/saved_model

test: test-cpp test-python

test-cpp: tools .bazelrc.configured
	$(BAZEL) test --test_output=all --test_arg=--gtest_brief=1 //tests/...

test-python: install
	$(PYTEST)

test-slow: install
	$(PYTEST) -m slow

test-sanitizers: tools
	$(BAZEL) test --config=asan //tests:cc_tests
	$(BAZEL) test --config=tsan //tests:cc_tests

# UBSan would double the time that it takes to compile.
test-sanitizers-quick: tools
	$(BAZEL) test --config=asan --copt=-fno-sanitize=undefined //tests:slice
	$(BAZEL) test --config=tsan //tests:slice

# Needs Clang. FUZZ_SECONDS sets how long it runs.
fuzz: .venv/zentf.stamp
	$(MAKE) --file tests/fuzz/Makefile --jobs $(JOBS)

# The portable wheel stays installed, so the targets that need only some build compile no other.
test-wheel: wheel
	$(PIP) --reinstall-package zentf build/wheel/*.whl
	@touch .venv/zentf.stamp
	$(BIN)/zentf doctor
	$(BIN)/python -c 'import _zentf' # Its tests would be skipped if it did not load.
	$(PYTEST) tests/test_bindings.py tests/test_package.py

# RELEASES may name some, as in RELEASES="oldest 2.19".
test-matrix: local-wheel
	BAZEL="$(BAZEL)" $(BIN)/python -m tools.matrix --jobs $(JOBS) $(WHEEL) $(RELEASES)

# TESTS may name some, as in TESTS="tests/torch/test_ops.py -m slow". pytest's logging would turn on
# PyTorch's own, which is slow.
test-torch: torch-environment
	$(TORCH_BIN)/pytest --numprocesses $(JOBS) --dist loadfile -p no:logging $(or $(TESTS),tests/torch)

# Likewise. The headers are those of conda-forge's build for C++, which only x86-64 has.
test-onnx: onnx-environment $(if $(filter x86_64,$(ARCH)),$(ONNX_CPP)/conda-meta/history)
	$(ONNX_BIN)/pytest --numprocesses $(JOBS) --dist loadfile $(or $(TESTS),tests/onnx)

lint: environment
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	@$(BIN)/clang-format --dry-run --Werror $(CPP_FILES)
	$(BIN)/mypy
	$(BIN)/python -m tools.includes
	$(BIN)/python -m tools.tidy

format: environment
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format
	@$(BIN)/clang-format -i $(CPP_FILES)

# Building and installing

plugin: tools
	$(BAZEL) build //tensorflow_plugin:libzentf.so

# For this machine, from Bazel's output.
local-wheel: plugin .bazelrc.configured
	$(BAZEL) build //zentf:_zentf.so
	rm -rf build/local-wheel
	ZENTF_PREBUILT=build/bazel-bin $(BIN)/hatchling build --target wheel --directory build/local-wheel

install: local-wheel
	$(PIP) --reinstall-package zentf build/local-wheel/*.whl
	@touch .venv/zentf.stamp

# For any Linux with glibc 2.28, into build/wheel/. Its C++ runtime would be too old, so ours is
# linked in, and hidden. pip builds it just as for `pip install .`, so this tests that way too.
wheel: environment $(MANYLINUX)/conda-meta/history
	rm -rf build/wheel build/unrepaired-wheel
	CXX=$(MANYLINUX)/bin/$(ARCH)-conda-linux-gnu-g++ \
		CXXFLAGS="-static-libstdc++ -Wl,--exclude-libs,ALL" \
		$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir build/unrepaired-wheel .
	$(BIN)/auditwheel repair --only-plat --plat manylinux_2_28_$(ARCH) --wheel-dir build/wheel \
		build/unrepaired-wheel/*.whl

# As a user installs it, with only a compiler.
.venv/zentf.stamp: .venv/tensorflow.stamp $(PACKAGE_FILES)
	@echo "Compiling the plugin. This takes a few minutes."
	$(PIP) --reinstall-package zentf .
	@mkdir -p build && touch $@

# C++ and Java. See docs/hosts.md.

WITH_JAVA := $(if $(JAVA_TOOLS),JAVA_HOME=$(JAVA_TOOLS)/lib/jvm PATH="$(JAVA_TOOLS)/bin:$$PATH")
MAVEN = $(WITH_JAVA) mvn --batch-mode --no-transfer-progress --file java \
	-Dzentf.library.folder="$$(dirname "$$($(BIN)/python -c 'import zentf; print(zentf.library_path())')")"
EXAMPLE_MODEL := build/wide_and_deep

cpp-package: .venv/zentf.stamp
	$(BIN)/python -m tools.cpp_package dist

java-package: java-tools .venv/zentf.stamp
	$(MAVEN) package dependency:build-classpath

test-java: java-tools .venv/zentf.stamp $(EXAMPLE_MODEL)/scores.txt
	TF_CPP_MIN_LOG_LEVEL=2 $(MAVEN) verify

benchmark-hosts: environment java-package $(EXAMPLE_MODEL)/scores.txt
	$(WITH_JAVA) $(BIN)/python -m benchmarks.hosts $(EXAMPLE_MODEL)

$(EXAMPLE_MODEL)/scores.txt: examples/wide_and_deep.py .venv/zentf.stamp
	TF_CPP_MIN_LOG_LEVEL=2 $(BIN)/python $< $(EXAMPLE_MODEL) > /dev/null

# Setting up

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/tensorflow.stamp: | $(BIN)/uv
	$(PIP) $(TENSORFLOW_PACKAGE)==$(TENSORFLOW)
	@touch $@

environment: .venv/environment.stamp

# tf-keras and keras-hub would bring a second TensorFlow, and need nothing else.
.venv/environment.stamp: .venv/tensorflow.stamp pyproject.toml
	$(PIP) --requirements pyproject.toml --extra ray --group test --group lint \
		$(TENSORFLOW_PACKAGE)==$(TENSORFLOW)
	$(PIP) --no-deps "tf-keras==$(basename $(TENSORFLOW)).*" \
		"keras-hub==0.32.*; python_version >= '3.11'"
	@touch $@

.bazelrc.configured: .venv/environment.stamp configure.py
	$(BIN)/python configure.py

# It has no TensorFlow.
torch-environment: local-wheel
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(dir $(TORCH_BIN))
	$(TORCH_PIP) --reinstall-package zentf $(WHEEL) --group torch torch==$(TORCH)

# Nor has this.
onnx-environment: local-wheel
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(dir $(ONNX_BIN))
	$(BIN)/uv pip install --quiet --python $(ONNX_BIN)/python --reinstall-package zentf $(WHEEL) \
		--group onnx onnxruntime==$(ONNXRUNTIME)

$(ONNX_CPP)/conda-meta/history:
	$(call CONDA_CREATE,'onnxruntime-cpp=1.24.2=*cpu')

tools: $(if $(CONDA_PACKAGES),$(TOOLS)/conda-meta/history)

$(TOOLS)/conda-meta/history:
	$(call CONDA_CREATE,$(CONDA_PACKAGES))

# As it comes, this compiler makes every library search the folder that it was built in.
$(MANYLINUX)/conda-meta/history:
	$(call CONDA_CREATE,gxx_impl_$(CONDA_PLATFORM)=12 sysroot_$(CONDA_PLATFORM)=2.28)
	sed -i 's|-rpath $(MANYLINUX)/lib||' $(MANYLINUX)/lib/gcc/*/*/specs

java-tools: $(JAVA_TOOLS:=/conda-meta/history)

$(CURDIR)/build/java-tools/conda-meta/history:
	$(call CONDA_CREATE,maven openjdk=17)

# For benchmarks.compare --peers. OpenVINO's telemetry would send reports of its use.
peers: local-wheel
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python build/peers
	$(BIN)/uv pip install --quiet --python build/peers/bin/python --reinstall-package zentf $(WHEEL) \
		$(TENSORFLOW_PACKAGE)==$(TENSORFLOW) onnxruntime onnx-ir openvino tf2onnx
	$(BIN)/uv pip uninstall --quiet --python build/peers/bin/python openvino-telemetry

# For benchmarks.pytorch --peers. AMD's wheel runs with only this release.
torch-peers:
	$(MAKE) torch-environment TORCH=2.14.0
	$(BIN)/uv pip install --quiet --python build/torch-2.14.0/bin/python zentorch==2.14.0.1

# For benchmarks.generation --llama. llama.cpp is compiled for this CPU, which takes some minutes.
llama-peer: | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python build/llama
	$(BIN)/uv pip install --quiet --python build/llama/bin/python llama-cpp-python gguf
