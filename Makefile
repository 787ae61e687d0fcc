PYTHON ?= python3
BIN := .venv/bin
# The release that the tests run on. To take another: make demo TORCH=torch
TORCH ?= torch==2.13.0

DATA ?= data
PEERS ?= .venv/peers

.PHONY: demo test lint install bench

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet '$(TORCH)'
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/triage demo

# One worker more than two cores, since many tests wait for a server or a browser.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=3 --dist=loadfile --no-loadscope-reorder

$(PEERS)/installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet '$(TORCH)'
	$(PEERS)/bin/python -m pip install --quiet '$(TORCH)' --requirement $<
	touch $@

bench: install $(PEERS)/installed
	$(BIN)/python benchmarks/compare.py $(DATA) --peers-python $(PEERS)/bin/python $(BENCH)
	$(BIN)/python benchmarks/tickets.py $(DATA) --peers-python $(PEERS)/bin/python
	$(BIN)/python benchmarks/language_speed.py $(DATA) google/flan-t5-base HuggingFaceTB/SmolLM2-135M-Instruct

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	.ci/staged mypy --package triage_router
	.ci/staged lint-imports --no-cache
