"""A message that holds a list of rows."""

import json

import pytest

from stream_lms.engine.batches import Messages, Spans
from stream_lms.engine.formats import Decoder
from stream_lms.engine.job import Job
from stream_lms.engine.values import Reader
from tests.engine.streams import engine, line, messages, model_bytes

ROWS = line(300)
THREES = [ROWS[start : start + 3] for start in range(0, len(ROWS), 3)]


def encoded(values):
    return messages([json.dumps(value).encode() for value in values])


def test_every_row_of_a_list_is_learned():
    one_by_one, listed = engine(), engine()
    one_by_one.feed(messages(ROWS))
    served = listed.feed(encoded([*ROWS[:99], *THREES[33:66], *ROWS[198:]])).predictions
    assert model_bytes(listed) == model_bytes(one_by_one)
    assert served.offset[98:103].tolist() == [98, 99, 99, 99, 100]
    assert served.row[98:103].tolist() == [0, 0, 1, 2, 0]


def test_a_target_inside_a_list_makes_its_items_rows_that_share_the_other_fields():
    one_by_one, listed = engine(target="rows.y"), engine(target="rows.y")
    one_by_one.feed(messages([{"site": n // 3 % 5, "rows": row} for n, row in enumerate(ROWS)]))
    listed.feed(encoded({"site": n % 5, "rows": rows} for n, rows in enumerate(THREES)))
    assert model_bytes(listed) == model_bytes(one_by_one)
    assert len(listed.feed(encoded([{"rows": [{"a": 1}, {"a": 2}]}])).predictions) == 2


@pytest.mark.parametrize(
    ("target", "message", "said"),
    [
        ("y", {"rows": ROWS[:3]}, True),
        ("rows.0.y", {"rows": ROWS[:3]}, True),
        ("rows.0.y", {"rows": ROWS[:1]}, False),
        ("y", {"y": 1, "rows": ROWS[:3]}, False),
    ],
)
def test_a_list_that_is_taken_as_one_row_gets_a_notice(target, message, said):
    notices, batch = [], Messages.numbered([0], Spans.of([json.dumps(message).encode()]))
    decoder = Decoder(Reader(Job(target=target), lambda _: None))
    list(decoder.decode(batch, pytest.fail, lambda _, notice: notices.append(notice)))
    assert ["--target rows.y" in notice for notice in notices] == [True] * said


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ([], "malformed"),
        ([ROWS[0], 5], "malformed"),
        ([{}] * 2000, "too_large"),
        ([{f"x{n}": 1} for n in range(60)], "limit"),
    ],
)
def test_a_bad_list_is_rejected_whole(message, reason):
    outcome = engine(max_message_bytes=100_000, max_columns=50).feed(encoded([message]))
    assert ([reject.reason for reject in outcome.rejects], len(outcome.predictions)) == (
        [reason],
        0,
    )
