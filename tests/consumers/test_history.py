"""Which snapshots are kept and which is chosen, with no broker."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_lms.consumers.options import parse_time, spell_time
from stream_lms.consumers.runtime.rollback import choose
from stream_lms.consumers.stores import history
from stream_lms.consumers.stores.history import HOUR, Entry, thinned
from stream_lms.errors import UserError

DAY = 24 * HOUR


def entry(time, reason="periodic", version=5, learned=10, size=1000):
    return Entry(time, time, reason, version, learned, size)


def kept_after(times, size=1000):
    entries = []
    for time in times:
        entries = thinned([*entries, entry(time, size=size)])
    return [kept.time for kept in entries]


def test_a_year_of_hourly_snapshots_leaves_a_day_of_hours_and_a_fortnight_of_days():
    days, hours = range(351 * DAY, 364 * DAY, DAY), range(364 * DAY, 365 * DAY, HOUR)
    assert kept_after(range(0, 365 * DAY, HOUR)) == [*days, *hours]


def test_a_burst_of_restarts_does_not_push_out_the_hours_before_it():
    hours = range(0, 10 * HOUR, HOUR)
    assert kept_after([*hours, *range(10 * HOUR, 10 * HOUR + 500)])[:10] == [*hours]


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.sampled_from([1, HOUR // 3, HOUR, 3 * DAY]), min_size=70, max_size=150))
def test_the_history_is_bounded_and_has_the_newest(gaps):
    times = [sum(gaps[: n + 1]) for n in range(len(gaps))]
    kept = kept_after(times)
    assert len(kept) <= 62
    assert kept[-24:] == times[-24:]


def test_large_snapshots_are_fewer():
    assert kept_after(range(20), size=history.MOST_BYTES // 5) == [*range(15, 20)]
    assert kept_after(range(20), size=history.MOST_BYTES) == [17, 18, 19]


def test_a_rollback_takes_the_newest_up_to_the_time_and_a_later_shard_s_first():
    early = [entry(10, "start", 0, 0), entry(20), entry(30), entry(40)]
    late = [entry(35, "start", 0, 0), entry(41)]
    assert choose({0: early, 1: late}, 30) == {0: early[2], 1: late[0]}
    assert choose({0: early, 1: late}, 99) == {0: early[3], 1: late[1]}


@pytest.mark.parametrize(
    "histories",
    [
        {0: []},
        {0: [entry(50)]},
        {0: [entry(50, "start", 0)]},
        {0: [entry(10, "start", 0, learned=0), entry(50)]},
        {0: [entry(10)], 1: [entry(50)]},
    ],
)
def test_a_rollback_never_takes_a_later_or_a_blank_model(histories):
    with pytest.raises(UserError, match="no snapshot of a trained model"):
        choose(histories, 30)


@pytest.mark.parametrize(
    "text", ["2024-01-01", "2024-01-01T00:00:00Z", "2024-01-01 01:00+01:00", "2024-01-01t00:00z"]
)
def test_times_are_iso_8601_and_utc_unless_they_say_otherwise(text):
    assert parse_time(text, "") == 1_704_067_200_000


@settings(derandomize=True)
@given(st.integers(0, 2**42))
def test_a_listed_time_names_its_own_snapshot(milliseconds):
    assert parse_time(spell_time(milliseconds), "") == milliseconds
