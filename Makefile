# `make PYTHON=/path/to/python ...` chooses the interpreter that builds .venv.
PYTHON ?= python3.11 python3.10 python3 python
BIN := .venv/bin
READY := .venv/.installed
PYTEST := $(BIN)/python -m pytest -n 2 --dist worksteal --max-worker-restart 0
# The install compiles nothing, so without a cache each process would compile TensorFlow again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick lint wheel-check

demo: $(READY)
	$(BIN)/python -m launch.train --method=dal --out=runs/demo

test: $(READY)
	$(PYTEST)

quick: $(READY)
	$(PYTEST) -m 'not slow'

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel-check: $(READY)
	bash .ci/check-install wheel

$(READY): pyproject.toml setup.cfg constraints.txt
	@for python in $(BIN)/python $(PYTHON); do \
	  if "$$python" -c 'import sys; sys.exit(sys.version_info[:2] not in [(3, 10), (3, 11)])' 2>/dev/null; then \
	    [ -x $(BIN)/pip ] && [ "$$python" = $(BIN)/python ] && exit 0; \
	    [ "$$python" = $(BIN)/python ] && continue; \
	    echo "Building .venv with $$python"; exec "$$python" -m venv --clear .venv; \
	  fi; \
	done; \
	echo "tffair needs Python 3.10 or 3.11, as TensorFlow 2.15 does, and found neither (tried: $(PYTHON))." >&2; \
	echo "Install one, or name it: make PYTHON=/path/to/python3.11 $(MAKECMDGOALS)" >&2; \
	exit 1
	@echo "Installing the pinned packages; this takes a few minutes."
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	@touch $@
