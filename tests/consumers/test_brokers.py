"""Brokers and topics that differ from the defaults, as managed ones do."""

import pyarrow as pa
import pytest

from stream_lms.consumers.runtime import cadence
from stream_lms.consumers.stores import state_topic
from stream_lms.errors import UserError
from tests.broker.reading import read_topic
from tests.consumers.running import events, predictions, run_to_end, send


def test_dead_letters_are_cut_and_arrow_outputs_split_to_fit_their_topics(broker):
    small = {"max.message.bytes": "5000"}
    topic, dead, out = (broker.create_topic(configs=limit) for limit in (None, small, small))
    send(broker, topic, [b"{" * 20_000, *events(1000)])
    run_to_end(broker, topic, dead_letter_topic=dead, output_topic=out, output_format="arrow")
    (letter,) = read_topic(broker, dead)
    assert letter.value.startswith(b"{" * 2500)
    assert ("truncated", b"true") in letter.headers
    tables = [pa.ipc.open_stream(record.value).read_all() for record in read_topic(broker, out)]
    assert pa.concat_tables(tables)["offset"].to_pylist() == list(range(1, 1001))


def test_a_cluster_that_refuses_our_topic_settings_and_wants_long_timeouts(broker, monkeypatch):
    monkeypatch.setitem(state_topic.PREFERRED, "segment.ms", "-5")
    topic = broker.create_topic()
    send(broker, topic, events(5))
    assert run_to_end(broker, topic, settings={"request.timeout.ms": "60000"})["learned"] == 5


def test_idempotence_can_be_off_only_with_the_state_in_a_folder(broker, tmp_path):
    topic, off = broker.create_topic(), {"enable.idempotence": "false"}
    send(broker, topic, events(5))
    with pytest.raises(UserError, match="use --state-dir"):
        run_to_end(broker, topic, settings=off)
    run_to_end(broker, topic, settings=off, state_dir=str(tmp_path), output_topic=f"{topic}-out")
    assert len(predictions(broker, f"{topic}-out")) == 5


@pytest.mark.parametrize("rate", [1e4, 1e6, 1e9])
def test_a_checkpoint_s_outputs_come_to_take_five_seconds_at_the_broker_s_rate(rate):
    allowance = cadence.Allowance()
    for _ in range(10):
        if (seconds := allowance.bytes / rate) > 20:
            allowance.failed()
        else:
            allowance.sent(allowance.bytes, 0, seconds)
    expected = min(max(5 * rate, cadence.LEAST_UNSENT_BYTES), cadence.UNSENT_BYTES)
    assert allowance.bytes == pytest.approx(expected, rel=0.01)
