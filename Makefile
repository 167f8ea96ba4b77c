# `make PYTHON=/path/to/python ...` chooses the interpreter that builds .venv, and VENV another folder for it.
PYTHON ?= python3.11 python3.10 python3.13 python3.12 python3 python
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed
PYTEST := $(BIN)/python -m pytest -n 2 --dist worksteal --max-worker-restart 0
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
# The install compiles nothing, so without a cache each process would compile TensorFlow again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test long-test quick stack-test server-test lint wheel-check

demo: $(READY)
	$(BIN)/python -m launch.train --method=dal --out=runs/demo

test: $(READY)
	$(PYTEST) -m 'not long'

long-test: $(READY)
	$(PYTEST) -m long

quick: $(READY)
	$(PYTEST) -m 'not slow and not long'

# The quick tests that lean most on the versions of TensorFlow, Keras, pandas and ONNX.
stack-test: $(READY)
	$(BIN)/python -m pytest -m 'not slow and not long' tests/cases tests/data tests/layers tests/models \
	  tests/leaks/test_stored_code.py tests/deploy tests/gallery tests/inference tests/test_stack.py

server-test:
	bash .ci/check-server

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel-check: $(READY)
	bash .ci/check-install wheel $(VENV)

$(READY): pyproject.toml setup.cfg constraints.txt
	@[ -x $(BIN)/pip ] && $(BIN)/python -c '' 2>/dev/null && exit 0; \
	for python in $(PYTHON); do \
	  if "$$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then \
	    echo "Building $(VENV) with $$python"; exec "$$python" -m venv --clear $(VENV); \
	  fi; \
	done; \
	echo "tffair needs Python 3.10 or later, and found none (tried: $(PYTHON))." >&2; \
	echo "Install one, or name it: make PYTHON=/path/to/python $(MAKECMDGOALS)" >&2; \
	exit 1
	@echo "Installing the pinned packages; this takes a few minutes."
	$(INSTALL) --editable '.[dev]'
	$(INSTALL) --no-deps tf-agents gym
	@touch $@
