PYTHON ?= python3
BIN := .venv/bin
NEWEST := build/newest
NEWEST_PYTHON ?= 3.15
WORKERS := --numprocesses auto --maxprocesses 4
QUICK := -m "not slow and not network"

.PHONY: demo test test-quick test-newest lint gpu-check

demo: .venv/installed
	$(BIN)/capsnets train

# Idle threads sleep, or the workers' would spin against one another.
test: .venv/installed
	OMP_WAIT_POLICY=passive $(BIN)/pytest $(WORKERS)

test-quick: .venv/installed
	OMP_WAIT_POLICY=passive $(BIN)/pytest $(WORKERS) $(QUICK)

# What a new user gets: the wheel, on the newest Python, with the newest release of every dependency.
# .venv has the newest releases too, but its Python is the last for which ONNX Runtime is built.
test-newest: .venv/installed
	rm -rf $(NEWEST)
	$(BIN)/uv build --quiet --out-dir $(NEWEST)/dist
	$(BIN)/uv venv --quiet --python $(NEWEST_PYTHON) $(NEWEST)/env
	$(BIN)/uv pip install --quiet --upgrade --python $(NEWEST)/env $(NEWEST)/dist/*.whl hypothesis pytest
	$(NEWEST)/env/bin/python -c "import sys, torch; print(sys.version, 'torch', torch.__version__)"
	$(NEWEST)/env/bin/pytest tests/test_main_job.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installs nothing, so it needs no network. Without a .venv, PYTHON must have torch with CUDA, Triton and jsonargparse.
gpu-check:
	PYTHONPATH=src:$$PYTHONPATH $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu_check

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@
