PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint lint-other-systems benchmarks vllm mamba-ssm

install: .venv/installed

demo: .venv/installed
	$(BIN)/mamba-vmr demo

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

lint-other-systems: .venv/installed-dev
	$(BIN)/pyright --pythonplatform Windows
	$(BIN)/pyright --pythonplatform Darwin

benchmarks: .venv/installed-dev
	$(BIN)/python -m benchmarks

# vLLM's requirements conflict with Prefect's, so it gets an environment of its own.
vllm:
	$(PYTHON) -m venv .venv-vllm
	.venv-vllm/bin/pip install "vllm>=0.16"
	if .venv-vllm/bin/vllm --help | grep -q download-kernels; then .venv-vllm/bin/vllm download-kernels; fi

# Only its Triton kernels are used. Its C++ extension does not build against this torch, so it is left out.
mamba-ssm: .venv/installed
	$(BIN)/pip install -c constraints.txt einops "setuptools>=77" wheel
	MAMBA_SKIP_CUDA_BUILD=TRUE MAMBA_FORCE_BUILD=TRUE \
	  $(BIN)/pip install --no-deps --no-build-isolation mamba-ssm==2.3.2.post1

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -c constraints.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -c constraints.txt -e ".[dev]"
	touch $@ .venv/installed
