"""OAuth on Apache Kafka with a token endpoint of our own, and IAM as far as it goes offline."""

import json
import logging
import os
import threading
import time
from base64 import b64encode, urlsafe_b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from kafka import KafkaConsumer

from stream_lms.consumers.broker import clients
from stream_lms.consumers.broker.client_settings import settings_for
from stream_lms.consumers.broker.connection import Connection
from stream_lms.errors import UserError
from tests.consumers.running import wait_for
from tests.consumers.test_clients import assert_round_trip, login, refusal


def unsigned_token(seconds):
    """What Apache Kafka accepts when it is given no keys to check with."""
    parts = (
        {"alg": "none"},
        {"sub": "learner", "iat": time.time() - 1, "exp": time.time() + seconds},
    )
    return "".join(
        urlsafe_b64encode(json.dumps(p).encode()).decode().rstrip("=") + "." for p in parts
    )


class Endpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        server, form = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        known = self.headers["Authorization"] == "Basic " + b64encode(b"app:s%3Acret").decode()
        known &= form == b"grant_type=client_credentials&scope=kafka"
        server.tokens.append(unsigned_token(server.life))
        self.send_response(server.status if known else 401)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        grant = {"access_token": server.tokens[-1], "expires_in": server.life}
        self.wfile.write(json.dumps(grant).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint():
    with HTTPServer(("127.0.0.1", 0), Endpoint) as server:
        server.tokens, server.life, server.status = [], 600, 200
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def oauth(broker, endpoint, **changes):
    options = {"sasl_mechanism": "OAUTHBEARER", "sasl_username": "app", "sasl_password": "s:cret"}
    options |= {
        "oauth_url": f"http://127.0.0.1:{endpoint.server_port}/token",
        "oauth_scope": "kafka",
    }
    return login(broker, **options | changes)


def test_all_clients_log_in_with_one_token_which_no_log_holds(broker, endpoint, caplog):
    caplog.set_level(logging.DEBUG)
    assert_round_trip(oauth(broker, endpoint, oauth_extension={"pool": "a"}), "oauth")
    (token,) = endpoint.tokens
    assert token not in caplog.text
    assert "s:cret" not in caplog.text


def test_a_connection_outlives_its_token(broker, endpoint):
    endpoint.life, topic = 1.5, broker.create_topic()
    with clients.admin(oauth(broker, endpoint)) as admin:
        began = time.time()
        wait_for(
            lambda: admin.describe_topics([topic]) and time.time() > began + endpoint.life + 0.5
        )
    assert len(endpoint.tokens) > 1


def test_a_refusal_is_named_and_an_absent_endpoint_is_waited_for(broker, endpoint):
    said = refusal(oauth(broker, endpoint, sasl_password="wrong-secret"))
    assert "status 401" in said
    assert "wrong-secret" not in said
    endpoint.status = 302
    assert "status 302" in refusal(oauth(broker, endpoint))
    endpoint.status = 503
    with pytest.raises(clients.Unreachable, match="answered 503"):
        clients.admin(oauth(broker, endpoint))
    endpoint.status, endpoint.life = 200, -60
    assert "refused the OAUTHBEARER login" in refusal(oauth(broker, endpoint))


def settings(**options):
    return settings_for(KafkaConsumer, Connection(bootstrap="unused:9092", **options), {})


@pytest.mark.parametrize("url", [None, "http://login.invalid/token", "file:///token", "login"])
def test_a_secret_is_sent_only_over_tls_or_to_this_machine(url):
    with pytest.raises(UserError, match="--oauth-url"):
        settings(sasl_mechanism="OAUTHBEARER", sasl_username="a", sasl_password="b", oauth_url=url)


def test_iam_names_what_it_lacks_and_then_asks_for_sasl_over_tls(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("AWS_", "BOTO_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG":
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    with pytest.raises(UserError, match="AWS_DEFAULT_REGION"):
        settings(sasl_mechanism="AWS_MSK_IAM")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    with pytest.raises(UserError, match="no AWS credentials"):
        settings(sasl_mechanism="AWS_MSK_IAM")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "made-up")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
    found = settings(sasl_mechanism="AWS_MSK_IAM")
    assert (found["security_protocol"], found["sasl_mechanism"]) == ("SASL_SSL", "AWS_MSK_IAM")
