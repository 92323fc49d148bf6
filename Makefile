PYTHON ?= python3
VENV ?= .venv
TESTS ?=

EXACT = tests/forest/test_enumeration.py tests/forest/test_prior_recovery.py tests/models \
	tests/estimators/test_exactness.py tests/estimators/test_priors.py

EXAMPLES = tests/test_examples.py
PYTEST = $(VENV)/bin/python -m pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test examples exactness lint

demo: $(VENV)/.has-core
	$(VENV)/bin/python -m jaxbart

test: $(VENV)/.has-test
	$(PYTEST) --ignore $(EXAMPLES) $(TESTS)

examples: $(VENV)/.has-test
	$(PYTEST) $(EXAMPLES) jaxbart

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
