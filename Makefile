PYTHON ?= $(shell command -v python3.11 || echo python3)
BIN := .venv/bin
READY := .venv/.ready
WEIGHTS := models/ued_models/weights

.PHONY: demo panel test lint install models

demo: $(READY)
	$(BIN)/ued-autotune demo

panel: $(READY)
	$(BIN)/ued-autotune panel --demo

test: $(READY)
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

$(READY): pyproject.toml setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[cluster,gui,bluesky,xopt,badger,dev]'
	touch $@
