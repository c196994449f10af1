# Needs only Python 3.11 or later. Everything is installed into .venv.
PYTHON ?= python3
BIN := .venv/bin
# Strict editable mode links file by file, so adding or removing one calls for a reinstall.
PACKAGES := $(shell find api flows tasks storage numerics -type d -not -name __pycache__)
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python \
	--constraint constraints.txt --reinstall-package labelwise \
	--config-settings-package labelwise:editable_mode=strict
# An installer compiles no editable package, and each start would take seconds longer.
COMPILE := $(BIN)/python -m compileall -q build/__editable__.*
# One more process than cores, since many tests wait for servers.
PARALLEL := --numprocesses 3 --dist loadgroup --no-loadscope-reorder
# The test tools are not compiled ahead, since that takes minutes and most are never imported.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick test-oldest lint install constraints

demo: install
	$(BIN)/labelwise demo

test: .venv/.dev
	$(BIN)/python -m pytest $(PARALLEL)

quick: .venv/.dev
	$(BIN)/python -m pytest $(PARALLEL) -m "not slow"

# The lowest versions that pyproject.toml allows, with today's test tools.
test-oldest: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-oldest
	$(BIN)/uv pip compile --quiet pyproject.toml --python .venv-oldest --resolution lowest-direct \
		--extra dashboard --extra onnx --extra s3 --output-file .venv-oldest/lowest.txt
	$(BIN)/uv pip install --quiet --python .venv-oldest \
		--constraint .venv-oldest/lowest.txt '.[dev]'
	.venv-oldest/bin/python -m pytest $(PARALLEL) $(TESTS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/.installed

constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --no-emit-package labelwise --output-file constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/.installed: pyproject.toml constraints.txt $(PACKAGES) | $(BIN)/uv
	$(INSTALL) --compile-bytecode --editable .
	$(COMPILE)
	touch $@

.venv/.dev: pyproject.toml constraints.txt $(PACKAGES) | $(BIN)/uv
	$(INSTALL) --editable '.[dev]'
	touch $@
