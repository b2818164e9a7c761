PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo lab test check export benchmark

demo: $(READY)  ## Render the built-in scene and predict on it, into results/
	$(BIN)/salvit360 demo

lab: $(READY)  ## Open JupyterLab on the tour
	$(BIN)/jupyter lab nbs/00_tour.ipynb

test: check  ## The checks, then every test and every notebook
	$(BIN)/pytest

check: $(READY)  ## Style, types and import layers
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/lint-imports

export: $(READY)  ## After editing a notebook: format it, tidy it and write the package
	$(BIN)/ruff format
	$(BIN)/nbdev-clean
	$(BIN)/nbdev-export

benchmark: $(READY)  ## make benchmark VIDEO=a-1920x960-30fps-H.264-file.mp4
	$(BIN)/python benchmarks/speed.py $(VIDEO)
	$(BIN)/python benchmarks/speed.py $(VIDEO) --model salvit360-paper --rows 3
	$(BIN)/python benchmarks/memory.py $(VIDEO)

$(READY): settings.ini setup.py pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
