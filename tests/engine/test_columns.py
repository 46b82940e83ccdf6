"""How fields become features."""

from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

import stream_lms
from stream_lms.engine.batches import Caution
from stream_lms.engine.engine import Engine
from stream_lms.engine.job import MODEL_PARAMETERS, Job
from stream_lms.engine.state.models import KINDS
from stream_lms.errors import LimitError, UserError
from tests.engine.streams import engine, line, messages, model_bytes, rows, store, weights


def learned(events, **options):
    learner = engine(**options)
    return learner, learner.feed(messages(events))


def last_errors(outcome, count=50):
    return np.abs(outcome.predictions.prediction - outcome.predictions.target)[-count:].max()


def test_numbers_booleans_and_numeric_text_are_numbers():
    spellings = [(1, True), ("2.5", "FALSE"), (" -3 ", "true"), (4.0, False), ("1e1", 1)]
    events = [
        {"n": n, "flag": f, "y": 2 * float(n) + 5 * (str(f).lower() in ("true", "1"))}
        for n, f in spellings
    ]
    assert weights(learned(events)[0]) == pytest.approx({"n": 2, "flag": 5})


def test_text_becomes_indicators_whatever_its_case_spacing_or_accents():
    level = {"Café": 1, " CAFE\u0301 ": 1, "tea  room": 4, "Tea Room.": 4, "bar": -2}
    events = [
        {"a": e["a"], "c": c, "y": e["a"] + level[c]}
        for e, c in zip(line(60), [*level] * 12, strict=True)
    ]
    learner, outcome = learned(events)
    found = weights(learner)
    assert list(found) == ["a", "c=Café", "c=tea  room", "c=bar"]
    assert found["c=tea  room"] - found["c=Café"] == pytest.approx(3)
    assert found["c=bar"] - found["c=Café"] == pytest.approx(-3)
    assert sum("'c' is taken as a category" in notice for notice in outcome.notices) == 1
    assert not learner.feed(messages(events)).notices


@pytest.mark.parametrize("spell", [str, lambda t: t.isoformat() + "Z", lambda t: f"{t}.000+05:30"])
def test_times_become_daily_and_weekly_cycles_on_the_clock_as_written(spell):
    times = [datetime(2024, 3, 4) + timedelta(hours=5 * i) for i in range(200)]
    events = [
        {"t": spell(t), "y": 3 * np.sin(2 * np.pi * t.hour / 24) + 7 * (t.weekday() == 6)}
        for t in times
    ]
    learner, outcome = learned(events)
    assert weights(learner)["t:day_sin1"] == pytest.approx(3)
    assert last_errors(outcome) < 1e-8


def test_a_date_has_only_weekly_cycles_and_a_time_of_day_only_daily_ones():
    events = [{"d": f"2024-05-{1 + i:02}", "t": f"{i:02}:30:00", "y": i} for i in range(20)]
    assert {name[:-5] for name in weights(learned(events)[0])} == {"d:week", "t:day"}


def hourly(spelling, first=datetime(2024, 1, 14)):
    times = [first + timedelta(hours=5 * i) for i in range(400)]
    return [{"t": t.strftime(spelling), "y": 7 * (t.weekday() == 6) + t.hour % 5} for t in times]


SPELLINGS = [
    *("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M", "%Y/%m/%d %H:%M:%S"),
    *("%d %b %Y %H:%M", "%B %d, %Y %H:%M", "%a, %d %b %Y %H:%M:%S GMT", "%Y-%m-%d %H:%M UTC"),
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_dates_as_people_write_them_are_times(spelling):
    assert weights(learned(hourly(spelling))[0]) == weights(learned(hourly("%Y-%m-%dT%H:%M"))[0])


@pytest.mark.parametrize("spelling", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"])
def test_a_weekday_is_missing_until_a_date_shows_the_order(spelling):
    stream = messages(hourly(spelling, datetime(2024, 1, 2)))
    whole, single, pages = engine(), engine(), {}
    notices = whole.feed(stream.take(slice(18))).notices
    assert any(isinstance(notice, Caution) and "day or the month" in notice for notice in notices)
    assert {name[:-5] for name in weights(whole)} == {"t:day"}
    assert not whole.feed(stream.take(slice(18, None))).rejects
    sunday, saturday = (datetime(2024, 3, day).strftime(spelling) for day in (10, 9))
    predict = whole.model.predict_one
    assert predict({"t": sunday}) - predict({"t": saturday}) == pytest.approx(7, abs=0.3)
    for row in range(0, len(stream), 10):
        single.feed(stream.take(slice(row, row + 10)))
        store(pages, single)
        single = Engine.restore(None, pages)
    assert model_bytes(single) == model_bytes(whole)


@pytest.mark.parametrize(
    ("late", "early"), [("24:00", "00:00"), ("2024-01-31 24:00", "2024-02-01")]
)
def test_a_day_may_end_at_24(late, early):
    one, other = (learned([{"t": t, "y": 1}])[0] for t in (late, early))
    assert model_bytes(one) == model_bytes(other)


def test_a_date_with_a_short_year_gets_a_warning():
    assert any("ISO 8601" in notice for notice in learned([{"t": "24/01/31", "y": 1}])[1].notices)


@pytest.mark.parametrize("ending", ["", "Z", ".25", ".1234567", "+05:30"])
@pytest.mark.parametrize("odd", [None, "0000-01-01T00:00:00", "2024-02-30T00:00:00", "2024-01-01"])
def test_a_table_of_iso_times_is_read_as_messages_are(ending, odd):
    events = hourly("%Y-%m-%dT%H:%M:%S" + ending)
    events[-5]["t"] = odd and odd + ending
    from_rows = engine()
    for part in (events[:50], events[50:]):
        from_rows.feed_rows(rows(pa.Table.from_pylist(part)))
    assert model_bytes(from_rows) == model_bytes(learned(events)[0])


def test_codes_that_begin_with_a_number_lose_no_rows():
    level = {"101": 1, "A12": 4, "B7": -2}
    learner, outcome = learned([{"c": code, "y": level[code]} for code in [*level] * 30])
    assert not outcome.rejects
    assert learner.model.predict_one({"c": "A12"}) == pytest.approx(4, abs=0.01)


@pytest.mark.parametrize("text", ["unavailable", "5 apples", "2024-01-31", [1], {"x": 1}])
def test_an_odd_value_among_numbers_is_missing_counted_and_named_once(text):
    events = [e | {"a": text} if i % 500 == 499 else e for i, e in enumerate(line(1100))]
    learner, outcome = learned(events)
    assert (learner.status().learned, learner.status().missing_values) == (1100, 2)
    assert weights(learner) == pytest.approx({"a": 2, "b": -1}, abs=0.02)
    assert sum("'a' holds 'unavailable'" in n for n in outcome.notices) == (text == "unavailable")


def test_one_word_that_recurs_among_numbers_stays_a_missing_value():
    events = [e | {"a": "unavailable"} if i % 10 == 3 else e for i, e in enumerate(line(2000))]
    learner, outcome = learned(events)
    assert (learner.status().missing_values, outcome.rejects) == (200, [])
    assert list(weights(learner)) == ["a", "b", "a:missing"]


@pytest.mark.parametrize("first", ["12:30", "oops", "2024-01-31", True])
def test_the_type_follows_the_evidence_after_an_odd_first_value(first):
    learner, outcome = learned([{"a": first, "b": 0, "y": 3}, *line(1000)])
    assert not outcome.rejects
    assert weights(learner) == pytest.approx({"a": 2, "b": -1}, abs=0.02)


def test_words_that_follow_a_boolean_are_learned():
    level = {"true": 1, "last": 4, "first": -2, "false": 0}
    learner, outcome = learned([{"c": word, "y": level[word]} for word in [*level] * 200])
    assert not outcome.rejects
    assert {c: learner.model.predict_one({"c": c}) for c in level} == pytest.approx(level, abs=0.2)


def test_ever_new_error_texts_do_not_make_an_id_of_a_numeric_field():
    events = [e | {"a": f"error {1000 + i}"} if i % 9 == 0 else e for i, e in enumerate(line(3000))]
    assert weights(learned(events)[0])["a"] == pytest.approx(2, abs=0.02)


def test_infinity_is_rejected_among_numbers_and_missing_among_words():
    assert [r.reason for r in learned([*line(2), {"a": np.inf, "y": 1}])[1].rejects] == [
        "out_of_range"
    ]
    assert not learned([{"a": a, "y": 1} for a in ("3f9c", "12e999", "a7b1")])[1].rejects


@pytest.mark.parametrize("model", ["adaptive", "lms", "rls"])
def test_json_that_leaves_out_zeros_is_learned_as_well_as_json_that_has_them(model):
    rng = np.random.default_rng(0)
    X = rng.normal(10, 2, (4000, 4)) * (rng.random((4000, 4)) < 0.5)
    targets = X @ [1, -1, 0.5, 0.2] + rng.normal(0, 0.5, 4000)
    events = [
        {f"x{i}": value for i, value in enumerate(x) if value} | {"y": y}
        for x, y in zip(X.tolist(), targets.tolist(), strict=True)
    ]
    served = learned(events, model=model)[1].predictions
    assert np.std((served.prediction - served.target)[1000:]) < 0.6


def test_a_field_that_has_gone_is_named_and_then_retired():
    events = line(6000)
    learner, _ = learned([e | {"old": i % 7} for i, e in enumerate(events[:500])])
    assert learner.status().absent_fields == ()
    learner.feed(messages(events[500:530]))
    assert learner.status().absent_fields == ("old",)
    notices = learner.feed(messages(events[530:])).notices
    assert [n for n in notices if "No longer in use" in n and "'old'" in n]
    assert weights(learner) == pytest.approx({"a": 2, "b": -1}, abs=0.01)


@pytest.mark.parametrize("scale", [1, 1000])
def test_unix_time_can_be_declared(scale):
    seconds = 1_700_000_000 + 7000 * np.arange(80)
    spelled = [{"t": str(np.datetime64(int(s), "s")), "y": float(s % 11)} for s in seconds]
    counted = [{"t": int(s) * scale, "y": float(s % 11)} for s in seconds]
    assert weights(learned(counted, types={"t": "time"})[0]) == weights(learned(spelled)[0])


def test_unix_seconds_that_also_spell_a_date_and_an_hour_stay_unix_seconds():
    seconds = np.append(2_000_000_000 + 7000 * np.arange(80), 2024013100 + np.arange(24))
    spelled = [{"ts": str(np.datetime64(int(s), "s")), "y": float(s % 11)} for s in seconds]
    counted = [{"ts": int(s), "y": float(s % 11)} for s in seconds]
    assert weights(learned(counted)[0]) == weights(learned(spelled)[0])
    singly = learned(counted[:80])[0].model
    for row in counted[80:]:
        singly.learn_one({"ts": row["ts"]}, row["y"])
    assert singly.weights == weights(learned(spelled)[0])


@pytest.mark.parametrize("name", ["order-{:06}", "e{}", "{:x}z"])
def test_an_id_is_left_out(name):
    learner, outcome = learned([e | {"ref": name.format(i)} for i, e in enumerate(line(500))])
    assert weights(learner) == pytest.approx({"a": 2, "b": -1}, abs=0.01)
    assert any("'ref' is left out" in n and "--types" in n for n in outcome.notices)
    assert learner.status().features == 2


def test_codes_that_look_like_ids_but_repeat_are_categories():
    events = [e | {"sku": f"SKU-{10000 + i % 30}"} for i, e in enumerate(line(100))]
    assert len(weights(learned(events)[0])) == 2 + 30


def test_categories_past_the_limit_are_learned_without_an_indicator():
    learner, outcome = learned(
        [e | {"c": f"c{i // 5}"} for i, e in enumerate(line(200))], max_categories=4
    )
    assert (learner.status().learned, learner.status().features) == (200, 2 + 4)
    assert sum("--max-categories 4" in notice for notice in outcome.notices) == 1


def test_stray_text_in_the_first_row_does_not_spoil_a_numeric_field():
    learner, outcome = learned([{"a": "oops", "b": 0, "y": 0}, *line(300)])
    assert weights(learner)["a"] == pytest.approx(2, abs=0.01)
    assert not outcome.rejects


def test_fields_that_are_empty_whole_or_absent_at_first_work_later():
    events = line(6000)
    for i, event in enumerate(events):
        event["y"] += (1013 + event["a"] ** 2 if i >= 20 else 1014) / 2
        event |= {"late": 1013 + event["a"] ** 2} if i >= 20 else {}
        event["empty"] = [None, "", "NA"][i % 3] if i < 50 else i % 2
        event["whole"] = i % 3 if i < 50 else i % 3 + 0.5 * (i % 2) * (i % 5)
        event["y"] += event["whole"]
    expected = {"a": 2, "b": -1, "late": 0.5, "empty": 0, "whole": 1}
    found = weights(learned(events)[0])
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=0.03)


def test_a_missing_value_takes_the_mean_and_is_counted():
    events = [{"a": a, "y": 2 * a} for a in (1, 2, 6)]
    holes = [
        {"a": None},
        {},
        {"a": "n/a"},
        {"a": "-"},
        {"a": -200},
        {"a": "-200.0"},
        {"a": "Gone"},
        {"a": np.nan},
    ]
    learner, outcome = learned([*events, *holes, {"a": 1, "y": -200}], missing=("-200", "gone"))
    assert outcome.predictions.prediction[3:-1] == pytest.approx([6] * 8)
    status = learner.status()
    assert (status.missing_values, status.unlabelled, status.learned) == (8, 9, 3)


def test_a_number_can_be_declared_a_category():
    events = [{"hour": hour, "y": float(hour) ** 2} for hour in (1, 2.0, "3", 1.0, "2", 3)]
    learner, outcome = learned(events, types={"hour": "category"})
    assert list(weights(learner)) == ["hour=1", "hour=2", "hour=3"]
    assert last_errors(outcome, 3) < 1e-9


def test_nested_fields_are_chosen_by_path():
    events = [
        {"in": {"a": e["a"], "v": [e["b"], i], "z": i}, "out": {"y": e["y"]}, "junk": i}
        for i, e in enumerate(line(300))
    ]
    learner, _ = learned(events, target="out.y", features=("in.a", "in.v"), ignore=("in.v.1",))
    assert weights(learner) == pytest.approx({"in.a": 2, "in.v.0": -1}, abs=0.01)


def test_a_field_may_be_named_like_an_indicator():
    events = [
        {"c": "xy"[i % 2], "c=x": e["a"], "y": 2 * e["a"] + i % 2} for i, e in enumerate(line(30))
    ]
    assert last_errors(learned(events)[1], 10) < 1e-9


def test_bases_recover_a_curve():
    x = np.random.default_rng(0).uniform(-10, 10, 200)
    learner = engine(basis={"x": "poly:2+fourier"})
    learner.feed_rows(rows({"x": x, "y": -2 * x - 10 * np.sin(x) + 0.1 * x**2 + 0.1}))
    expected = {"x": -2, "x^2": 0.1, "sin(x)": -10, "cos(x)": 0}
    assert weights(learner) == pytest.approx(expected, abs=1e-9)
    (reject,) = learner.feed(messages([{"x": 1e60, "y": 0}])).rejects
    assert reject.reason == "out_of_range"


def test_lags_of_the_target_are_its_past():
    rng, y = np.random.default_rng(0), [0.0]
    for _ in range(4000):
        y.append(0.8 * y[-1] + rng.normal())
    learner, _ = learned([{"y": value} for value in y], basis={"y": "lags:2"})
    assert weights(learner) == pytest.approx({"y[t-1]": 0.8, "y[t-2]": 0}, abs=0.05)
    with pytest.raises(UserError, match="leak"):
        engine(basis={"y": "poly:2"})
    with pytest.raises(UserError, match="leak"):
        engine(basis={"y": "lags"}, horizon=2)


def test_sample_weights_give_weighted_least_squares():
    events = [e | {"w": i % 4} for i, e in enumerate(line(50))]
    learner, outcome = learned([*events, events[0] | {"w": -1}], weight="w")
    X = np.array([[e["a"], e["b"], 1, e["y"]] for e in events]) * np.sqrt(
        [[e["w"]] for e in events]
    )
    expected = np.linalg.lstsq(X[:, :3], X[:, 3])[0]
    assert list(weights(learner).values()) == pytest.approx(expected[:2], abs=1e-9)
    assert [reject.reason for reject in outcome.rejects] == ["out_of_range"]


def test_a_row_without_a_target_changes_nothing():
    learner, _ = learned([*line(20), {"a": 1, "new": 5, "c": "x"}])
    assert list(weights(learner)) == ["a", "b"]


def test_too_many_fields_stop_a_file_but_only_reject_a_message():
    wide = {f"x{i}": 1.0 for i in range(1001)} | {"y": 1.0}
    with pytest.raises(LimitError, match="max_features"):
        engine().feed_rows(rows({name: [value] for name, value in wide.items()}))
    learner, outcome = learned([wide, *line(5)])
    assert ([r.reason for r in outcome.rejects], learner.status().features) == (["limit"], 2)
    events = [{f"x{i // 3}": i % 3, "y": i} for i in range(300)]
    learner, outcome = learned(events, max_columns=20)
    assert (len(learner.learner.featurizer.describe()), outcome.rejects) == (20, [])
    assert sum("--max-columns" in notice for notice in outcome.notices) == 1


@pytest.mark.parametrize(
    "option", [{"target": "Y", "features": ("a",)}, {"key": "B"}, {"ignore": ("B",)}]
)
def test_a_name_in_the_wrong_case_stops_at_once(option):
    with pytest.raises(UserError, match=r"Did you mean '[yb]'"):
        learned(line(3), **option)


def test_a_misspelt_field_gets_a_suggestion_early_and_a_target_fails_at_the_end():
    events = [{"count": 1, "casual": 2}]
    learner, outcome = learned(events, target="cuont", ignore=("casaul",))
    assert ["'count'?" in outcome.notices[0], "'casual'?" in outcome.notices[1]] == [True, True]
    assert not learner.feed(messages(events)).notices
    for check in (learner.finish, lambda: learner.check_fields(["count", "casual"])):
        with pytest.raises(UserError, match="Did you mean 'count'"):
            check()


@pytest.mark.parametrize("options", [{}, {"id": "id"}])
def test_a_target_that_has_yet_to_come_gets_no_suggestion(options):
    events = [{"id": i, "dep_delay": i % 9} for i in range(100)]
    notices = learned(events, target="arr_delay", **options)[1].notices
    assert not [notice for notice in notices if "Did you mean" in notice]


@pytest.mark.parametrize(
    ("event", "cause"),
    [({"a": 1, "y": "high"}, "'high' is not a number"), ({"a": 1, "y": None}, "No row had")],
)
def test_a_run_that_learned_nothing_says_why(event, cause):
    with pytest.raises(UserError, match=cause):
        learned([event])[0].finish()


@pytest.mark.parametrize("model", ["adaptive", "lms", "rls", "l1"])
def test_a_leak_is_named_once(model):
    parts = np.random.default_rng(0).integers(0, 50, (2000, 3)).tolist()
    events = [{"casual": c, "registered": r, "temp": t, "y": c + r} for c, r, t in parts]
    (leak,) = [notice for notice in learned(events, model=model)[1].notices if "leak" in notice]
    assert "'casual', 'registered' reproduce" in leak


def test_a_leak_is_found_through_a_files_rounding():
    events = [e | {"y": round(2 * e["a"] - e["b"], 4)} for e in line(60)]
    assert [n for n in learned(events)[1].notices if isinstance(n, Caution) and "leak" in n]


def test_a_close_fit_or_a_flat_target_is_no_leak():
    spiked = [e | {"flag": i == 9, "y": 1e12 if i == 9 else e["y"]} for i, e in enumerate(line(60))]
    for events in (line(1500), [e | {"y": 0} for e in line(1500)], spiked):
        assert not [notice for notice in learned(events)[1].notices if "leak" in notice]


def test_every_parameter_of_every_model_is_an_option():
    kinds = [getattr(stream_lms, kind) for kind in KINDS.values()]
    assert {name for kind in kinds for name in kind()._get_params()} == set(MODEL_PARAMETERS)


def test_a_parameter_that_the_model_lacks_is_refused():
    with pytest.raises(UserError, match=r"--model lms has no --forgetting; use --model rls"):
        engine(model="lms", forgetting=0.99)
    with pytest.raises(UserError, match="both --target and --key"):
        Job(target="y", key="y")
