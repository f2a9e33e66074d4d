PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint docs

demo: .venv/installed
	$(BIN)/unskew compare examples/demo.toml

# The tests fill the cores themselves, so each has one unless it asks for more.
test test-slow: export OMP_NUM_THREADS = 1
test test-slow: export LOKY_MAX_CPU_COUNT = 1
test: TIER = not slow
test-slow: TIER = slow
test test-slow: .venv/installed-dev
	$(BIN)/python -m compileall -q src
	OMP_WAIT_POLICY=passive $(BIN)/pytest -q -n auto --maxprocesses 8 --dist loadgroup -m "$(TIER)"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e ".[dev,ckks,sites,cluster,onnx,privacy,wandb,tensorboard]"
	touch $@ .venv/installed
