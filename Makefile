PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo lab quick test check export benchmark

demo: $(READY)  ## Render the built-in scene and predict on it, into results/
	$(BIN)/salvit360 demo

lab: $(READY)  ## Open JupyterLab on the tour
	$(BIN)/jupyter lab nbs/00_tour.ipynb

quick: check  ## The checks, then the tests that need no model or browser
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses 2 -m "not slow"

test: check  ## The checks, then every test and every notebook
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses 2

check: $(READY)  ## Style, types and import layers
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/lint-imports

export: $(READY)  ## After editing a notebook: format it, tidy it and write the package
	$(BIN)/ruff format
	$(BIN)/python scripts/strip_widgets.py
	$(BIN)/nbdev-clean
	$(BIN)/nbdev-export

benchmark: $(READY)  ## make benchmark VIDEO=some-mono-ERP-footage.mp4
	$(BIN)/pip install --quiet --editable ".[benchmarks]"
	for part in speed inputs memory geometry quality reframe widgets; do \
		$(BIN)/python benchmarks/$$part.py "$(VIDEO)" || exit 1; done
	$(BIN)/python benchmarks/training.py

$(READY): settings.ini setup.py pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
