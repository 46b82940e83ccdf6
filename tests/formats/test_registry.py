"""The registry's client: logins, and a registry that is away."""

import base64
import json

import pytest

from stream_lms.consumers.registry import client
from stream_lms.consumers.registry.options import RegistryOptions
from stream_lms.errors import UserError
from tests.broker.server import make_certificate
from tests.formats.registry import MockRegistry
from tests.formats.writers import batch, record

SCHEMA, ID = json.dumps(record("Row", y="double")), (1).to_bytes(5)
MESSAGES = batch([(ID + bytes(8), [])] * 3)


@pytest.fixture
def registry(monkeypatch):
    monkeypatch.setattr(client.time, "sleep", lambda _: None)
    with MockRegistry() as registry:
        registry.register("rows", schema=SCHEMA)
        yield registry


def test_a_schema_is_fetched_once(registry):
    ours = registry.our_client()
    assert [ours.attach(MESSAGES).schemas[ID].text for _ in range(2)] == [SCHEMA] * 2
    assert len(registry.asked) == 1


def test_a_registry_that_is_away_is_waited_for(registry, caplog):
    registry.failures = [None, 503, 429, 404, 302, 200]  # the last three are a proxy's
    assert registry.our_client().attach(MESSAGES).schemas[ID].text == SCHEMA
    assert caplog.text.count("Waiting for the schema registry") == 6
    assert "/elsewhere" not in registry.asked


def test_the_wait_can_be_given_up(registry):
    def stop():
        raise InterruptedError

    registry.failures = [503]
    with pytest.raises(InterruptedError):
        registry.our_client().attach(MESSAGES, stop)


def test_a_schema_that_was_unknown_is_asked_for_again_later(registry, monkeypatch):
    ours, later = registry.our_client(), batch([((2).to_bytes(5), [])])
    assert ours.attach(later).schemas == ours.attach(later).schemas == {}
    assert len(registry.asked) == 1
    registry.register("more", schema=SCHEMA)
    monkeypatch.setattr(client, "UNKNOWN_SECONDS", 0)
    assert len(ours.attach(later).schemas) == 1


@pytest.mark.parametrize(
    ("options", "header"),
    [
        (
            {"username": "ann", "password": "s3:cret"},
            "Basic " + base64.b64encode(b"ann:s3:cret").decode(),
        ),
        ({"token": "s3cret"}, "Bearer s3cret"),
    ],
)
def test_logins(registry, options, header):
    registry.authorization = header
    assert registry.our_client(**options).attach(MESSAGES).schemas
    with pytest.raises(UserError, match="refused the login"):
        registry.our_client().attach(MESSAGES)


def test_a_login_in_the_url_works_and_is_never_shown(registry, caplog):
    registry.authorization = "Basic " + base64.b64encode(b"ann:s3/cret").decode()
    registry.failures = [503]
    options = RegistryOptions(schema_registry=registry.url.replace("//", "//ann:s3%2Fcret@"))
    assert client.Registry(options).attach(MESSAGES).schemas
    assert "Waiting" in caplog.text
    assert "cret" not in caplog.text + repr(options)


def test_tls_with_a_client_certificate(tmp_path):
    key, certificate = str(tmp_path / "key.pem"), str(tmp_path / "certificate.pem")
    make_certificate(key, certificate)
    with MockRegistry(certificate, key) as registry:
        registry.register("rows", schema=SCHEMA)
        ours = registry.our_client(ca=certificate, cert=certificate, key=key)
        assert ours.attach(MESSAGES).schemas[ID].text == SCHEMA
        with pytest.raises(UserError, match="--schema-registry-ca"):
            registry.our_client().attach(MESSAGES)


def test_a_url_needs_its_scheme():
    with pytest.raises(UserError, match="http://"):
        client.Registry(RegistryOptions(schema_registry="127.0.0.1:8081"))
