PYTHON ?= python3
# Some dependencies of Quix Streams have no build for 3.15.
PEERS_PYTHON ?= python3.14
BIN := .venv/bin
# Compile the bytecode and the kernels at installation, so that later commands load them from the caches.
COMPILE_KERNELS := $(BIN)/python -m compileall -q enginewatch && $(BIN)/python -m enginewatch.agent.wiring
# Two of the processes run the tests on a broker, which mostly wait.
TEST_PROCESSES ?= 3
# With one BLAS thread each, the test processes do not compete for cores.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(TEST_PROCESSES) --dist loadgroup --no-loadscope-reorder

.PHONY: install demo test test-quick lint kafka bundle classifiers bench

install: .venv/.with-extras

demo: .venv/.product
	$(BIN)/enginewatch demo

test: install
	$(PYTEST) --durations=25

test-quick: install
	$(PYTEST) -m 'not (broker or database or browser or reference_data or slow)'

lint: .venv/.dev-packages
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

kafka:
	deploy/kafka/run.sh

# The physical baseline is coefficients only; the other methods would store the reports themselves.
bundle: .venv/.product
	$(if $(REPORTS),,$(error Set REPORTS to the CFM56-5B report files to train on))
	$(BIN)/enginewatch train $(REPORTS) --type CFM56-5B --baseline physical --out enginewatch/models/built_in

classifiers: .venv/.product
	$(BIN)/python -m enginewatch.agent.batch.default_classifiers

bench: install .venv-peers/.installed
	$(BIN)/python -m benchmarks.speed $(PARTS)

.venv-peers/.installed: benchmarks/peers/requirements.txt
	$(PEERS_PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	$(COMPILE_KERNELS)
	touch $@

.venv/.dev-packages: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# The linters need no kernels, so `make --jobs=2 install lint` overlaps them.
.venv/.with-extras: .venv/.dev-packages
	$(COMPILE_KERNELS)
	touch .venv/.product $@
