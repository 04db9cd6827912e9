# Every target sets up what it needs in $(VENV). Pass options with ARGS, for example
#   make test ARGS="-k cumsum"
#   make bench ARGS="--function cumsum --dtype float32"

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# One PyTorch for everyone who works on the project. The package itself accepts others.
TORCH ?= torch==2.13.0
ROCM := $(VENV)/rocm

.PHONY: help demo test test-windows test-arm lint format bench benchmark-page check-amd
.PRECIOUS: $(VENV)/.has-%
.NOTPARALLEL:

help:
	@echo "make demo            run the examples"
	@echo "make test            run the tests"
	@echo "make test-windows    run the NumPy tests under wine; needs micromamba"
	@echo "make test-arm        run them on aarch64 under qemu; needs micromamba"
	@echo "make lint            check style, types and imports"
	@echo "make format          fix the style"
	@echo "make bench           time scanforge beside its peers"
	@echo "make benchmark-page  rebuild docs/benchmarks.md from the saved results"
	@echo "make check-amd       compile the GPU kernels for AMD, with no card; needs micromamba"

demo: $(VENV)/.has-examples
	$(BIN)/python examples/cox_model.py
	$(BIN)/python examples/ecg_resonator.py
	$(BIN)/python examples/ecg_streaming.py
	$(BIN)/python examples/ecg_equaliser.py
	$(BIN)/python examples/stratified_cox_model.py
	$(BIN)/python examples/min_gru.py
	$(BIN)/python examples/discounted_returns.py
	$(BIN)/python examples/top_p_sampling.py
	$(BIN)/python examples/xarray_rainfall.py
	$(BIN)/python examples/transformers_mamba.py

test: $(VENV)/.has-test
	$(BIN)/python -m pytest -n auto --dist worksteal $(ARGS)

test-windows test-arm: test-%: | $(BIN)/python
	VENV=$(VENV) PYTHON=$(BIN)/python tools/emulate.sh $* $(ARGS)

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

format: $(VENV)/.has-lint
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

bench: $(VENV)/.has-bench
	$(BIN)/python -m scanforge bench $(ARGS)

benchmark-page: $(VENV)/.has-examples
	$(BIN)/python tools/render_benchmarks.py

check-amd: $(VENV)/.has-test $(ROCM)/bin/llvm-objdump
	PYTHONPATH=tests $(BIN)/python tools/check_amd.py $(ROCM)

$(ROCM)/bin/llvm-objdump: | $(BIN)/python
	micromamba create --yes --quiet --prefix $(abspath $(ROCM)) --override-channels \
		--channel conda-forge hip-runtime-amd llvm-tools

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "scanforge needs Python 3.11 or later: make PYTHON=python3.11"; exit 1; }
	$(PYTHON) -m venv $(VENV)

# Installs the project with the extra that the stamp is named after.
$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check "$(TORCH)" --editable ".[$*]"
	@touch $@
