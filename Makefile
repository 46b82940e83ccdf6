# Each target makes the virtual environment it needs.
PYTHON ?= python3

.PHONY: demo test lint kafka faults soak fuzz bench wheel-check clean

demo: .venv-demo/ready
	.venv-demo/bin/stream-lms demo

test: .venv-test/ready
	.venv-test/bin/python -m pytest

lint: .venv-test/ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy stream_lms consumers

kafka: .venv-test/ready
	.venv-test/bin/python -m tests.broker

faults: .venv-test/ready
	.venv-test/bin/python -m pytest -m soak -s tests/soak/test_faults.py

soak: .venv-test/ready
	.venv-test/bin/python -m pytest -m soak -s --ignore tests/soak/test_faults.py

fuzz: .venv-fuzz/ready
	.venv-fuzz/bin/python -m tests.fuzz

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks

wheel-check:
	PYTHON=$(PYTHON) bash tests/check_wheel.sh

clean:
	rm -rf .venv-* build dist *.egg-info

.PRECIOUS: .venv-%/ready
.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet --editable '.[$*]'
	touch $@
