"""The fuzzer's promises, on a fixed sample of damaged inputs."""

import random
import re

import pytest

from tests.fuzz.targets import TARGETS, TOKENS, cases

ROUNDS = 20
_VALUE = re.compile(rb'"[^"]*"|[-\w.:]+')


def damaged(data, chance):
    for _ in range(chance.randrange(4)):
        token = chance.choice(TOKENS).encode()
        start, stop = chance.choice([value.span() for value in _VALUE.finditer(data)] or [(0, 0)])
        if chance.random() < 0.3:
            start, token = chance.randrange(len(data)), chance.randbytes(1)
            stop = start + 1
        elif data[start : start + 1] == b'"' and b'"' not in token:
            token = b'"%s"' % token
        data = data[:start] + token + data[stop:]
    return data


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.__name__)
def test_no_input_crashes_a_run_or_spoils_its_model(target):
    chance = random.Random(0)
    for data in (data for found, data in cases(ROUNDS) if found is target):
        target(data[:1] + damaged(data[1:], chance))
