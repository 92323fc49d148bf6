PYTHON ?= python3
VENV ?= .venv
TESTS ?=

EXACT = tests/forest/test_enumeration.py tests/forest/test_prior_recovery.py tests/models \
	tests/estimators/test_exactness.py tests/estimators/test_priors.py

.PHONY: demo test exactness lint

demo: $(VENV)/.has-core
	$(VENV)/bin/python -m jaxbart

test: $(VENV)/.has-test
	$(VENV)/bin/python -m pytest -n auto --maxprocesses 4 --dist worksteal $(TESTS)

exactness:
	$(MAKE) test TESTS="$(EXACT) $(TESTS)"

lint: $(VENV)/.has-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-core: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable ".[$*]"
	touch $@
