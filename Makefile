PYTHON ?= python3
BIN := .venv/bin
OLDEST_TESTS ?= tests/cli/test_main.py tests/events tests/offline/files tests/test_config.py tests/log/test_batches.py \
	tests/learn/test_library.py tests/pipelines/test_contract.py tests/web/test_api.py tests/web/test_limits.py

.PHONY: demo test test-outside test-oldest test-bounds lint

demo: .venv/.product
	$(BIN)/streamd demo

test: lint
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

# Debezium on Postgres, and the log's contract on an older Kafka.
test-outside: .venv/.test
	$(BIN)/pytest tests/outside
	STREAMD_TEST_KAFKA= STREAMD_TEST_KAFKA_VERSION=3.9.1 $(BIN)/pytest $(addprefix tests/log/test_,contract.py kafka.py group.py)

# Every dependency at its lower bound. The kernels must be compiled anew for that, so they check every index too.
test-oldest: .venv/.oldest
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(CURDIR)/.venv/oldest/kernels .venv/oldest/bin/pytest \
		-n 2 --dist loadfile $(OLDEST_TESTS)

# The kernels, compiled anew to check every index.
test-bounds: .venv/.test
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(CURDIR)/.venv/checked-kernels $(BIN)/pytest -n 2 --dist loadfile tests/engine tests/learn

lint: .venv/.test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.test: pyproject.toml tests/constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[test]' --constraint tests/constraints.txt
	touch $@

.venv/.oldest: pyproject.toml tests/oldest.py | $(BIN)/python
	$(PYTHON) -m venv --clear .venv/oldest
	$(PYTHON) tests/oldest.py > .venv/oldest/constraints.txt
	.venv/oldest/bin/pip install --quiet --editable '.[test]' --constraint .venv/oldest/constraints.txt
	touch $@

.venv/.benchmarks: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[benchmarks]'
	touch $@
