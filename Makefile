PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test test-slow test-lowest browser lint benchmark

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

$(BIN)/vlg:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .

demo: $(BIN)/vlg
	$(BIN)/vlg demo

test: lint browser
	$(BIN)/pytest

test-slow: $(INSTALLED)
	$(BIN)/pytest -m slow

# The quick tests at the lowest versions that pyproject.toml allows.
test-lowest: $(INSTALLED)
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/lowest
	$(BIN)/uv pip install --quiet --python .venv/lowest --resolution lowest-direct --editable ".[dev]"
	.venv/lowest/bin/python -m pytest

# The page of `vlg serve` is tested in Chromium. CI installs it; elsewhere that test is skipped without it.
browser:
ifeq ($(CI),true)
	command -v chromium || (apt-get update -qq && apt-get install -y -qq --no-install-recommends chromium)
endif

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

benchmark: $(INSTALLED)
	$(BIN)/python -m benchmarks
