PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

.PHONY: repro test lint generate install

repro: install  ## Label the sample photographs and train both networks, in example/
	$(BIN)/pseudosal init example
	cd example && $(BIN)/dvc repro

test: install
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	npx --yes oxlint@1.20.0 --deny-warnings pseudosal/review/page

generate: install  ## Write dvc.yaml and params.yaml from the stage registry and the parameter classes
	$(BIN)/python -m pseudosal.templates

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev,fine,onnx]'
# A reference for tests alone. Its own caps on numpy and OpenCV would hold the product back.
	$(BIN)/pip install --quiet --no-deps pysodmetrics==1.6.2
	touch $@
