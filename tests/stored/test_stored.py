"""What earlier releases stored still opens, whole."""

import json
import shutil
from pathlib import Path

import pytest

from stream_lms import load, replay, snapshots
from stream_lms.consumers.stores.checkpoints import Ledger
from stream_lms.consumers.stores.state_dir import DATABASE, read_folder
from stream_lms.engine.engine import Engine
from stream_lms.engine.job import Job
from stream_lms.engine.loaded.replica import Replica
from stream_lms.errors import SnapshotError
from tests.engine.streams import store
from tests.estimators.streams import base_stream, every_kind, rms
from tests.stored import deliveries
from tests.stored.make import KEYED, ROWS, messages, price

FOLDERS = sorted(Path(__file__).parent.glob("format-*"))
every_format = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def assert_knows_prices(model):
    for x in (
        {"size": 9, "wood": "oak", "shop": "north"},
        {"size": 1, "wood": "pine", "shop": "south"},
    ):
        assert model.predict_one(x) == pytest.approx(price(**x))


def expected(folder):
    """What the release that wrote the folder gave."""
    return json.loads((folder / "expected.json").read_text())


def assert_has(model, figures):
    assert model.weights == pytest.approx(dict(figures["weights"]), rel=1e-9)
    assert model.intercept == pytest.approx(figures["intercept"], rel=1e-9)


def predictions(model):
    return [model.predict_one(deliveries.event(order)) for order in range(1, 7)]


def test_every_version_has_its_files():
    assert [f.name for f in FOLDERS] == [f"format-{n + 1}" for n in range(snapshots.VERSION)]


@every_format
@every_kind
def test_a_model_keeps_its_weights_and_learns_on(folder, kind):
    model = load(folder / f"{kind}.model")
    assert (type(model).__name__, model.learned) == (kind, ROWS)
    assert_has(model, expected(folder)[kind])
    X, clean, noise = base_stream(100, seed=1)
    assert rms(model.predict_learn_many(X, clean + noise) - clean) < 0.1


@every_format
def test_a_keyed_model_over_text(folder):
    assert_knows_prices(load(folder / "orders.model"))


@every_format
def test_a_recording(folder):
    run = replay(folder / "orders.rec", **KEYED)
    assert (run.learned, run.rejected) == (ROWS, 1)
    assert_knows_prices(run.model)


@every_format
def test_a_checkpoint_keeps_its_offsets_and_waiting_events(folder, tmp_path):
    shutil.copy(folder / DATABASE, tmp_path)
    ledger, pages = Ledger.open(read_folder(tmp_path))
    assert ledger.manifest.offsets == {"orders": {0: ROWS + 2}}
    engine = Engine.restore(None, pages)
    engine.feed(messages([{"order": "late", "price": price(3, "oak", "south")}], ROWS + 2))
    assert engine.status().learned == ROWS + 1
    assert_knows_prices(engine.model)


@every_format
def test_a_keyed_model_from_python_answers_with_each_keys_own(folder):
    model = load(folder / "keyed.model")
    for key, figures in expected(folder)["keyed"].items():
        assert_has(model[key], figures)
        assert model.predict_one({"depot": key, "km": 3}) == model[key].predict_one({"km": 3})


@every_format
def test_a_checkpoint_keeps_its_fields_keys_counts_and_all_that_waits(folder):
    pages = {n: a.tobytes() for n, a in snapshots.read(folder / "deliveries.pages").arrays.items()}
    figures = expected(folder)
    assert Replica.from_pages(pages).predict(deliveries.event(1))[0] == pytest.approx(
        figures["deliveries"][0]
    )
    store(pages, Engine.restore(Job(**deliveries.JOB), pages))
    engine = Engine.restore(None, pages)
    assert {name: getattr(engine.status(), name) for name in figures["status"]} == figures["status"]
    assert predictions(engine.model) == pytest.approx(figures["deliveries"])
    engine.feed(messages(deliveries.rest(), 2 * deliveries.EVENTS - deliveries.DELAY))
    status = engine.status()
    assert (status.learned, status.join_outcomes["expired_events"]) == (deliveries.EVENTS, 1)
    assert status.join_waiting == {"events": 0, "labels": 0}
    truck = deliveries.EVENTS - 1
    assert engine.model.predict_one(deliveries.event(truck)) == pytest.approx(
        deliveries.label(truck)["minutes"]
    )


@every_format
def test_partitions_side_by_side_predict_and_start_a_run(folder):
    figures, path = pytest.approx(expected(folder)["partitions"]), folder / "partitions.model"
    assert predictions(load(path)) == figures
    assert predictions(Engine(Job(**deliveries.JOB), snapshots.read(path)).model) == figures


@pytest.mark.parametrize("change", [{"kind": "Forest"}, {"parameters": {"future": 1}}])
def test_what_only_a_newer_release_knows_is_refused(change, tmp_path):
    stored = snapshots.read(FOLDERS[-1] / "LMSRegressor.model")
    snapshots.write(tmp_path / "model", snapshots.Snapshot(stored.meta | change, stored.arrays))
    with pytest.raises(SnapshotError, match=r"release|upgrade"):
        load(tmp_path / "model")
