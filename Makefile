PYTHON ?= python3
BIN := .venv/bin
# As pip does for a wheel. Python itself may be forbidden to save bytecode.
COMPILE := $(BIN)/python -m compileall -q timeloom formats recorder viewer
NATIVE := $(shell find recorder/native -type f)

.PHONY: install demo test test-long test-counters fuzz sanitize wheel lint bench lock clean

install: .venv/installed

.venv/locked: requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --requirement requirements.lock
	touch $@

.venv/installed: .venv/locked pyproject.toml $(NATIVE)
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	$(COMPILE)
# A first run compiles the kernels, so that the user's own does not wait for them.
	-$(BIN)/timeloom demo --no-view --force --output .venv/first.h5 >/dev/null 2>&1
	touch $@

demo: install
	$(BIN)/timeloom demo

# The tests that are marked `alone` judge real durations, so no other test runs beside them.
WORKERS ?= 3
test: TIER := not long and not emulated
test-long: TIER := long
test test-long: install
	$(COMPILE)
	$(BIN)/python -m pytest -m "$(TIER) and not alone" --numprocesses $(WORKERS) --dist loadfile
	$(BIN)/python -m pytest -m "$(TIER) and alone"

# Hardware counters, in an emulated AArch64 machine for each kernel. SHORT=1 is what CI runs.
test-counters: install
	$(BIN)/python tests/emulator.py
	$(BIN)/python -m pytest tests/emulated -m "emulated$(if $(SHORT), and short)" --numprocesses 2 --dist loadgroup

# The fuzzers and property tests, with more cases and from a new seed. A failure prints its seed.
FUZZ_SCALE ?= 30
FUZZ_SEED ?= $(shell date +%s)
fuzz: install
	FUZZ_SCALE=$(FUZZ_SCALE) FUZZ_SEED=$(FUZZ_SEED) $(BIN)/python -m pytest tests/fuzz

sanitize: install
	.ci/sanitize

wheel: install
	.ci/check-wheel

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(COMPILE)
	$(BIN)/python -m bench $(ONLY)

# Needs uv.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --all-extras --group dev \
		--no-header --no-annotate pyproject.toml --output-file requirements.lock

clean:
	rm -rf .venv build dist
