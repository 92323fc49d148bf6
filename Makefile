PYTHON ?= python3
VENV ?= .venv
TESTS ?=

EXACT = tests/forest/test_enumeration.py tests/forest/test_prior_recovery.py tests/model \
	tests/estimators/test_exactness.py tests/estimators/test_priors.py tests/files/test_going_on.py
EXAMPLES = tests/test_examples.py
QUICK = tests/tables tests/chains tests/test_package.py tests/test_convergence.py \
	tests/test_datasets.py tests/files/test_damage.py tests/estimators/test_limits.py \
	tests/estimators/test_weights.py tests/forest/test_leaves.py tests/forest/test_visits.py \
	tests/forest/test_splitnet.py tests/forest/test_shifts.py tests/families/test_guesses.py \
	'tests/families/test_contract.py::test_the_contract[normal]' \
	'tests/families/test_contract.py::test_the_contract[categorical]' \
	'tests/model/test_joint_distributions.py::test_a_term[slopes by group]' \
	'tests/model/test_joint_distributions.py::test_a_term[forests of a mean and a scale]'
PYTEST = $(VENV)/bin/python -m pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo quick test exactness examples all lint

demo: $(VENV)/.has-core
	$(VENV)/bin/python -m jaxbart

quick: $(VENV)/.has-test
	$(PYTEST) $(QUICK)

test: $(VENV)/.has-test
	$(PYTEST) $(or $(TESTS),tests $(addprefix --ignore ,$(EXACT) $(EXAMPLES)))

exactness: $(VENV)/.has-test
	$(PYTEST) $(EXACT) $(TESTS)

examples: $(VENV)/.has-test
	$(PYTEST) $(EXAMPLES) jaxbart

all: test exactness examples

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
