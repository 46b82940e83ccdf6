"""The `broker` fixture: one Apache Kafka for the whole test run."""

import os

import pytest

from . import Broker, BrokerUnavailable


@pytest.fixture(scope="session")
def broker():
    try:
        server = Broker(secure=True)
    except BrokerUnavailable as reason:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(reason))
    with server:
        yield server
