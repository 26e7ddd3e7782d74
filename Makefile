# Needs only Python 3.11 or later. uv is installed into .tools, and makes .venv from uv.lock.
PYTHON ?= python3
UV := .tools/bin/uv
RUN := $(UV) run --locked

.PHONY: demo test lint bench

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv

demo: $(UV)
	$(RUN) --no-dev codemaps demo

test: $(UV)
	$(RUN) pytest -n auto --maxprocesses 4 --dist loadfile

lint: $(UV)
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(RUN) lint-imports

bench: $(UV)
	$(if $(DATA),,$(error give the data folder: make bench DATA=path))
	$(RUN) --group bench --extra torch python -m benchmarks "$(DATA)" $(if $(WORK),"$(WORK)")
