# Every target sets up .venv by itself. ARGS goes to the command: make test ARGS="-k retry"
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python

# Where a downloaded server is kept, on a machine that has none.
export SIDEWORK_CACHE ?= $(CURDIR)/.cache

# The tests start hundreds of interpreters, and each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

# In CI, a test that cannot run must fail.
NO_RUBY = $(if $(CI),,$(shell ruby -e 'gem "sidekiq"; gem "activejob"' >/dev/null 2>&1 || echo yes))

.PHONY: demo test lint docs bench chaos

demo: .venv/.has-sidework
	$(BIN)/python examples/factors/demo.py

test: .venv/.has-test-tools
	$(if $(NO_RUBY),@echo "Ruby's sidekiq or activejob is not installed: leaving out the tests marked ruby (CI runs them).")
	$(BIN)/python -m pytest -n 3 $(if $(NO_RUBY),-m "not ruby") $(ARGS)

lint: .venv/.has-lint-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	luacheck --quiet src/sidework/storage/lua
	$(BIN)/python -m tests.import_cycles

docs: .venv/.has-docs-tools
	$(BIN)/mkdocs build --strict $(ARGS)

bench: .venv/.has-test-tools
	$(BIN)/python -m benchmarks $(ARGS)

chaos: .venv/.has-test-tools
	$(BIN)/python -m tests.chaos $(ARGS)

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11+ is needed: make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/.has-sidework: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable '.[dev]'
	@touch $@

.venv/.has-%-tools: .venv/.has-sidework
	$(INSTALL) --group $*
	@touch $@
