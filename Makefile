# Each target makes the virtual environment it needs.
PYTHON ?= python3

.PHONY: demo test lint kafka faults soak fuzz bench lowest wheel-check clean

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

# The tests and the wheel, with each of our dependencies at the oldest version that we allow.
lowest:
	mkdir -p build
	sed -nE '/^fuzz/q; s/.*"([a-z0-9-]+)>=([0-9.]+).*/\1==\2/p' pyproject.toml >build/lowest.txt
	PIP_CONSTRAINT=$(CURDIR)/build/lowest.txt $(MAKE) wheel-check
	$(PYTHON) -m venv .venv-lowest
	sed -i.all /confluent-kafka/d build/lowest.txt  # the tests' serializers need a newer one
	.venv-lowest/bin/pip install --quiet --constraint build/lowest.txt --editable '.[test]'
	.venv-lowest/bin/python -m pytest

wheel-check:
	PYTHON=$(PYTHON) bash tests/check_wheel.sh

clean:
	rm -rf .venv-* build dist *.egg-info

.PRECIOUS: .venv-%/ready
.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet --editable '.[$*]'
	touch $@
