.PHONY: run test test-slow lint install

run: install
	.venv/bin/python train.py $(ARGS)

test: install
	OPENBLAS_NUM_THREADS=1 .venv/bin/python -m pytest -n auto --dist worksteal -m "not slow" $(ARGS)

test-slow: install
	OPENBLAS_NUM_THREADS=1 .venv/bin/python -m pytest -n auto --dist worksteal -m slow $(ARGS)

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

install: .venv/installed

.venv/installed: pyproject.toml requirements.txt scripts/install.sh
	@sh scripts/install.sh
	@touch $@
