PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
# Each core has a worker, so more threads for linear algebra would only wait for one another.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-integration lint docs

demo: .venv/has-demo
	$(BIN)/python examples/demo.py

test: .venv/has-test
	$(PYTEST) -m "not integration"

test-integration: .venv/has-test
	$(PYTEST) -m integration
	$(PYTEST) notebooks

lint: .venv/has-test .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Every page is read afresh, because Sphinx repeats no warning for one that it has cached.
docs: .venv/has-docs
	rm -rf build/site
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs/_sphinx . build/site/html \
		--doctree-dir build/site/doctrees
	@echo "Open build/site/html/index.html"

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each extra, so that the demo does not wait for the test tools.
.venv/has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]"
	touch $@
