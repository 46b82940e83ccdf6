"""A flight-delay predictor's year, on Apache Kafka."""

import json
import time
from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace

from stream_lms import replay
from stream_lms.consumers.broker.connection import Connection
from stream_lms.consumers.options import StateOptions, spell_time
from stream_lms.consumers.runtime import rollback
from stream_lms.consumers.serving import LiveModel
from stream_lms.engine.job import Job
from stream_lms.errors import UserError
from tests.consumers.flights import CARRIERS, NOISE, WIND, flights
from tests.consumers.running import (
    EARLIER,
    FOR_EVER,
    Running,
    exported,
    predictions,
    run_to_end,
    send,
    wait_for,
    weights,
)
from tests.consumers.test_serve import answering

PARTITIONS, LAG, SEASON, HISTORY = 3, 40, 600, 1200  # a label is LAG departures late
FIRST = Job(target="arr_delay", key="carrier", id="flight", features=("dep_delay", "dest"))
WINDY = replace(FIRST, features=(*FIRST.features, "wind"))


class Airport:
    def __init__(self, broker):
        self._broker, self.rows, self.departed, self.landed = broker, flights(7 * SEASON, 1), 0, 0
        self.topic, self.labels = (broker.create_topic(None, PARTITIONS, FOR_EVER) for _ in "ab")

    def event(self, n):
        return {k: v for k, v in self.rows[n].items() if k != "arr_delay"} | {"flight": n}

    def fly(self, count=SEASON, error=0, lag=LAG):
        """Gives the flights that departed."""
        departing = range(self.departed, self.departed + count)
        landing = range(self.landed, max(departing.stop - lag, self.landed))
        labels = [{"flight": n, "arr_delay": self.rows[n]["arr_delay"] + error} for n in landing]
        self._send(self.topic, list(map(self.event, departing)), 2 * np.array(departing))
        self._send(self.labels, labels, 2 * (np.array(landing) + LAG) + 1)
        self.departed, self.landed = departing.stop, landing.stop
        return departing

    def _send(self, topic, rows, times):
        def partition(_, row):
            return list(CARRIERS).index(self.rows[row["flight"]]["carrier"]) % PARTITIONS

        send(self._broker, topic, rows, partition, EARLIER + times)

    def served(self, output):
        return {int(p["id"]): p for p in predictions(self._broker, output)}

    def rmse(self, output, flown):
        served = self.served(output)
        errors = [served[n]["prediction"] - self.rows[n]["arr_delay"] for n in flown]
        return np.sqrt(np.mean(np.square(errors)))


@pytest.mark.soak
def test_a_year_in_production(broker, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "stream_lms")
    airport, connection = Airport(broker), Connection(bootstrap=broker.bootstrap)
    topic, out, export = airport.topic, f"{airport.topic}-out", str(tmp_path / "exported.model")
    both = {"label_topic": airport.labels, "output_topic": out}
    without_wind = np.hypot(NOISE, WIND)

    # A warm start from last year's file.
    (tmp_path / "past.jsonl").write_text("\n".join(map(json.dumps, flights(HISTORY))))
    settings = {"target": FIRST.target, "key": FIRST.key, "features": FIRST.features}
    replay(tmp_path / "past.jsonl", **settings, save=tmp_path / "warm.model")
    winter = airport.fly()
    run_to_end(broker, topic, FIRST, start_from=str(tmp_path / "warm.model"), **both)
    assert airport.rmse(out, winter[:100]) < 1.25 * without_wind

    with LiveModel(bootstrap=broker.bootstrap, topic=topic) as live, answering(live) as post:

        def check_the_server(running):
            """Its answer for the next flight is the one that the consumer then publishes."""
            running.wait_for(lambda: live.versions == {0: running.health.versions[0]})
            status, answer = post(airport.event(airport.departed))
            (flight,) = airport.fly(1, lag=LAG + 1)
            published = wait_for(lambda: airport.served(out).get(flight))
            assert (status, answer) == (200, {name: published[name] for name in answer})

        # A new feature.
        with pytest.raises(UserError, match="add --migrate"):
            run_to_end(broker, topic, WINDY, **both)
        airport.fly()
        run_to_end(broker, topic, WINDY, migrate=True, **both)
        assert "Migrating the stored model" in caplog.text

        # A challenger without it, from the same place and with the same waiting flights.
        exported(broker, tmp_path, topic)
        summer, rival = airport.fly(), f"{topic}-rival"
        champion = run_to_end(broker, topic, WINDY, **both)
        its_own = both | {"group": rival, "output_topic": rival, "start_from": export}
        challenger = run_to_end(broker, topic, FIRST, **its_own)
        assert sorted(airport.served(rival)) == list(summer)
        assert challenger["learned"] == champion["learned"] == HISTORY + airport.landed
        assert airport.rmse(out, summer) < 1.5 * NOISE < airport.rmse(rival, summer)

        # Bad labels, and back.
        healthy = weights(exported(broker, tmp_path, topic))
        before, where = spell_time(time.time_ns() // 10**6), StateOptions(topic=topic)
        poisoned = airport.fly(error=60)
        with Running(broker, topic, WINDY, **both) as running:
            running.wait_to_learn(HISTORY + airport.landed)
            check_the_server(running)
            with monkeypatch.context() as patch, pytest.raises(UserError, match="is running"):
                patch.setattr(rollback, "LEAVING_SECONDS", 0)
                rollback.roll_back(connection, where, before)
        assert airport.rmse(out, poisoned[-100:]) > 30
        rollback.roll_back(connection, where, before)
        assert weights(exported(broker, tmp_path, topic)) == healthy
        with Running(broker, topic, WINDY, **both) as running:
            running.wait_for_phase("learning")
            check_the_server(running)
        autumn = airport.fly()
        champion = run_to_end(broker, topic, WINDY, **both)
        assert airport.rmse(out, autumn[:100]) < 1.5 * NOISE

    # Scale-out.
    learned = exported(broker, tmp_path, topic)
    spread = both | {"group": f"{topic}-spread", "scale_out": True, "start_from": export}
    december = airport.fly()
    airport.fly(0, lag=0)
    summary = run_to_end(broker, topic, WINDY, **spread)
    assert airport.rmse(out, december) < 1.5 * NOISE

    ids = [int(p["id"]) for p in predictions(broker, out)]
    assert sorted(ids) == list(range(airport.departed))
    outcomes = Counter(champion["join_outcomes"]) + Counter(summary["join_outcomes"])
    assert outcomes == {"joined": airport.departed}
    assert summary["join_waiting"] == {"events": 0, "labels": 0}
    final = exported(broker, tmp_path, topic, group=spread["group"])
    assert sum(final[key].learned for key in CARRIERS) == HISTORY + airport.departed - SEASON
    with LiveModel(bootstrap=broker.bootstrap, topic=topic, group=spread["group"]) as live:
        assert len(live.versions) == PARTITIONS
        for event in map(airport.event, range(30)):
            assert live.predict_one(event) == final.predict_one(event) != learned.predict_one(event)
