PYTHON ?= python3
BIN := .venv/bin
# With a thread for each worker, as torch's would only wait on one another.
PYTEST_IN_PARALLEL := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile

.PHONY: setup demo lab lint lint-js test-js test test-live test-package benchmark

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt Makefile
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -c constraints.txt -e ".[dev]"
	@# The tests read chat templates from trl's files, and run one step of its GRPO trainer.
	$(BIN)/python -m pip install --no-deps "trl>=1.20"
	touch $@

demo: setup
	$(BIN)/tokenwin demo

lint: setup lint-js
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Node is needed only to check the page's JavaScript, so only CI insists on it.
ifeq ($(shell command -v npm),)
lint-js test-js:
	@echo "npm is not on PATH, so the page's JavaScript was not checked. Install Node.js 20 or later to check it." >&2
	@test "$(CI)" != true
else
lint-js: node_modules/.installed
	node_modules/.bin/tsc -p .
	node_modules/.bin/prettier --check "tokenwin/views/explorer/static/*.{js,ts}" "tests/js/*.js"

test-js:
	node --test tests/js/*.test.js
endif

node_modules/.installed: package.json
	npm install --no-package-lock --no-audit --no-fund
	touch $@

test: setup lint test-js
	$(PYTEST_IN_PARALLEL) -m "not slow and not live and not package"

test-package: setup
	$(BIN)/pytest -m package

lab: setup
	$(BIN)/jupyter lab notebooks

test-live: setup
	$(PYTEST_IN_PARALLEL) -m slow
	$(BIN)/pytest -m live

benchmark: setup
	$(BIN)/python -m benchmarks.explorer
	$(BIN)/python -m benchmarks.scoring
	$(BIN)/python -m benchmarks.top_k_scoring
	$(BIN)/python -m benchmarks.images
	$(BIN)/python -m benchmarks.report
	$(BIN)/python -m benchmarks.steps
	$(BIN)/python -m benchmarks.turns
	$(BIN)/python -m benchmarks.episodes
	$(BIN)/python -m benchmarks.top_k_reading
	$(BIN)/python -m benchmarks.problems
	$(BIN)/python -m benchmarks.mongodb
	$(BIN)/python -m benchmarks.logger
	$(BIN)/python -m benchmarks.training
