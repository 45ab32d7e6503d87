PYTHON ?= python3
BIN := .venv/bin

.PHONY: install run test pytest gpu lint pins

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

test: install
	$(MAKE) --jobs 2 --no-print-directory lint pytest

pytest: install
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

# For a machine with CUDA torch, transformers, peft and pytest. It needs no Ray and no download.
gpu:
	$(PYTHON) -m pytest tests/solver/engine/test_cuda.py
	$(PYTHON) -m benchmarks.engine --model llama-8b-shape --problems 1319 --peers ''
	$(PYTHON) -m benchmarks.engine --model llama-8b-shape --problems 512 --tune 512 \
		--peers continuous-batching

# Record the versions that the tests have just passed with.
pins:
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' > constraints.txt
