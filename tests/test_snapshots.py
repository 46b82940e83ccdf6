import struct

import numpy as np
import pytest

from stream_lms import snapshots
from stream_lms.errors import SnapshotError

SAMPLE = snapshots.Snapshot({"name": "é", "n": np.int64(3)}, {"a": np.eye(2), "b": np.arange(0)})


def test_round_trip():
    back = snapshots.decode(snapshots.encode(SAMPLE))
    assert back.meta == {"name": "é", "n": 3}
    assert {k: v.tolist() for k, v in back.arrays.items()} == {"a": [[1, 0], [0, 1]], "b": []}


def test_every_flipped_byte_and_every_truncation_is_refused():
    data = snapshots.encode(SAMPLE)
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            with pytest.raises(SnapshotError):
                snapshots.decode(damaged)


def test_a_newer_format_says_to_upgrade():
    data = snapshots.encode(SAMPLE)
    with pytest.raises(SnapshotError, match="upgrade"):
        snapshots.decode(data[:8] + struct.pack("<I", snapshots.VERSION + 1) + data[12:])


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path):
    snapshots.write(tmp_path / "model", SAMPLE)
    with pytest.raises(ValueError, match="cannot store"):
        snapshots.write(tmp_path / "model", snapshots.Snapshot({"name": object()}))
    assert snapshots.read(tmp_path / "model").meta["n"] == 3
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
