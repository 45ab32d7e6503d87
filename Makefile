PYTHON ?= python3
BIN := .venv/bin

.PHONY: install run test lint pins

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

run: install
	$(BIN)/dualtrack evaluate --strategy cot,dual-track --data sample --limit 6

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

# Record the versions that the tests have just passed with.
pins:
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' > constraints.txt
