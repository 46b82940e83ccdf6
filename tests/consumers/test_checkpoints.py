import pytest

from stream_lms.consumers.runtime.cadence import UNSENT_BYTES, pause
from stream_lms.consumers.stores.checkpoints import MANIFEST, Ledger, Origin
from stream_lms.errors import SnapshotError


def stored(*rounds):
    ledger, records = Ledger(), {}
    for offset, pages in enumerate(rounds):
        changes = ledger.next(pages, Origin("t", "g", None), {"t": {0: offset}}, {})
        assert list(changes)[-1] == MANIFEST
        records = {name: value for name, value in (records | changes).items() if value is not None}
    return records


def test_changes_add_up_to_the_pages():
    records = stored({"a": b"1", "b": b"2", "manifest": b"3"}, {"a": None, "b": b"4", "c": None})
    ledger, pages = Ledger.open(records)
    assert pages == {"b": b"4", "manifest": b"3"}
    assert (ledger.sequence, ledger.manifest.offsets) == (2, {"t": {0: 1}})


@pytest.mark.parametrize(
    ("damage", "refusal"),
    [
        ({MANIFEST: None}, "no manifest"),
        ({MANIFEST: b'{"format": 1'}, "manifest is damaged"),
        ({MANIFEST: b'{"format": 99, "other": []}'}, "format 99 .* upgrade"),
        ({"page/a": None}, "has 1 pages and should have 2"),
        ({"page/c": b"3"}, "has 3 pages"),
        ({"page/a": b"old"}, "checksum"),
        ({"page/a": b"2", "page/b": b"1"}, "checksum"),
    ],
)
def test_damaged_or_newer_state_is_refused(damage, refusal):
    records = stored({"a": b"1", "b": b"2"}) | damage
    with pytest.raises(SnapshotError, match=refusal):
        Ledger.open({name: value for name, value in records.items() if value is not None})


def test_checkpoints_are_prompt_for_a_waiting_reader_and_rare_for_a_large_backlog():
    assert pause(20_000, unsent_bytes=64, caught_up=True, quiet=0) < 0.1
    assert pause(20_000, unsent_bytes=64, caught_up=False, quiet=0) == 1
    assert pause(20_000, unsent_bytes=0, caught_up=True, quiet=0) == 1
    assert pause(200_000_000, unsent_bytes=64, caught_up=False, quiet=0) == 30
    assert pause(200_000_000, unsent_bytes=0, caught_up=True, quiet=1) == 2
    assert pause(200_000_000, unsent_bytes=UNSENT_BYTES, caught_up=False, quiet=0) == 0
