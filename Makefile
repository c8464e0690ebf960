PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo lint pytest test test-all install

demo: install
	$(BIN)/chimpbench demo out=demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# worksteal keeps a file's tests in one worker, so that its fixtures are built once.
pytest: install
	$(BIN)/pytest -q -n 2 --dist worksteal -m "$(MARKERS)"

test: install
	$(MAKE) --jobs 2 lint pytest MARKERS="not slow"

test-all: install
	$(MAKE) --jobs 2 lint pytest MARKERS=

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
