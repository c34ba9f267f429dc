# Each target installs what it needs into .venv. Choose the interpreter with PYTHON=...

VENV ?= .venv
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$python && break; done)
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: serve install test lint constraints clean

serve: install
	exec $(BIN)/satura serve $(if $(PORT),--port $(PORT))

install: $(VENV)/installed

test: $(VENV)/installed-test
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal -ra $(PYTEST_ARGS)

lint: $(VENV)/installed-test $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pin the newest releases that work together. Run it with the oldest supported Python.
constraints:
	$(PYTHON) .ci/pin.py > constraints.new && mv constraints.new constraints.txt

clean:
	rm -rf $(VENV) build dist src/*.egg-info

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "satura needs Python 3.11 or newer on PATH" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing satura and its dependencies into $(VENV)"
	$(INSTALL) .
	@touch $@

$(VENV)/installed-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[$*]'
	@touch $@ $(VENV)/installed
