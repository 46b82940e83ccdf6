from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_lms.engine.batches import Messages, Spans
from stream_lms.errors import SnapshotError, UserError
from stream_lms.files import recording
from stream_lms.files.recording import Recorder
from tests.files.samples import read_messages

# Key, value, topic, partition, offset and timestamp.
RECORDS = [
    (b"k", b'{"x": 1, "y": 2}', 0, 0, 5, 1_700_000_000_000),
    (None, b"\xff not JSON", 0, 3, 2**40, 1_700_000_000_500),
    (b"", None, 1, 0, 6, -1),
]


def write(path, *batches):
    with Recorder(path) as recorder:
        for batch in batches:
            keys, values, *numbers = zip(*batch, strict=True)
            recorder.write(Messages(Spans.of(keys), Spans.of(values), *map(np.array, numbers)))
    return path


def read(path):
    return [
        record
        for m in read_messages(path)
        for record in zip(
            m.keys, m.values, m.topic, m.partition, m.offset, m.timestamp, strict=True
        )
    ]


def test_the_first_format_still_opens():
    assert read(Path(__file__).with_name("format-1.rec")) == RECORDS


blobs, numbers = st.none() | st.binary(max_size=90), st.integers(-1, 2**62)
records = st.tuples(blobs, blobs, st.integers(0, 1), numbers, numbers, numbers)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(batches=st.lists(st.lists(records, min_size=1, max_size=9), max_size=4))
def test_messages_come_back_exactly(tmp_path_factory, batches):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recording, "BLOCK_BYTES", 200)
        path = write(tmp_path_factory.mktemp("recording") / "topic", *batches)
    assert read(path) == [record for batch in batches for record in batch]


def test_an_interrupted_recording_reads_up_to_its_last_whole_block(tmp_path, caplog):
    end_mark = 16
    first_end = write(tmp_path / "one", RECORDS[:2]).stat().st_size - end_mark
    whole = write(tmp_path / "two", RECORDS[:2], RECORDS[2:]).read_bytes()
    for size in range(12, len(whole)):
        (tmp_path / "cut").write_bytes(whole[:size])
        count = 0 if size < first_end else 2 if size < len(whole) - end_mark else 3
        assert read(tmp_path / "cut") == RECORDS[:count]
        assert f"cut short. Read its {count} whole" in caplog.messages[-1]


def test_damage_to_any_byte_is_refused(tmp_path):
    whole = write(tmp_path / "topic", RECORDS).read_bytes()
    for at in range(len(whole)):
        (tmp_path / "bad").write_bytes(whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :])
        cause = "not a stream-lms recording" if at < 8 else "Upgrade" if at < 12 else "damaged"
        with pytest.raises(SnapshotError, match=cause):
            read(tmp_path / "bad")


def test_recording_never_overwrites_a_file(tmp_path):
    path = write(tmp_path / "topic", RECORDS)
    with pytest.raises(UserError, match="already exists"):
        Recorder(path)
    assert read(path) == RECORDS


def test_a_failure_before_any_message_leaves_no_file(tmp_path):
    with pytest.raises(ConnectionError), Recorder(tmp_path / "topic"):
        raise ConnectionError
    assert not any(tmp_path.iterdir())
