import socket
import time
from contextlib import closing
from http.client import HTTPConnection

import pytest

from stream_lms.consumers.monitoring.endpoint import serve
from stream_lms.consumers.monitoring.health import Health
from stream_lms.errors import UserError


def get(port, path):
    with closing(HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


@pytest.mark.parametrize(
    ("phase", "ready"),
    [
        ("connecting", 503),
        ("restoring", 503),
        ("standby", 200),
        ("learning", 200),
        ("stopping", 503),
    ],
)
def test_a_turning_loop_is_alive_and_ready_only_when_it_can_work(phase, ready):
    with serve(Health(phase=phase, heartbeat=time.time())) as port:
        assert get(port, "/healthz") == (200, f"{phase}\n")
        assert get(port, "/readyz") == (ready, f"{phase}\n")


def test_a_stuck_loop_is_neither_alive_nor_ready_until_it_turns_again():
    health = Health(phase="learning", heartbeat=time.time() - 600)
    with serve(health) as port:
        assert [get(port, path)[0] for path in ("/healthz", "/readyz", "/metrics")] == [
            503,
            503,
            200,
        ]
        health.heartbeat = time.time()
        assert get(port, "/healthz")[0] == 200


def test_a_loop_that_has_yet_to_turn_is_alive():
    with serve(Health()) as port:
        assert get(port, "/healthz") == (200, "connecting\n")


def test_each_scrape_reads_the_present():
    health = Health()
    with serve(health) as port:
        assert "\nstream_lms_checkpoints_total 0.0\n" in get(port, "/metrics")[1]
        health.checkpoints = 7
        assert "\nstream_lms_checkpoints_total 7.0\n" in get(port, "/metrics")[1]
        assert get(port, "/metric")[0] == 404


def test_a_silent_client_holds_up_nobody():
    with serve(Health()) as port, socket.create_connection(("127.0.0.1", port)):
        assert get(port, "/healthz")[0] == 200


def test_a_port_in_use_is_one_clear_error_and_is_free_after_the_block():
    with serve(Health()) as port:
        clear = rf"127\.0\.0\.1:{port}: Address already in use.*--metrics-port"
        with pytest.raises(UserError, match=clear), serve(Health(), port=port):
            pass
    with serve(Health(), port=port) as again:
        assert again == port


def test_a_port_out_of_range_is_a_users_mistake():
    with pytest.raises(UserError, match="0-65535"), serve(Health(), port=70_000):
        pass
