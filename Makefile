# Every target sets up what it needs. `make test ARGS="-k judge"` passes options on.

PYTHON ?= python3
# Tests spend a quarter of their time waiting, so three workers keep two cores busy.
WORKERS ?= 3
BIN := .venv/bin
INSTALL := $(BIN)/python -m devstack.environment
# An editable project is not compiled when it is installed.
COMPILE := @$(BIN)/python -m compileall -q cli shared services
# A first report compiles only the libraries that it imports, and Python must keep that bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run stack test chaos test-deployment test-cluster bench lint format tools

run: .venv/.runtime
	@demo=$$(mktemp -d) && trap 'rm -rf "$$demo"' EXIT && \
	$(BIN)/evalbus init "$$demo" >/dev/null 2>&1 && \
	$(BIN)/evalbus run "$$demo/eval.yaml" --data "$$demo/store" --out out $(ARGS)

stack: .venv/.dev
	@exec $(BIN)/python -m devstack up

test: tools
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadgroup $(ARGS)

chaos: tools
	$(BIN)/pytest -m chaos $(ARGS)

test-deployment: tools
	$(BIN)/pytest -m deployment $(ARGS)

test-cluster: .venv/.dev
	$(BIN)/pytest -m cluster --timeout 3600 $(ARGS)

bench: .venv/.dev
	$(COMPILE)
	$(BIN)/python -m benchmarks $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .

tools: .venv/.dev
	@$(BIN)/python -m devstack install

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --compile-bytecode '.[dev]'
	$(COMPILE)
	@touch $@ .venv/.runtime
