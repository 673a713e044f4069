PYTHON ?= python3
PYTHONS ?= python3.11 python3.12 python3.13 python3.14t python3.14
VENV ?= .venv
WORKERS ?= 4
BIN = $(VENV)/bin
ENGINE_TESTS = tests/engine tests/model tests/leaders/test_singletons.py tests/prometheus \
	tests/processes/test_calls.py tests/queue/test_jobs.py tests/queue/test_hard_cases.py

PYTEST = $(BIN)/python -m pytest -p support.scheduling -n $(WORKERS) --dist loadfile --no-loadscope-reorder

PACKAGED = $(shell find src exporters dashboards/taskglass_dashboards -type f ! -name '*.pyc')
WHEEL = $(abspath $(VENV))/wheel
COMPILED = $(abspath $(VENV))/compiled
WITH_COMPILED = PYTHONPATH=$(COMPILED):tests TASKGLASS_TEST_COMPILED=1

# The tests start hundreds of interpreters, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo compiled test test-compiled lint docs bench soak fuzz versions

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml exporters | $(BIN)/python
	TASKGLASS_PURE=1 $(BIN)/python -m pip install --quiet --editable '.[otlp]'
	touch $@

$(VENV)/.dev: $(VENV)/.base
	TASKGLASS_PURE=1 $(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

$(WHEEL): pyproject.toml hatch_build.py $(PACKAGED) | $(BIN)/python
	rm -rf $@
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir $@ . || { rm -rf $@; false; }

# A default install, kept apart from the editable one.
$(COMPILED): $(WHEEL)
	rm -rf $@
	$(BIN)/python -m pip install --quiet --no-deps --target $@ $(WHEEL)/*.whl

compiled: $(COMPILED)

demo: $(VENV)/.base
	$(BIN)/taskglass demo $(ARGS)

# A whole run shares its wheel with test-compiled. Otherwise the tests that need one build it.
test: $(VENV)/.dev $(if $(ARGS),,$(WHEEL))
	PYTHONPATH=tests $(if $(ARGS),,TASKGLASS_TEST_WHEEL=$(WHEEL)) $(PYTEST) $(ARGS)

test-compiled: WORKERS = 2  # Its tests compute, where many of the others wait.
test-compiled: $(VENV)/.dev $(COMPILED)
	$(WITH_COMPILED) $(PYTEST) $(or $(ARGS),$(ENGINE_TESTS))

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# From scratch, since a page that is not read again does not repeat its warnings.
docs: $(VENV)/.dev
	rm -rf site
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . site

bench: $(VENV)/.dev $(if $(PURE),,$(COMPILED))
	$(if $(PURE),PYTHONPATH=tests,$(WITH_COMPILED)) $(BIN)/python -m benchmarks $(ARGS)

soak: $(VENV)/.dev $(if $(PURE),,$(COMPILED))
	$(if $(PURE),PYTHONPATH=tests,$(WITH_COMPILED)) $(BIN)/python -m soak $(ARGS)

fuzz: $(VENV)/.dev
	PYTHONPATH=tests $(BIN)/python -m fuzz $(ARGS)

versions:
	bash .ci/versions $(PYTHONS)
