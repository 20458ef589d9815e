PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --no-compile --constraint constraints.txt
READY := .venv/.ready
WEIGHTS := models/ued_models/weights

.PHONY: demo panel test lint install models

demo: $(READY)
	$(BIN)/ued-autotune demo

panel: $(READY)
	$(BIN)/ued-autotune panel --demo

# Tests start hundreds of commands, which would each compile the source where Python keeps no bytecode.
test: $(READY)
	$(BIN)/python -m compileall -q ued_autotune ioc_sim models gui
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(READY)

# Rebuilds the shipped weights from seed 0.
models: $(READY)
	$(BIN)/ued-autotune dataset gts --rows 60000 --seed 0 -o build/gts
	$(BIN)/ued-autotune train gts --data build/gts --seed 0 -o $(WEIGHTS)
	$(BIN)/ued-autotune train std --seed 0 -o $(WEIGHTS)
	rm -r build/gts

# Badger asks for Python below 3.14, but the part that loads our plugin runs here for its test.
# Bytecode is compiled last, on every core; pip would use one.
$(READY): pyproject.toml setup.cfg constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(INSTALL) --editable '.[cluster,gui,bluesky,xopt,dev]'
	$(INSTALL) --ignore-requires-python badger-opt
	$(BIN)/python -W ignore -c "import compileall; compileall.compile_dir('.venv/lib', quiet=2, workers=0)"
	touch $@
