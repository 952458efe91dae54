PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

# On a machine with an NVIDIA card, the environment gets CUDA. If Python's own JAX has the card, none is needed.
CARD := $(shell nvidia-smi -L >/dev/null 2>&1 && echo yes)
READY := $(if $(CARD),$(shell $(PYTHON) -c 'import cuda.bindings, jax, llvmlite, optax, seaborn, typer; jax.devices("gpu")' 2>/dev/null && echo yes))
RUN = $(if $(READY),$(PYTHON),$(BIN)/python)
INSTALLED = $(if $(READY),,$(VENV)/installed)

.PHONY: demo test lint perf gpu

demo: $(INSTALLED)
	$(RUN) -m momentumscan scan lrp heavy_ball kappa=2:1000:64:log beta=0:0.99:64 start=-5:5:256 \
		--over start --out demo/map-scan
	$(RUN) -m momentumscan report demo/map-scan --out demo/map-report
	$(RUN) -m momentumscan scan quadratic gd,heavy_ball,nesterov,triple_momentum kappa=2:400:32:log \
		--out demo/quadratic-scan
	$(RUN) -m momentumscan scan lrp heavy_ball,triple_momentum kappa=2:400:32:log start=-5:5:256 \
		--over start --out demo/strip-scan
	$(RUN) -m momentumscan report demo/quadratic-scan demo/strip-scan --out demo/methods-report
	$(RUN) -m momentumscan report --out demo/studies

test: $(VENV)/tools
	$(BIN)/pytest -q -n auto --dist loadfile

lint: $(VENV)/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

perf: $(VENV)/tools
	$(BIN)/python -m perf $(ROWS)

gpu: $(INSTALLED)
	$(RUN) -m perf.gpu $(ROWS)

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".$(if $(CARD),[cuda12])"
	touch $@

$(VENV)/tools: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
