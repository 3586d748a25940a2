PYTHON ?= python3
BIN = .venv/bin

.PHONY: report test test-gpu test-slurm faults lint bench

report: .venv/ready
	$(BIN)/snakemake --cores all

test: .venv/ready
	$(BIN)/pytest --numprocesses auto --dist worksteal

test-gpu: .venv/ready
	$(BIN)/python tests/gpu_trial.py

test-slurm: .venv/ready
	tests/slurm.sh $(BIN)/pytest tests/workflow/test_slurm.py

faults: .venv/ready
	$(BIN)/python tests/fault_trial.py

lint: .venv/ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile rules examples/extend/Snakefile
	$(BIN)/snakemake --lint

bench: .venv/ready
	$(BIN)/python benchmarks/run.py

docs/config.md: $(wildcard src/probeworks/config/*.py) .venv/ready
	$(BIN)/python -m probeworks.config.reference > $@

.venv/ready: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.txt --editable .
	touch $@
