PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Idle OpenMP threads would spin on the other workers' cores.
PYTEST := OMP_WAIT_POLICY=passive $(BIN)/pytest -n auto --dist worksteal -rs

.PHONY: setup demo test test-all test-routes test-versions test-oldest test-newest test-platforms bench gpu-kit gpu-check notebooks tools lint format clean FORCE

setup: $(VENV)/linked  ## Make the development environment

demo: setup  ## Fit a model, convert it, and print agreement and speed-up
	$(BIN)/python -m benchmarks.demo

test: setup tools build/llvmlite-oldest  ## The tests, on a covering set of models, strategies and back ends
	$(PYTEST) -m "not exhaustive"
	PYTHONPATH=build/llvmlite-oldest $(PYTEST) -m "not exhaustive" -k llvm tests/ir/test_ops.py tests/backends/test_llvm.py

test-all: setup tools  ## The full cross
	$(PYTEST)

MINUTES ?= 10
test-routes: setup tools  ## Random models, containers and actions, for MINUTES=10 or for SEEDS="3 7"
	PYTHONPATH=tests $(BIN)/python -m routes --minutes $(MINUTES) $(SEEDS)

test-versions: test-oldest test-newest  ## The importers' tests, on the oldest and newest libraries

test-oldest:
	$(call test-on,oldest)

# Libraries that build on scikit-learn may hold it back, so its own tests run again on its newest.
test-newest:
	$(call test-on,newest)
	$(VENV)-newest/bin/pip install -q -U --no-warn-conflicts scikit-learn
	$(VENV)-newest/bin/pytest $(PLAIN_TESTS) $(wildcard tests/importers/test_sklearn*.py)

test-platforms: setup  ## The llvm tests, saved models and libraries, under qemu and wine, which it installs
	$(BIN)/pytest -rP tests/platforms.py

bench: setup $(VENV)-bench/installed  ## Time treefold and its peers. WORKLOAD=name runs just one
ifdef WORKLOAD
	$(BIN)/python -m benchmarks.run --workload $(WORKLOAD)
else
	command -v wrk >/dev/null || { apt-get update && apt-get install -y wrk; }
	$(MAKE) $(VENV)-mlserver/installed
	$(BIN)/python -m benchmarks.prepare
	for script in $(BENCHMARKS); do \
		$(BIN)/python -m benchmarks.$$script --write || exit; done
endif

gpu-kit: setup  ## Pack the workloads and nvForest's wheels into build/gpu-kit, for gpu-check
	$(BIN)/python -m benchmarks.gpu_kit

GPU_CHECK ?= --write
gpu-check:  ## On a GPU: its tests and benchmarks, with no network. GPU_CHECK=--stand-in rehearses
	$(PYTHON) -m benchmarks.gpu $(GPU_CHECK)

notebooks: setup  ## Run the notebooks, and keep their outputs
	$(BIN)/python notebooks/execute.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p treefold

format: setup
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

clean:
	rm -rf $(VENV) $(VENV)-* build dist *.egg-info

BENCHMARKS := run release profile scaling grid unusual compilers production steps features inputs stalls start shap_values shap_background \
	sources ebm members library onnx_export streaming cluster server

IMPORTER_TESTS := $(wildcard $(foreach name,xgboost lightgbm sklearn catboost,tests/importers/test_$(name)*.py)) \
	tests/sources/test_files.py tests/folding/test_cuts.py tests/inputs/test_frames.py tests/verification/test_verify.py \
	$(filter-out %/test_flights.py %/test_mlxtend.py,$(wildcard tests/pipelines/test_*.py tests/wrappers/test_*.py))

PLAIN_TESTS := -n auto -rs -m "not exhaustive" -k "not (torch or onnx or tvm or cuda)"

define test-on
$(PYTHON) -m venv $(VENV)-$1
$(VENV)-$1/bin/pip install -q -U -r tests/requirements-$1.txt pytest pytest-xdist hypothesis .
$(VENV)-$1/bin/pytest $(PLAIN_TESTS) $(IMPORTER_TESTS)
endef

$(VENV)/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -U pip setuptools
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@

# The strict editable mode is the one that mypy and editors can follow through `package_dir`.
# It links each file, so it is redone whenever the list of files changes.
$(VENV)/linked: $(VENV)/installed build/sources
	$(BIN)/pip install -q --no-deps --no-build-isolation -e . --config-settings editable_mode=strict
	touch $@

build/sources: FORCE
	@mkdir -p build
	@find converter ir strategies backends -type f -not -name '*.pyc' | sort > $@.new
	@cmp -s $@.new $@ || mv $@.new $@

build/llvmlite-oldest: | $(VENV)/installed
	$(BIN)/pip install -q --no-deps --target $@ "llvmlite==0.44.*"

# Spark needs Java, WebAssembly needs Node, and native libraries and torch.compile need compilers.
# The manual's Java example calls a native library through JNA.
tools:
	@command -v javac >/dev/null && command -v c++ >/dev/null && command -v node >/dev/null \
		&& test -f /usr/share/java/jna.jar \
		|| { apt-get update && apt-get install -y default-jdk-headless libjna-java g++ nodejs; } \
		|| { echo "The tests need Java 17 with JNA, Node and a C++ compiler. Please install them."; exit 1; }

# The peers have an environment of their own, with the same source libraries as ours.
$(VENV)-bench/installed: $(wildcard benchmarks/requirements*.txt) | $(VENV)/installed
	$(BIN)/python -m venv $(@D)
	$(BIN)/pip list --format=freeze --exclude treefold --exclude torch > $(@D)/versions.txt
	$(@D)/bin/pip install -q -c constraints.txt -c $(@D)/versions.txt -r benchmarks/requirements.txt
	$(@D)/bin/pip install -q -U --no-deps --target $(@D)/apart -r benchmarks/requirements-apart.txt
	touch $@

# MLServer holds FastAPI back, so it has an environment of its own.
$(VENV)-mlserver/installed: | $(VENV)/installed
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/pip install -q mlserver mlserver-lightgbm $$($(BIN)/pip list --format=freeze | grep -i '^lightgbm=')
	touch $@
